import { type ArgumentsHost, type ExecutionContext, Inject, Injectable } from '@nestjs/common';
import type { LimitOptions } from '../core/catalog/catalog.js';
import { ResolvedLimit } from '../core/catalog/resolved-limit.js';
import type { KeyOfRule } from '../core/charges.js';
import { type Duration, parseRuleDuration } from '../core/input/duration.js';
import { BadInputError, RateLimitConfigError, within } from '../core/input/errors.js';
import { checkOptionNames, parseCost, parseUnits } from '../core/input/parse.js';
import { qualifiedNameOf } from '../core/model/budget.js';
import { type Claim, takesSlot } from '../core/model/claim.js';
import type { Decision } from '../core/model/decision.js';
import type { KeyValue } from '../core/model/key.js';
import {
  type AlgorithmOptions,
  type LimitDefaults,
  parseName,
  type PeriodOptions,
  type PlanLimits,
  type SharedOptions,
} from '../core/model/settings.js';
import { andThen, type MaybePromise } from '../core/model/store.js';
import { Reservation } from '../core/settlement/reservation.js';
import { Runtime } from './runtime.js';
import { UndecidedException } from './transports/exceptions.js';
import { transportOf, whileWaiting } from './transports/index.js';
import { onResponseEnd } from './transports/response/end.js';

const MAX_LIMITS_PER_CALL = 100;
/** A caller may refund its successes and never report its failures, so these become final. */
const CONFIRM_AFTER_MS = 2000;

interface Subject {
  /** The name of the budget. A policy, a declared rule or an earlier call brings its settings. */
  name: string;
  /** A value, never an expression; or the values of a list key. Omitted: the rule's fixed key. */
  key?: KeyValue | readonly KeyValue[] | null;
  /** A client address: the key if `key` is missing, and the `$ip` part of a list key. */
  ip?: string;
  /** A key as an event has it, in place of `key` and `ip`. Never take it from a client. */
  storedKey?: string;
  /** The units to spend, rounded up. Default: the rule's, or 1. 0 spends nothing. */
  cost?: number | string;
}

interface Allowance {
  /** The allowance in whole units. 0 refuses everything, and `Infinity` nothing. */
  max: number | string;
}

interface KnownName extends Partial<Allowance>, Pick<PeriodOptions, 'timeZone' | 'anchor'> {
  burst?: number | string;
  window?: never;
  period?: never;
  algorithm?: never;
}

interface WithLimits extends Partial<Allowance> {
  /** One limit or a list, decided all or nothing. The other options are their defaults. */
  limits: PlanLimits;
}

/** A limit in full, a list of `limits`, or a known name with any settings that are to differ. */
export type Limit = Subject &
  SharedOptions<ExecutionContext> &
  ((Allowance & AlgorithmOptions) | KnownName | (WithLimits & LimitDefaults));

export interface OverrideTarget extends Pick<Subject, 'name' | 'key' | 'ip' | 'storedKey'> {
  /** The name of one of the rule's `limits`, as decisions show it. Default: all of them. */
  limit?: string;
}

export interface OverrideOptions {
  /** The allowance from now on. What was already spent stays spent. */
  max: number | string;
  /** How long it holds. Default: until it is removed. */
  for?: Duration;
}

function forNest(error: unknown): Error {
  return error instanceof BadInputError
    ? UndecidedException.badInput(error.message)
    : (error as Error);
}

function listOf(limits: LimitOptions | readonly LimitOptions[]): readonly LimitOptions[] {
  if (!Array.isArray(limits)) return [limits as LimitOptions];
  if (limits.length > 0 && limits.length <= MAX_LIMITS_PER_CALL) return limits as LimitOptions[];
  throw new RateLimitConfigError(
    `The limiter got ${limits.length} limits. Give 1 to ${MAX_LIMITS_PER_CALL}.`,
  );
}

function isResolved(limit: unknown): limit is ResolvedLimit {
  return limit instanceof ResolvedLimit;
}

function isUndeclared({ quota }: Claim): boolean {
  return quota.rule.traits.undeclared === true;
}

function holdsCharges({ quota }: Claim): boolean {
  return quota.held > 0;
}

/** The other charges stay open, so that the app can still `settle` them. */
function freeSlotsWithResponse(decision: Decision, host: ArgumentsHost): void {
  if (!(decision instanceof Reservation) || !Reservation.claimsOf(decision).some(takesSlot)) return;
  const response = transportOf(host)?.response(host);
  if (!response) return;
  onResponseEnd(response, () => {
    if (!Reservation.isKept(decision)) void Reservation.end(decision, () => undefined);
  });
}

/** Rate limiting by hand. It shares its budgets with `@RateLimit`, by name. */
@Injectable()
export class RateLimiter {
  /** It is set while a change waits for news from Redis. Later calls follow it, to keep the order. */
  private pendingChange: Promise<void> | undefined;

