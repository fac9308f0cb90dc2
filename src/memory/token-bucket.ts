import type { Quota } from '../core/model/rule.js';
import { Counter } from './counter.js';

/**
 * A bucket that refills continuously. It is the twin of lua/algorithms/token-bucket.lua.
 * Amounts are in units times the window, which keeps them whole numbers.
 */
export class TokenBucket extends Counter {
  /** The time up to which the bucket has been refilled. */
  private time = 0;
  /** The amount that is missing from a full bucket. */
  private debt = 0;
  /** The amount that has flowed back since the bucket was last full. */
  private refilled = 0;
  /** The amount that flows back each millisecond, which equals `max`. */
  private rate = 0;

  advance(quota: Quota, now: number): void {
    if (now <= this.time) return;
    const refill = Math.min(this.debt, (now - this.time) * this.rate);
    this.time = now;
    this.refilled += refill;
    this.setDebt(quota, this.debt - refill);
  }

  /**
   * Past time has refilled at the old rate. A higher `max` sets the rate from now on. A lower one
   * waits for a call that fits, since at its rate the debt of a larger bucket could last for hours.
   */
  override adopt({ max, need, capacity }: Quota): void {
    if (max > this.rate || (max > 0 && this.used + need <= capacity)) this.rate = max;
  }

  /** The next `advance` takes off what has refilled since. */
  stillCounts(): boolean {
    return true;
  }

  charge(quota: Quota, time: number, units: number, held: number): number {
    if (this.used === 0) {
      this.time = time;
      this.refilled = 0;
      this.rate = Math.max(1, quota.max);
    }
    this.pending += held;
    this.setDebt(quota, this.debt + units * quota.budget.window.ms);
    return this.refilled;
  }

  /** A refund returns only the part of its charge that has not refilled since. */
  amend(quota: Quota, _now: number, chargeId: number, difference: number): boolean {
    const windowMs = quota.budget.window.ms;
    const unrefilled = Math.max(0, quota.cost * windowMs - (this.refilled - chargeId));
    this.pending = Math.max(0, this.pending - quota.held);
    this.setDebt(quota, Math.max(0, this.debt + Math.max(difference * windowMs, -unrefilled)));
    return true;
  }

  timeUntilFree({ budget }: Quota, _now: number, units: number): number {
    if (this.used === 0) return 0;
    return Math.ceil((this.debt - (this.used - units) * budget.window.ms) / this.rate);
  }

  protected drainedAt(): number {
    return this.time + Math.ceil(this.debt / this.rate);
  }

  private setDebt({ budget }: Quota, debt: number): void {
    this.debt = debt;
    this.used = Math.ceil(debt / budget.window.ms);
    if (debt === 0) this.pending = 0;
  }
}
