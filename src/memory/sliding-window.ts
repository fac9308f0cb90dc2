import type { Quota } from '../core/model/rule.js';
import { Counter } from './counter.js';

const EXACT_UP_TO = 1000;
/** An entry is three numbers in a row: its time, then these. */
const [UNITS, HELD, ENTRY] = [1, 2, 3];

/** The twin of lua/sliding-window.lua. */
export class SlidingWindow extends Counter {
  private oldest = 0;
  /** Undefined while there is at most one entry, which is then `oldest`, `used` and `pending`. */
  private log: number[] | undefined = undefined;

  refresh({ budget }: Quota, now: number): void {
    const cutoff = now - budget.window.ms;
    if (this.used === 0 || this.oldest > cutoff) return;
    const { log } = this;
    if (log === undefined || log[log.length - ENTRY]! <= cutoff) return this.empty();
    while (log[0]! <= cutoff) {
      log.shift();
      this.used -= log.shift()!;
      this.pending -= log.shift()!;
    }
    this.oldest = log[0]!;
  }

  wait({ budget }: Quota, now: number, excess: number): number {
    const { log } = this;
    let index = 0;
    if (log !== undefined) {
      if (excess > this.used - log[log.length - ENTRY + UNITS]!) index = log.length - ENTRY;
      else for (let sum = log[UNITS]!; sum < excess; sum += log[index + UNITS]!) index += ENTRY;
    }
    return (log?.[index] ?? this.oldest) + budget.window.ms - now;
  }

  reset({ budget }: Quota, now: number): number {
    return this.used > 0 ? this.oldest + budget.window.ms - now : 0;
  }

  charge({ budget, max }: Quota, now: number, units: number, held: number): number {
    const grid = max > EXACT_UP_TO ? Math.ceil(budget.window.ms / 1000) : 1;
    let time = Math.ceil(now / grid) * grid;
    const { log } = this;
    if (this.used === 0) {
      this.oldest = time;
      this.log = undefined;
    } else if (log === undefined) {
      if (time <= this.oldest) time = this.oldest;
      else this.log = [this.oldest, this.used, this.pending, time, units, held];
    } else {
      const newest = log.length - ENTRY;
      // A newest entry that was refunded in full is reused instead of kept.
      if (time > log[newest]! && log[newest + UNITS]! > 0) log.push(time, units, held);
      else {
        time = log[newest] = Math.max(time, log[newest]!);
        log[newest + UNITS]! += units;
        log[newest + HELD]! += held;
      }
    }
    this.used += units;
    this.pending += held;
    return time;
  }

  amend({ held }: Quota, time: number, change: number): boolean {
    const { log } = this;
    if (log === undefined) {
      if (time !== this.oldest) return false;
    } else {
      let index = log.length - ENTRY;
      while (index >= 0 && log[index]! > time) index -= ENTRY;
      if (log[index] !== time || log[index + UNITS] === 0) return false;
      log[index + HELD]! -= held;
      if ((log[index + UNITS]! += change) === 0 && index < log.length - ENTRY) {
        log.splice(index, ENTRY);
      }
      this.oldest = log[0]!;
    }
    this.used += change;
    this.pending -= held;
    return true;
  }

  protected drainedAt(windowMs: number): number {
    return (this.log?.[this.log.length - ENTRY] ?? this.oldest) + windowMs;
  }

  private empty(): void {
    this.used = this.pending = 0;
    this.log = undefined;
  }
}
