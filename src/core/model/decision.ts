import { parseUnits } from '../input/parse.js';
import { type Claim, delayOf, type CounterState } from './store.js';

/** Nobody knows when a slot will be free. */
const SLOT_RETRY_MS = 1000;

/**
 * - `'limit'`: the allowance is spent for now.
 * - `'blocked'`: the key is blocked.
 * - `'never-fits'`: the cost is above all that the rule can ever admit, or its `max` is 0.
 * - `'unavailable'`: Redis is down under `whenRedisFails: 'deny'`, or memory is full of blocked keys.
 */
export type RefusalReason = 'limit' | 'blocked' | 'never-fits' | 'unavailable';

export interface Verdict {
  readonly allowed: boolean;
  /** The rule's name. */
  readonly name: string;
  readonly max: number;
  /** Units that could be spent right now. */
  readonly remaining: number;
  /** Milliseconds until the next spent unit is free again. */
  readonly resetMs: number;
  /** Milliseconds until a retry passes: 0 if allowed, Infinity if the cost can never fit. */
  readonly retryAfterMs: number;
  /** Undefined if allowed. */
  readonly reason: RefusalReason | undefined;
  /** Redis did not answer, so `whenRedisFails` decided. */
  readonly degraded: boolean;
}

/** What one rule said. A shadow rule that would have refused has `allowed: false`. */
export interface LimitStatus extends Verdict {
  readonly shadow: boolean;
}

/** The answer to a call. Its own fields are those of the tightest rule. */
export interface Decision extends Verdict {
  /** What each rule said, in the order given. */
  readonly limits: readonly LimitStatus[];
  /**
   * Ends the call: frees its slots and, if `cost` is given, corrects the charge up or down.
   * The correction applies to the rules that were given a `cost`, or to all if none was.
   * Only the first `settle` or `refund` of a decision has an effect.
   */
  settle(cost?: number): Promise<void>;
  /** Gives the charge back, as if the call had not happened. */
  refund(): Promise<void>;
}

/** The final cost of each claim of a call that has ended. */
export type FinalCosts = (claim: Claim) => number;

export interface Settler {
  end(
    claims: readonly Claim[],
    states: readonly CounterState[],
    finalOf: FinalCosts,
  ): Promise<void>;
}

function statusOf({ quota }: Claim, state: CounterState): LimitStatus {
  const { budget } = quota;
  const { remaining, waitMs, blockedMs } = state;
  let { resetMs } = state;
  let retryAfterMs = delayOf(state);
  let reason: RefusalReason | undefined;
  if (budget.algorithm === 'concurrency') {
    resetMs = remaining > 0 ? 0 : SLOT_RETRY_MS;
    if (waitMs > 0 && waitMs < Infinity) retryAfterMs = Math.max(SLOT_RETRY_MS, blockedMs);
  }
  if (retryAfterMs > 0) {
    if (waitMs === Infinity) reason = 'never-fits';
    else if (blockedMs > 0) [reason, resetMs] = ['blocked', retryAfterMs];
    else reason = state.fallback === 'deny' ? 'unavailable' : 'limit';
  }
  return {
    allowed: retryAfterMs === 0,
    name: budget.name,
    max: quota.max,
    remaining: blockedMs > 0 || remaining < 0 ? 0 : remaining,
    resetMs,
    retryAfterMs,
    reason,
    degraded: state.fallback !== undefined,
    shadow: budget.shadow,
  };
}

/** The longest wait first, then the least left, then the latest reset. Shadows come last. */
export function isTighter(a: LimitStatus, b: LimitStatus): boolean {
  if (a.shadow !== b.shadow) return b.shadow;
  if (a.retryAfterMs !== b.retryAfterMs) return a.retryAfterMs > b.retryAfterMs;
  return a.remaining === b.remaining ? a.resetMs > b.resetMs : a.remaining < b.remaining;
}

/** A decision together with the claims and states behind it, which users never see. */
export class Reservation implements Decision {
  readonly allowed: boolean;
  readonly name: string;
  readonly max: number;
  readonly remaining: number;
  readonly resetMs: number;
  readonly retryAfterMs: number;
  readonly reason: RefusalReason | undefined;
  readonly degraded: boolean;
  readonly limits: readonly LimitStatus[];
  readonly #claims: readonly Claim[];
  readonly #states: readonly CounterState[];
  /** Undefined once the call has ended, or if it charged nothing. */
  #settler: Settler | undefined;

  constructor(claims: readonly Claim[], states: readonly CounterState[], settler?: Settler) {
    let tightest = statusOf(claims[0]!, states[0]!);
    let { degraded } = tightest;
    const limits = [tightest];
    for (let i = 1; i < claims.length; i++) {
      const status = statusOf(claims[i]!, states[i]!);
      limits.push(status);
      degraded ||= status.degraded;
      if (isTighter(status, tightest)) tightest = status;
    }
    const allowed = tightest.allowed || tightest.shadow;
    this.allowed = allowed;
    this.name = tightest.name;
    this.max = tightest.max;
    this.remaining = tightest.remaining;
    this.resetMs = tightest.resetMs;
    this.retryAfterMs = allowed ? 0 : tightest.retryAfterMs;
    this.reason = allowed ? undefined : tightest.reason;
    this.degraded = degraded;
    this.limits = limits;
    this.#claims = claims;
    this.#states = states;
    this.#settler = allowed ? settler : undefined;
  }

  /** The claims behind `limits`, in the same order. */
  static claimsOf(reservation: Reservation): readonly Claim[] {
    return reservation.#claims;
  }

  static statesOf(reservation: Reservation): readonly CounterState[] {
    return reservation.#states;
  }

  static async end(reservation: Reservation, finalOf: FinalCosts): Promise<void> {
    const settler = reservation.#settler;
    reservation.#settler = undefined;
    await settler?.end(reservation.#claims, reservation.#states, finalOf);
  }

  async settle(cost?: number): Promise<void> {
    const final = cost === undefined ? undefined : parseUnits('The cost to settle', cost, 0);
    const someWeighted = this.#claims.some(
      ({ quota }) => quota.rule.traits.weighted && quota.budget.algorithm !== 'concurrency',
    );
    await Reservation.end(this, ({ quota }) =>
      final !== undefined && quota.rule.traits.weighted === someWeighted ? final : quota.cost,
    );
  }

  refund(): Promise<void> {
    return Reservation.end(this, () => 0);
  }
}
