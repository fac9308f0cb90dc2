import type { Quota } from '../core/model/rule.js';
import { Counter } from './counter.js';
import type { SteadyClock } from './steady-clock.js';

/** A counter that holds one count until the end of a period. */
export abstract class PeriodCounter extends Counter {
  /** The end of the period on the wall clock, to which periods are aligned. */
  protected endsAt = 0;

  constructor(protected readonly clock: SteadyClock) {
    super();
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

  timeUntilFree({ budget }: Quota, now: number): number {
    return this.drainedAt(budget.window.ms) - now;
  }
}