  constructor(@Inject(Runtime) private readonly runtime: Runtime) {}

  /**
   * Spends from every limit or from none. Resolves for a refusal too: look at `allowed`.
   * `signal` ends a `wait`, by rejecting with its reason.
   */
  consume(limits: Limit | readonly Limit[], options?: { signal?: AbortSignal }): Promise<Decision> {
    const signal = options?.signal;
    return this.pendingChange
      ? this.pendingChange.then(() => this.spend(limits, signal))
      : this.spend(limits, signal);
  }

  /**
   * For a guard or filter of one's own: consumes, sets the headers, and throws if the call is
   * refused. Slots are freed when the HTTP response ends. Where there is none, `settle` frees them.
   */
  async enforce(limits: Limit | readonly Limit[], host: ArgumentsHost): Promise<Decision> {
    if (typeof (host as Partial<ArgumentsHost> | undefined)?.getType !== 'function') {
      throw new RateLimitConfigError("enforce got no context. Pass the guard's ExecutionContext.");
    }
    // Nest gives filters an ExecutionContext too, though one without a class and a handler.
    const context = host as ExecutionContext;
    const decision = this.mayWait(limits)
      ? await whileWaiting(context, (signal) => this.consume(limits, { signal }))
      : await this.consume(limits);
    freeSlotsWithResponse(decision, context);
    await this.runtime.responder.apply(decision, context);
    return decision;
  }

  /**
   * Records units that were already used, rounded up, even past the limit. A rule with `limits`
   * that is given none is charged under those of the key's last call.
   */
  charge(limits: Limit | readonly Limit[], units: number | string): Promise<Decision> {
    const charging = this.change(limits, () => {
      const used = parseCost('The number of units to charge', units, 0);
      const targets = listOf(limits).map((limit) => this.chargeTargetOf(limit));
      return this.runtime.charges.charge(targets, used);
    });
    return this.runtime.charges.track(charging);
  }

  /** Tells whether a call would pass, and what is left. Spends nothing. */
  async peek(limit: Limit): Promise<Decision> {
    if (this.pendingChange) await this.pendingChange;
    try {
      const checking = this.checkFormatsOf(limit);
      const [decision, changed] = await Promise.all([this.read(limit), checking]);
      return changed ? await this.read(limit) : decision;
    } catch (error) {
      throw forNest(error);
    }
  }

  /** Forgets all that a key has spent, under every limit of the rule, and lifts its block. */
  reset(limit: Limit): Promise<void> {
    return this.change(limit, () => {
      const { administration, limits } = this.runtime;
      limits.refuseStoredForm(limit);
      const { rule, key } = limits.locate(limit);
      return administration.reset(rule, key, 'limits' in limit ? limits.claims(limit) : []);
    });
  }

  /** Refuses a key under this rule for `duration` from now. */
  block(limit: Limit, duration: Duration): Promise<void> {
    return this.change(limit, () => {
      const { administration, limits } = this.runtime;
      limits.refuseStoredForm(limit);
      const { rule, key } = limits.locate(limit);
      return administration.block(rule, key, parseRuleDuration('The block', duration));
    });
  }

  /** Changes a rule's `max` on every instance: for one key, or with no key for all. `null` undoes it. */
  async override(target: OverrideTarget, override: OverrideOptions | null): Promise<void> {
    const { administration, limits, catalog } = this.runtime;
    const [max, forMs, limitName] = within('override', () => {
      checkOptionNames(target, ['name', 'key', 'ip', 'storedKey', 'limit']);
      const limit = target.limit === undefined ? undefined : parseName(target.limit);
      if (override === null) return [null, undefined, limit];
      checkOptionNames(override, ['max', 'for']);
      const ms = override.for === undefined ? undefined : parseRuleDuration('for', override.for);
      return [parseUnits('max', override.max, 0), ms, limit];
    });
    await this.change({ name: target.name }, () => {
      const rule = catalog.find(target.name).first;
      const { name } = rule.budget;
      if (limitName !== undefined && !rule.settings.hasLimits) {
        throw new RateLimitConfigError(`override: "${name}" has no limits. Remove limit.`);
      }
      // A key that is present but empty is an error, never the whole rule.
      const isForKey = 'key' in target || 'ip' in target || 'storedKey' in target;
      limits.refuseStoredForm(target);
      const key = isForKey ? limits.key(rule, target) : undefined;
      const subject = limitName === undefined ? name : qualifiedNameOf(name, limitName);
      return administration.override(subject, key, max, forMs);
    });
  }

  /** Resolves when Redis has all that this process owes it. Call it before a host freezes the process. */
  async flush(): Promise<void> {
    if (this.pendingChange) await this.pendingChange;
    await this.runtime.flush();
  }

