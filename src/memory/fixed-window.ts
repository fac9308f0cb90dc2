import type { Quota } from '../core/model/rule.js';
import { Counter } from './counter.js';

/** The twin of lua/fixed-window.lua. */
export class FixedWindow extends Counter {
  private endsAt = 0;

  refresh({ budget }: Quota, now: number): void {
    if (this.used > 0 && now < this.endsAt) return;
    this.endsAt = budget.window.periodAt(now).end;
    this.used = this.pending = 0;
  }

  wait(_terms: Quota, now: number): number {
    return this.endsAt - now;
  }

  reset(quota: Quota, now: number): number {
    return this.wait(quota, now);
  }

  charge(_terms: Quota, _now: number, units: number, held: number): number {
    this.used += units;
    this.pending += held;
    return 0;
  }

  amend({ held }: Quota, _mark: number, change: number): boolean {
    this.used = Math.max(0, this.used + change);
    this.pending = Math.max(0, this.pending - held);
    return true;
  }

  protected drainedAt(): number {
    return this.endsAt;
  }
}
