import { isUnlimited } from '../../../core/model/claim.js';
import { type Decision, isTighter } from '../../../core/model/decision.js';
import { Reservation } from '../../../core/settlement/reservation.js';
import { preventCaching } from './caching.js';
import { exposeToOtherOrigins } from './cors.js';
import type { Headers, ShownLimit } from './formats.js';
import { type HttpResponse, removeHeader, setHeader } from './response.js';

const SHOWN = Symbol('RateLimitsShown');

const nothingToSettle = (): Promise<void> => Promise.resolve();

/** The limit with the longest wait, or else with the least left. `limits` is not empty. */
export function tightestOf(limits: readonly ShownLimit[]): ShownLimit {
  return limits.reduce((a, b) => (isTighter(b.status, a.status) ? b : a));
}

/**
 * What one response says about its limits. A response can see several decisions: one for each stage
 * of a call, each GraphQL alias and each `enforce`.
 */
export class ShownLimits {
  /** The tightest answer of each budget so far. Unlimited claims are left out. */
  readonly limits: ShownLimit[] = [];
  private last: Decision | undefined;
  private written: Headers | undefined;
  private retryAfter: number | undefined;

  private constructor(private readonly response: HttpResponse) {
    exposeToOtherOrigins(response, () => this.names());
  }

  static of(response: HttpResponse & { [SHOWN]?: ShownLimits }): ShownLimits {
    return (response[SHOWN] ??= new ShownLimits(response));
  }

  /** Takes in a decision. Returns false if the decision changes nothing, as a test's mock does. */
  add(decision: Decision): boolean {
    if (decision === this.last || !(decision instanceof Reservation)) return false;
    this.last = decision;
    const { limits } = this;
    Reservation.claimsOf(decision).forEach((claim, i) => {
      const status = decision.limits[i]!;
      if (isUnlimited(claim) || status.reason === 'unavailable') return;
      const { quota } = claim;
      const earlier = limits.findIndex(
        (each) => each.quota.budget.id === quota.budget.id && each.status.name === status.name,
      );
      if (earlier < 0) limits.push({ status, quota });
      else if (isTighter(status, limits[earlier]!.status)) limits[earlier] = { status, quota };
    });
    return limits.length > 0;
  }

  /** Takes out the limits of a decision that was withdrawn, and the headers that showed them. */
  remove({ limits: withdrawn }: Decision): void {
    const kept = this.limits.filter(({ status }) => !withdrawn.includes(status));
    this.limits.splice(0, Infinity, ...kept);
    this.write({});
  }

  /** All the limits so far as one decision, for a `headers` function to read. */
  asDecision(): Decision {
    const last = this.last!;
    const limits = this.limits.map(({ status }) => status);
    if (limits.length === last.limits.length && limits.every((it, i) => it === last.limits[i])) {
      return last;
    }
    const { name, max, remaining, used, resetMs } = tightestOf(this.limits).status;
    const { allowed, retryAfterMs, reason } = last;
    return {
      ...{ allowed, name, max, remaining, used, resetMs, retryAfterMs, reason, limits },
      degraded: limits.some(({ degraded }) => degraded),
      settle: nothingToSettle,
      keep: () => {},
      refund: nothingToSettle,
      [Symbol.asyncDispose]: nothingToSettle,
    };
  }

  /** Sets these headers in place of those that were written for an earlier decision. */
  write(headers: Headers): void {
    const { response, written } = this;
    for (const name in written) if (!(name in headers)) removeHeader(response, name);
    for (const name in headers) setHeader(response, name, headers[name]!);
    this.written = headers;
  }

  /** Sets what every refusal carries. Of several refusals, the longest `retryAfter` counts. */
  refuse(retryAfter: number | undefined): void {
    preventCaching(this.response);
    if (retryAfter === undefined) return;
    this.retryAfter = Math.max(retryAfter, this.retryAfter ?? 0);
    setHeader(this.response, 'retry-after', String(this.retryAfter));
  }

  private names(): string[] {
    const names = new Set(Object.keys(this.written ?? {}));
    return [...(this.retryAfter === undefined ? names : names.add('retry-after'))];
  }
}
