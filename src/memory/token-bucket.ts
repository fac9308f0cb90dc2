import type { Terms } from '../core/store.js';
import { Counter } from './counter.js';

/** The twin of lua/token-bucket.lua, which explains the amounts. */
export class TokenBucket extends Counter {
  private time = 0;
  private debt = 0;
  private refilled = 0;
  private rate = 0;

  refresh(terms: Terms, now: number, deciding: boolean): void {
    if (now > this.time) {
      const refill = Math.min(this.debt, (now - this.time) * this.rate);
      this.time = now;
      this.refilled += refill;
      this.setDebt(terms, this.debt - refill);
    }
    if (deciding && terms.max > 0) this.rate = terms.max;
  }

  wait({ budget }: Terms, now: number, excess: number): number {
    const surplus = this.debt - (this.used - excess) * budget.windowMs;
    return this.time - now + Math.ceil(surplus / this.rate);
  }

  reset(terms: Terms, now: number): number {
    return this.used > 0 ? this.wait(terms, now, 1) : 0;
  }

  charge(terms: Terms, now: number, units: number, held: number): number {
    if (this.used === 0) {
      this.time = now;
      this.refilled = 0;
      this.rate = terms.max;
    }
    this.pending += held;
    this.setDebt(terms, this.debt + units * terms.budget.windowMs);
    return this.refilled;
  }

  amend(terms: Terms, refilledThen: number, change: number): boolean {
    const { windowMs } = terms.budget;
    const unrefilled = Math.max(0, terms.cost * windowMs - (this.refilled - refilledThen));
    this.pending = Math.max(0, this.pending - terms.held);
    this.setDebt(terms, Math.max(0, this.debt + Math.max(change * windowMs, -unrefilled)));
    return true;
  }

  protected drainedAt(): number {
    return this.time + Math.ceil(this.debt / this.rate);
  }

  private setDebt({ budget }: Terms, debt: number): void {
    this.debt = debt;
    this.used = Math.ceil(debt / budget.windowMs);
    if (debt === 0) this.pending = 0;
  }
}
