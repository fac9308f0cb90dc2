import type { Quota } from '../core/model/rule.js';
import { Counter } from './counter.js';

/** The twin needs this bound to keep its set compact. */
const MAX_ENTRIES = 127;
/** While a log has at most this many entries, a charge is logged at its own millisecond. */
const EXACT_ENTRIES = 100;
/**
 * In a longer log, a charge goes to the end of its cell, on a grid with this many cells to a window.
 * A window touches at most one cell more, so merging each cell's entries makes room in a full log.
 */
const CELLS = 100;

/** An entry is three numbers in a row of the log: its time, its units, and its held units. */
const UNITS = 1;
const HELD = 2;
const ENTRY = 3;

/** The end of the grid cell that holds `time`. */
function cellEnd({ budget }: Quota, time: number): number {
  const cellMs = Math.ceil(budget.window.ms / CELLS);
  return Math.ceil(time / cellMs) * cellMs;
}

/** Merges the entries of each grid cell into the latest of them. */
function compact(quota: Quota, log: readonly number[]): number[] {
  const merged = log.slice(0, ENTRY);
  for (let index = ENTRY; index < log.length; index += ENTRY) {
    const time = log[index]!;
    if (time > cellEnd(quota, merged[merged.length - ENTRY]!)) merged.push(time, 0, 0);
    addToNewest(merged, time, log[index + UNITS]!, log[index + HELD]!);
  }
  return merged;
}

function addToNewest(log: number[], time: number, units: number, held: number): void {
  const newest = log.length - ENTRY;
  log[newest] = time;
  log[newest + UNITS]! += units;
  log[newest + HELD]! += held;
}

/** A log of charges, oldest first. It is the twin of lua/algorithms/sliding-window.lua. */
export class SlidingWindow extends Counter {
  /** The time of the oldest entry. */
  private oldest = 0;
  /** Most keys have one entry and so need no array: that entry is `oldest`, `used` and `pending`. */
  private log: number[] | undefined = undefined;

  advance({ budget }: Quota, now: number): void {
    const cutoff = now - budget.window.ms;
    if (this.used === 0 || this.oldest > cutoff) return;
    const { log } = this;
    if (log === undefined || this.newest <= cutoff) {
      this.used = this.pending = 0;
      this.log = undefined;
      return;
    }
    while (log[0]! <= cutoff) {
      log.shift();
      this.used -= log.shift()!;
      this.pending -= log.shift()!;
    }
    this.oldest = log[0]!;
  }

  stillCounts({ budget }: Quota, now: number, time: number): boolean {
    return time + budget.window.ms > now;
  }

  charge(quota: Quota, time: number, units: number, held: number): number {
    const loggedAt = this.logTime(quota, time);
    if (this.used === 0) {
      this.oldest = loggedAt;
      this.log = undefined;
    } else if (this.log !== undefined) {
      // A newest entry that was refunded in full is used again instead of kept.
      if (loggedAt > this.newest && this.log[this.log.length - ENTRY + UNITS]! > 0) {
        if (this.entries >= MAX_ENTRIES) this.log = compact(quota, this.log);
        this.log.push(loggedAt, units, held);
        this.oldest = this.log[0]!;
      } else addToNewest(this.log, loggedAt, units, held);
    } else if (loggedAt > this.oldest) {
      this.log = [this.oldest, this.used, this.pending, loggedAt, units, held];
    }
    this.used += units;
    this.pending += held;
    return loggedAt;
  }

  /** A charge is in the first entry from its own time on, since `compact` may have moved it. */
  amend(quota: Quota, now: number, chargeId: number, difference: number): boolean {
    if (!this.stillCounts(quota, now, chargeId)) return false;
    const log = this.log ?? [this.oldest, this.used, this.pending];
    const newest = log.length - ENTRY;
    let index = newest;
    while (index > 0 && log[index - ENTRY]! >= chargeId) index -= ENTRY;
    const time = log[index]!;
    const units = log[index + UNITS]!;
    const isInCell = time >= chargeId && time <= cellEnd(quota, chargeId);
    if (!isInCell || units === 0 || units + difference < 0) return false;
    log[index + UNITS]! += difference;
    log[index + HELD]! -= quota.held;
    if (units + difference === 0 && index < newest) log.splice(index, ENTRY);
    this.oldest = log[0]!;
    this.used += difference;
    this.pending -= quota.held;
    return true;
  }

  timeUntilFree({ budget }: Quota, now: number, units: number): number {
    if (this.used === 0) return 0;
    const { log } = this;
    if (log === undefined || units === 1) return this.oldest + budget.window.ms - now;
    let index = 0;
    for (let freed = log[UNITS]!; freed < units; freed += log[index + UNITS]!) index += ENTRY;
    return log[index]! + budget.window.ms - now;
  }

  protected drainedAt(windowMs: number): number {
    return this.newest + windowMs;
  }

  /** The time of the newest entry. */
  private get newest(): number {
    return this.log === undefined ? this.oldest : this.log[this.log.length - ENTRY]!;
  }

  private get entries(): number {
    return this.log === undefined ? 1 : this.log.length / ENTRY;
  }

  /** The time at which a charge is logged. It is never before `time`, nor before the newest entry. */
  private logTime(quota: Quota, time: number): number {
    const earliest = quota.onGrid ? cellEnd(quota, time) : time;
    if (this.used === 0) return earliest;
    if (earliest <= this.newest) return this.newest;
    return this.entries <= EXACT_ENTRIES ? earliest : cellEnd(quota, time);
  }
}
