import type { Quota } from '../core/model/rule.js';
import { Counter } from './counter.js';
import type { SteadyClock } from './steady-clock.js';

/** Counts the units of one period. It is the twin of lua/algorithms/fixed-window.lua. */
export class FixedWindow extends Counter {
  /** The end of the period on the wall clock, to which periods are aligned. */
  private endsAt = 0;
  /** How far the store's clock was ahead of the wall clock when the period was chosen. */
  private aheadMs = 0;

  constructor(private readonly clock: SteadyClock) {
    super();
  }

  advance(quota: Quota, now: number): void {
    if (this.used > 0 && now < this.drainedAt(quota.budget.window.ms)) return;
    this.used = this.pending = 0;
    this.enterPeriod(quota, now);
  }

  /** A billing system may move the end of a period that it has named. */
  override adopt(quota: Quota, now: number): void {
    if (quota.budget.window.isExplicit) this.enterPeriod(quota, now);
  }

  stillCounts({ budget }: Quota, now: number, time: number): boolean {
    const { aheadMs } = this.clock;
    return time - aheadMs >= budget.window.periodAt(now - aheadMs).start;
  }

  charge(_quota: Quota, _time: number, units: number, held: number): number {
    this.used += units;
    this.pending += held;
    return 0;
  }

  amend({ held }: Quota, _now: number, _chargeId: number, difference: number): boolean {
    this.used = Math.max(0, this.used + difference);
    this.pending = Math.max(0, this.pending - held);
    return true;
  }

  timeUntilFree(quota: Quota, now: number): number {
    const { window } = quota.budget;
    if (!window.isExplicit) return this.drainedAt(window.ms) - now;
    const wallTime = now - this.clock.aheadMs;
    return window.periodAt(wallTime).end - wallTime;
  }

  /**
   * After a small step back of the wall clock, the period still ends at its boundary. After a step
   * of half a window or more, it ends when the time that it had left has passed.
   */
  protected drainedAt(windowMs: number): number {
    const stepMs = this.clock.aheadMs - this.aheadMs;
    return this.endsAt + (stepMs < windowMs / 2 ? this.clock.aheadMs : this.aheadMs);
  }

  private enterPeriod({ budget }: Quota, now: number): void {
    this.aheadMs = this.clock.aheadMs;
    this.endsAt = budget.window.periodAt(now - this.aheadMs).end;
  }
}
