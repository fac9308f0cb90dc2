import type { Claim } from './claim.js';

/** Gives whole milliseconds since the epoch. */
export type Clock = () => number;

export type MaybePromise<T> = T | Promise<T>;

/** The `chargeId` of a state that charged nothing. */
export const NO_CHARGE = -1;

/** A receipt lets a store find one of its charges again. */
export interface Receipt {
  /** In a sliding window, this is the time at which the charge is logged. */
  readonly chargeId: number;
  /** A counter gets a new generation whenever it starts from empty, which voids older receipts. */
  readonly generation: number;
}

/** A counter's state after an operation. */
export interface CounterState extends Receipt {
  /** The free units. They are negative after a charge past the limit or a lowered `max`. */
  readonly remaining: number;
  /** Milliseconds until the next spent unit is free again. */
  readonly resetMs: number;
  /** Milliseconds until the claim fits, blocks aside: 0 if it does, Infinity if it never will. */
  readonly waitMs: number;
  /** Milliseconds until the key's block ends; 0 if it has none. */
  readonly blockedMs: number;
  /** The store's own time at the operation; 0 if no counter was read. */
  readonly storeTime: number;
  /** Names the `whenRedisFails` mode that answered, if Redis should have and did not. */
  readonly fallback: 'memory' | 'allow' | 'deny' | undefined;
  /** The spent units that may still be given back. It is undefined if no counter was read. */
  readonly held?: number;
  /** The spent units, where `remaining` does not tell them. */
  readonly used?: number;
  /** Only `recall` sets this: the `max` of the last charge, or 0 if the counter is empty. */
  readonly lastMax?: number;
}

/** What can be done to one counter besides deciding. */
export type Change =
  /** `peek` reads the counter, `recall` also reads `lastMax`, and `reset` deletes the counter. */
  | { readonly verb: 'peek' | 'recall' | 'reset' }
  | { readonly verb: 'block'; readonly ms: number }
  /**
   * `charge` records the claim's `cost` and `held` as spent `ageMs` ago, even past the limit or a
   * block. Units that would have left by now are not recorded. A log never goes back before its
   * newest entry. The answer is a receipt.
   */
  | { readonly verb: 'charge'; readonly ageMs: number }
  /**
   * `amend` confirms a charge at `final` units. If the charge has left, only a rise is charged, now.
   * `renew` moves a lease to now, also one that has lapsed, but not one that was reset.
   */
  | { readonly verb: 'amend' | 'renew'; readonly receipt: CounterState; readonly final: number };

/** A store holds counters. It always answers, and runs operations in the order they were asked. */
export interface Store {
  /** Charges every claim or none. A shadow claim that does not fit only leaves itself out. */
  decide(claims: readonly Claim[]): MaybePromise<readonly CounterState[]>;
  /** Gives undefined if the store did not confirm the change. */
  apply(claim: Claim, change: Change): MaybePromise<CounterState | undefined>;
  /** Looks at once whether a server that was down is back. A local store has no need of it. */
  probe?(): MaybePromise<void>;
  /** Resolves when all that was asked so far has been stored, or cannot be for now. */
  flush(): MaybePromise<void>;
  close(): MaybePromise<void>;
}

/** A store in this process, which answers at once. */
export interface LocalStore extends Store {
  decide(claims: readonly Claim[]): readonly CounterState[];
  apply(claim: Claim, change: Change): CounterState | undefined;
}

/** The time until a claim would be admitted; 0 if it was. */
export function delayOf(state: CounterState): number {
  return Math.max(state.waitMs, state.blockedMs);
}

/** Whether the call passed, which means that no claim but a shadow refused it. */
export function admits(claims: readonly Claim[], states: readonly CounterState[]): boolean {
  return claims.every(({ quota }, i) => delayOf(states[i]!) === 0 || quota.budget.shadow);
}

/** A state for an answer that needed no counter. */
export function syntheticState(
  remaining: number,
  waitMs: number,
  fallback?: CounterState['fallback'],
): CounterState {
  return {
    remaining,
    resetMs: waitMs === Infinity ? 0 : waitMs,
    waitMs,
    blockedMs: 0,
    chargeId: NO_CHARGE,
    generation: 0,
    storeTime: 0,
    fallback,
  };
}

/** Continues at once with a value, and later with a promise. */
export function andThen<T, U>(
  value: MaybePromise<T>,
  next: (value: T) => MaybePromise<U>,
): MaybePromise<U> {
  return value instanceof Promise ? value.then(next) : next(value);
}
