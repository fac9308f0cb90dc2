import type { Budget } from './budget.js';
import type { Rule } from './rule.js';

/** Milliseconds since the epoch, whole. */
export type Clock = () => number;

/** What a call asks of a counter. Never changed, so like calls share one object. */
export interface Quota {
  readonly rule: Rule;
  readonly budget: Budget;
  readonly max: number;
  /** The most units that the counter may hold: `burst` or `max`. */
  readonly capacity: number;
  readonly cost: number;
  /** The units that must be free. */
  readonly need: number;
  /** The part of `cost` that cannot start a block until an `amend` confirms it. */
  readonly held: number;
  readonly blockMs: number;
}

export interface Claim {
  readonly quota: Quota;
  /** In stored form. */
  readonly key: string;
}

/** A `chargeId` of a state that charged nothing. */
export const NO_CHARGE = -1;

/** Finds a charge again. */
export interface Receipt {
  readonly chargeId: number;
  readonly generation: number;
}

/** A counter's state after an operation. */
export interface CounterState extends Receipt {
  /** Free units; negative after a raised cost or a lowered `max`. */
  readonly remaining: number;
  /** Time until the next unit leaves. */
  readonly resetMs: number;
  /** Time until the claim fits, blocks aside: 0 if it does, Infinity if it never will. */
  readonly waitMs: number;
  readonly blockedMs: number;
  /** Set when Redis should have answered and something else did. */
  readonly fallback: 'memory' | 'allow' | 'deny' | undefined;
  /** Only from `recall`: the `max` of the last charge, or 0 if the counter is empty. */
  readonly lastMax?: number;
}

/** What can be done to one counter besides deciding. */
export type Change =
  | { readonly verb: 'peek' | 'recall' | 'reset' }
  | { readonly verb: 'block'; readonly ms: number }
  /**
   * `amend` confirms a charge at `final` units. If it has left, only a rise is charged, now.
   * `renew` moves a lease to now, also one that has lapsed, but not one that was reset.
   */
  | { readonly verb: 'amend' | 'renew'; readonly receipt: CounterState; readonly final: number };

export type MaybePromise<T> = T | Promise<T>;

/** What becomes of a store's states. The store applies it, which saves each call a promise. */
export type Conclusion<T> = (claims: readonly Claim[], states: readonly CounterState[]) => T;

export const keepReadings: Conclusion<readonly CounterState[]> = (_, states) => states;

/** Holds counters. It always answers, and carries out operations in the order they were asked. */
export interface Store {
  /** Charges every claim or none; a shadow claim that does not fit only leaves itself out. */
  decide<T>(claims: readonly Claim[], conclude: Conclusion<T>): MaybePromise<T>;
  /** Undefined if the change could not be made. */
  apply(claim: Claim, change: Change): MaybePromise<CounterState | undefined>;
  close(): MaybePromise<void>;
}

/** A store across a network. It answers undefined instead of failing or hanging. */
export interface RemoteStore extends Omit<Store, 'decide'> {
  /** Only claims of one partition can be decided together. */
  partitionOf(claim: Claim): number;
  decide(claims: readonly Claim[]): Promise<readonly CounterState[] | undefined> | undefined;
}

export function sameQuota(a: Quota, b: Quota): boolean {
  return (
    a === b || (a.rule === b.rule && a.max === b.max && a.cost === b.cost && a.need === b.need)
  );
}

export function canEverFit(quota: Quota): boolean {
  return quota.capacity > 0 && quota.need <= quota.capacity;
}

/** Time until this claim would be admitted; 0 if it was. */
export function delayOf(state: CounterState): number {
  return state.waitMs > state.blockedMs ? state.waitMs : state.blockedMs;
}

/** Whether the call passed: no claim but a shadow refused it. */
export function admits(claims: readonly Claim[], states: readonly CounterState[]): boolean {
  for (let i = 0; i < claims.length; i++) {
    if (delayOf(states[i]!) > 0 && !claims[i]!.quota.budget.shadow) return false;
  }
  return true;
}

/** A state that no counter gave. */
export function syntheticState(
  remaining: number,
  waitMs: number,
  fallback?: CounterState['fallback'],
): CounterState {
  const resetMs = waitMs === Infinity ? 0 : waitMs;
  return { remaining, resetMs, waitMs, blockedMs: 0, chargeId: NO_CHARGE, generation: 0, fallback };
}

/** Continues at once with a value, and later with a promise. */
export function andThen<T, U>(
  value: MaybePromise<T>,
  next: (value: T) => MaybePromise<U>,
): MaybePromise<U> {
  return value instanceof Promise ? value.then(next) : next(value);
}
