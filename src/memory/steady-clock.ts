import type { Clock } from '../core/model/store.js';

/** Follows a clock, but never goes back: after a step back it runs on from where it was. */
export class SteadyClock {
  /** The sum of all steps back, by which this clock is ahead of the one it follows. */
  aheadMs = 0;
  private latest = -Infinity;

  constructor(private readonly wallClock: Clock) {}

  now(): number {
    const time = this.wallClock() + this.aheadMs;
    if (time < this.latest) this.aheadMs += this.latest - time;
    else this.latest = time;
    return this.latest;
  }
}
