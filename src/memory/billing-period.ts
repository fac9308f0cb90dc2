import type { Quota } from '../core/model/rule.js';
import { keptAfterEndMs, type Period } from '../core/model/window.js';
import { PeriodCounter } from './period-counter.js';

/** Two starts that lie closer together than this differ only in their milliseconds. */
const SAME_START_MS = 1000;

/**
 * Counts the units of a period whose start and end come with each call. Once that period is over,
 * it counts in repeats of it, and remembers enough to follow an extension or a renewal that comes
 * late. It is the twin of lua/algorithms/billing-period.lua. Its fields are wall-clock times.
 */
export class BillingPeriod extends PeriodCounter {
  /** The latest start that a call has given. */
  private givenStart = 0;
  /** The start of the period that `used` belongs to: the given one, or a repeat of it. */
  private startsAt = 0;
  /** The units of the given period, once a repeat has followed it. */
  private usedInGiven = 0;
  /** The units of the repeats that have ended. */
  private usedInRepeats = 0;
  /** The time of the latest charge. */
  private chargedAt = 0;

  /** A repeat never ends a period that still runs, so a stale copy of a plan buys no fresh quota. */
  advance({ budget: { window } }: Quota, now: number): void {
    const given = window.given!;
    const wallTime = now - this.clock.aheadMs;
    const toleranceMs = Math.min(SAME_START_MS, window.ms / 2);
    if (now >= this.keptUntil()) {
      this.begin((this.startsAt = -SAME_START_MS));
      this.endsAt = this.used = this.pending = 0;
    }
    if (wallTime >= given.start && wallTime < given.end) this.enterGiven(given, toleranceMs);
    else if (wallTime >= this.endsAt) {
      this.enterRepeat(given.start, window.periodAt(wallTime), toleranceMs);
    }
  }

  stillCounts(_quota: Quota, _now: number, time: number): boolean {
    return time - this.clock.aheadMs >= this.startsAt;
  }

  override charge(quota: Quota, time: number, units: number, held: number): number {
    this.chargedAt = Math.max(this.chargedAt, time - this.clock.aheadMs);
    return super.charge(quota, time, units, held);
  }

  protected drainedAt(): number {
    return this.endsAt + this.clock.aheadMs;
  }

  protected override keptUntil(): number {
    return this.generation > 0 ? this.drainedAt() + keptAfterEndMs(this.endsAt - this.startsAt) : 0;
  }

  private enterGiven({ start, end }: Period, toleranceMs: number): void {
    const { givenStart, startsAt } = this;
    if (start < givenStart + toleranceMs) {
      // All that the counter holds lies inside this period. An older period cannot shorten it.
      this.used += this.usedInGiven + this.usedInRepeats;
      this.usedInGiven = this.usedInRepeats = 0;
      this.endsAt = start <= givenStart - toleranceMs ? Math.max(end, this.endsAt) : end;
    } else {
      // A renewal takes the place of a repeat if it covers most of it, and its latest charge.
      const renewsRepeat =
        startsAt > givenStart && this.chargedAt >= start && 2 * start < startsAt + this.endsAt;
      if (!renewsRepeat) this.used = this.pending = 0;
      else if (start <= startsAt - toleranceMs) this.used += this.usedInRepeats;
      this.begin(start);
      this.endsAt = end;
    }
    this.startsAt = this.givenStart;
  }

  private enterRepeat(givenStart: number, { start, end }: Period, toleranceMs: number): void {
    // A repeat before the given start stands for a period of its own.
    if (Math.abs(givenStart - this.givenStart) >= toleranceMs) {
      this.begin(Math.min(givenStart, start));
    } else if (this.startsAt === this.givenStart) this.usedInGiven = this.used;
    else this.usedInRepeats += this.used;
    this.startsAt = start;
    this.endsAt = end;
    this.used = this.pending = 0;
  }

  private begin(givenStart: number): void {
    this.givenStart = givenStart;
    this.usedInGiven = this.usedInRepeats = 0;
  }
}
