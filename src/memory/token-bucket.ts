import type { Quota } from '../core/model/rule.js';
import { Counter } from './counter.js';

/** The twin of lua/token-bucket.lua, which explains the amounts. */
export class TokenBucket extends Counter {
  private time = 0;
  private debt = 0;
  private refilled = 0;
  private rate = 0;

  refresh(quota: Quota, now: number, deciding: boolean): void {
    if (now > this.time) {
      const refill = Math.min(this.debt, (now - this.time) * this.rate);
      this.time = now;
      this.refilled += refill;
      this.setDebt(quota, this.debt - refill);
    }
    if (deciding && quota.max > 0) this.rate = quota.max;
  }

  wait({ budget }: Quota, now: number, excess: number): number {
    const surplus = this.debt - (this.used - excess) * budget.window.ms;
    return this.time - now + Math.ceil(surplus / this.rate);
  }

  reset(quota: Quota, now: number): number {
    return this.used > 0 ? this.wait(quota, now, 1) : 0;
  }

  charge(quota: Quota, now: number, units: number, held: number): number {
    if (this.used === 0) {
      this.time = now;
      this.refilled = 0;
      this.rate = quota.max;
    }
    this.pending += held;
    this.setDebt(quota, this.debt + units * quota.budget.window.ms);
    return this.refilled;
  }

  amend(quota: Quota, refilledThen: number, change: number): boolean {
    const windowMs = quota.budget.window.ms;
    const unrefilled = Math.max(0, quota.cost * windowMs - (this.refilled - refilledThen));
    this.pending = Math.max(0, this.pending - quota.held);
    this.setDebt(quota, Math.max(0, this.debt + Math.max(change * windowMs, -unrefilled)));
    return true;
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
