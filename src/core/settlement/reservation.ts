import { parseUnits } from '../input/parse.js';
import type { Claim } from '../model/claim.js';
import {
  type Decision,
  isTighter,
  type LimitStatus,
  type RefusalReason,
} from '../model/decision.js';
import { type CounterState, delayOf } from '../model/store.js';

/** Nobody knows when a slot will be free. */
const SLOT_RETRY_MS = 1000;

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
  if (budget.leased) {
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
    name: budget.limitName,
    max: quota.max,
    remaining: blockedMs > 0 || remaining < 0 ? 0 : remaining,
    used: quota.capacity === Infinity ? 0 : quota.capacity - remaining,
    resetMs,
    retryAfterMs,
    reason,
    degraded: state.fallback !== undefined,
    shadow: budget.shadow,
  };
}

/** A decision together with the claims and states behind it, which users never see. */
export class Reservation implements Decision {
  readonly allowed: boolean;
  readonly name: string;
  readonly max: number;
  readonly remaining: number;
  readonly used: number;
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
    this.used = tightest.used;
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
      ({ quota }) => quota.rule.traits.weighted && !quota.budget.leased,
    );
    await Reservation.end(this, ({ quota }) =>
      final !== undefined && quota.rule.traits.weighted === someWeighted ? final : quota.cost,
    );
  }

  refund(): Promise<void> {
    return Reservation.end(this, () => 0);
  }
}
