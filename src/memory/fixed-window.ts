import type { Quota } from '../core/model/rule.js';
import type { Window } from '../core/model/window.js';
import { PeriodCounter } from './period-counter.js';

/** Counts the units of one period. It is the twin of lua/algorithms/fixed-window.lua. */
export class FixedWindow extends PeriodCounter {
  /** How far the store's clock was ahead of the wall clock when the period was chosen. */
  private aheadMs = 0;

  /**
   * A calendar's counter keeps its end, even if it is empty or the calendar has changed. What a
   * changed calendar leaves of a period after that end joins the next period, if it is under half.
   */
  advance({ budget: { window } }: Quota, now: number): void {
    const keepsEnd = window.isCalendar && this.generation > 0;
    if ((keepsEnd || this.used > 0) && now < this.drainedAt(window.ms)) return;
    this.used = this.pending = 0;
    this.aheadMs = this.clock.aheadMs;
    const { start, end } = window.periodAt(now - this.aheadMs);
    const isLeftover = keepsEnd && end > this.endsAt && 2 * (end - this.endsAt) < end - start;
    this.endsAt = isLeftover ? window.periodAt(end).end : end;
  }

  stillCounts({ budget }: Quota, now: number, time: number): boolean {
    const { aheadMs } = this.clock;
    return time - aheadMs >= budget.window.periodAt(now - aheadMs).start;
  }

  /**
   * After a small step back of the wall clock, the period still ends at its boundary. After a step
   * of half a window or more, it ends when the time that it had left has passed.
   */
  protected drainedAt(windowMs: number): number {
    const stepMs = this.clock.aheadMs - this.aheadMs;
    return this.endsAt + (stepMs < windowMs / 2 ? this.clock.aheadMs : this.aheadMs);
  }

  protected override keptUntil({ isCalendar, ms }: Window): number {
    return isCalendar && this.generation > 0 ? this.drainedAt(ms) + ms / 2 : 0;
  }
}
