import type { Budget } from './budget.js';
import type { Rule } from './rule.js';

/** Milliseconds since the epoch, whole. */
export type Clock = () => number;

/** What a call asks of a counter. Never changed, so like calls share one object. */
export interface Terms {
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
  readonly terms: Terms;
  /** In stored form. */
  readonly key: string;
}

/** A `mark` of a reading that charged nothing. */
export const NO_MARK = -1;

/** Finds a charge again. */
export interface Receipt {
  readonly mark: number;
  readonly generation: number;
}

/** A counter's state after an operation. */
export interface Reading extends Receipt {
  /** Free units; negative after a raised cost or a lowered `max`. */
  readonly room: number;
  /** Time until the next unit leaves. */
  readonly resetMs: number;
  /** Time until the claim fits, blocks aside: 0 if it does, Infinity if it never will. */
  readonly waitMs: number;
  readonly blockedMs: number;
  /** Set when Redis should have answered and something else did. */
  readonly standIn: 'memory' | 'allow' | 'deny' | undefined;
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
  | { readonly verb: 'amend' | 'renew'; readonly receipt: Reading; readonly final: number };

export type MaybePromise<T> = T | Promise<T>;

/** What becomes of a store's readings. The store applies it, which saves each call a promise. */
export type Conclusion<T> = (claims: readonly Claim[], readings: readonly Reading[]) => T;

export const keepReadings: Conclusion<readonly Reading[]> = (_, readings) => readings;

/** Holds counters. It always answers, and carries out operations in the order they were asked. */
export interface Store {
  /** Charges every claim or none; a shadow claim that does not fit only leaves itself out. */
  decide<T>(claims: readonly Claim[], conclude: Conclusion<T>): MaybePromise<T>;
  /** Undefined if the change could not be made. */
  apply(claim: Claim, change: Change): MaybePromise<Reading | undefined>;
  close(): MaybePromise<void>;
}

/** A store across a network. It answers undefined instead of failing or hanging. */
export interface RemoteStore extends Omit<Store, 'decide'> {
  /** Only claims of one partition can be decided together. */
  partitionOf(claim: Claim): number;
  decide(claims: readonly Claim[]): Promise<readonly Reading[] | undefined> | undefined;
}

export function sameTerms(a: Terms, b: Terms): boolean {
  return (
    a === b || (a.rule === b.rule && a.max === b.max && a.cost === b.cost && a.need === b.need)
  );
}

export function canEverFit(terms: Terms): boolean {
  return terms.capacity > 0 && terms.need <= terms.capacity;
}

/** Time until this claim would be admitted; 0 if it was. */
export function delayOf(reading: Reading): number {
  return reading.waitMs > reading.blockedMs ? reading.waitMs : reading.blockedMs;
}

/** Whether the call passed: no claim but a shadow refused it. */
export function admits(claims: readonly Claim[], readings: readonly Reading[]): boolean {
  for (let i = 0; i < claims.length; i++) {
    if (delayOf(readings[i]!) > 0 && !claims[i]!.terms.budget.shadow) return false;
  }
  return true;
}

/** A reading that no counter gave. */
export function madeUpReading(room: number, waitMs: number, standIn?: Reading['standIn']): Reading {
  const resetMs = waitMs === Infinity ? 0 : waitMs;
  return { room, resetMs, waitMs, blockedMs: 0, mark: NO_MARK, generation: 0, standIn };
}

/** Continues at once with a value, and later with a promise. */
export function andThen<T, U>(
  value: MaybePromise<T>,
  next: (value: T) => MaybePromise<U>,
): MaybePromise<U> {
  return value instanceof Promise ? value.then(next) : next(value);
}