  private spend(
    limits: Limit | readonly Limit[],
    signal: AbortSignal | undefined,
  ): Promise<Decision> {
    try {
      // Decorators bring their limits resolved, and report the end of each call themselves.
      if (Array.isArray(limits) && limits.length > 0 && limits.every(isResolved)) {
        return Promise.resolve(this.decide(limits, signal));
      }
      const claims = this.claimsOf(limits);
      const reservation = this.decideByHand(claims, signal);
      const checking = this.checkFormats(claims);
      if (checking === undefined) return Promise.resolve(reservation);
      return Promise.all([reservation, checking]).then(([made, changed]) =>
        changed ? this.redoIfKeysChanged(made, limits, signal) : made,
      );
    } catch (error) {
      return Promise.reject(forNest(error));
    }
  }

  private read(limit: Limit): Promise<Decision> {
    const { administration, limiter, limits } = this.runtime;
    limits.refuseStoredForm(limit);
    if ('limits' in limit || limit.max !== undefined) return limiter.peek(limits.claims(limit));
    const { rule, key } = limits.locate(limit);
    return administration.peek(
      rule,
      key,
      limit.cost === undefined ? undefined : limits.cost(rule, limit),
    );
  }

  /** A call that only names a rule with `limits` leaves them to be looked up. */
  private chargeTargetOf(limit: LimitOptions): Claim[] | KeyOfRule {
    const { limits } = this.runtime;
    if ('limits' in limit || limit.max !== undefined) return limits.claims(limit);
    const { rule, key } = limits.locate(limit);
    if (!rule.settings.hasLimits) return limits.claims(limit);
    const given = { ...limit };
    return { rule, key, ownLimit: () => limits.claims(given) };
  }

  private decide(claims: readonly Claim[], signal?: AbortSignal): MaybePromise<Reservation> {
    const reservation = this.runtime.limiter.decide(claims, signal);
    this.runtime.administration.index.note(claims);
    return reservation;
  }

  private decideByHand(claims: readonly Claim[], signal?: AbortSignal): MaybePromise<Reservation> {
    const reservation = this.decide(claims, signal);
    return claims.some(holdsCharges) ? andThen(reservation, this.confirmLater) : reservation;
  }

  /** Another process may declare a name that this one only uses, and so decide how its keys fold. */
  private checkFormats(claims: readonly Claim[]): Promise<boolean> | undefined {
    const { sync } = this.runtime.catalog;
    return sync && claims.some(isUndeclared) ? sync.check() : undefined;
  }

  private checkFormatsOf(
    limits: LimitOptions | readonly LimitOptions[],
  ): Promise<boolean> | undefined {
    const { catalog } = this.runtime;
    const names = [limits]
      .flat()
      .slice(0, MAX_LIMITS_PER_CALL)
      .map((each) => catalog.nameOf(each));
    return names.every(({ declared }) => declared) ? undefined : catalog.sync?.check();
  }

  /** The check runs beside the decision to spare it a round trip, so it may prove the keys wrong. */
  private async redoIfKeysChanged(
    made: Reservation,
    limits: Limit | readonly Limit[],
    signal: AbortSignal | undefined,
  ): Promise<Reservation> {
    const used = Reservation.claimsOf(made);
    let claims: readonly Claim[];
    try {
      claims = this.claimsOf(limits);
    } catch (error) {
      await made.refund();
      throw forNest(error);
    }
    if (claims.every(({ key }, i) => key === used[i]?.key)) return made;
    await made.refund();
    return this.decideByHand(claims, signal);
  }

  private claimsOf(limits: LimitOptions | readonly LimitOptions[]): Claim[] {
    const reader = this.runtime.limits;
    if (!Array.isArray(limits)) return reader.claims(limits as LimitOptions);
    const claims: Claim[] = [];
    for (const limit of listOf(limits)) claims.push(...reader.claims(limit));
    return claims;
  }

  /** Bad limits are left for `consume` to reject, since a test may have replaced it. */
  private mayWait(limits: Limit | readonly Limit[]): boolean {
    try {
      return this.claimsOf(limits).some(({ quota }) => quota.rule.settings.waitMs > 0);
    } catch {
      return false;
    }
  }

  /** Runs `work` once the keys of these limits fold as they do in every other process. */
  private async change<T>(
    limits: LimitOptions | readonly LimitOptions[],
    work: () => Promise<T>,
  ): Promise<T> {
    try {
      const checking = this.checkFormatsOf(limits);
      const refreshing = this.runtime.shared?.overrideStore.refresh();
      if (checking ?? refreshing) {
        this.pendingChange ??= Promise.all([checking, refreshing]).then(() => {
          this.pendingChange = undefined;
        });
      }
      if (this.pendingChange) await this.pendingChange;
      return await work();
    } catch (error) {
      throw forNest(error);
    }
  }

  private readonly confirmLater = (reservation: Reservation): Reservation => {
    this.runtime.limiter.confirmLater(reservation, CONFIRM_AFTER_MS);
    return reservation;
  };
}
