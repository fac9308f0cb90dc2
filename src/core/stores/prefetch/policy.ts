import type { Quota } from '../../model/rule.js';
import type { CounterState } from '../../model/store.js';

/** A smaller limit is never prefetched, since one unit more or less matters there. */
export const LEAST_PREFETCHED_MAX = 1000;
/** Fetched units are spent or given back within this time. */
export const MAX_FETCH_LIFE_MS = 700;
/** Fetched units stay spent if their process dies, which a quota that is billed must not risk. */
const LONGEST_DEFAULT_WINDOW_MS = 3_600_000;
/** A process holds at most this share of `max`. */
const MAX_SHARE = 0.02;
/** A sliding window's grid has this many cells, and a fetch lasts until the end of its cell. */
const GRID_CELLS = 100;
/** Demand is what a key got in the current span of this length and the one before. */
const DEMAND_SPAN_MS = 1500;
const LEAST_RECENT_CALLS = 5;
/** A fetch and its return cost Redis two operations, so it must stand to save about as many. */
const LEAST_CALLS_PER_FETCH = 1.5;

/** Whether units of this quota may be taken ahead. `byDefault` is the module's setting. */
export function canPrefetch(
  { rule, budget, max, cost, need, blockMs }: Quota,
  byDefault: boolean,
): boolean {
  if (max < LEAST_PREFETCHED_MAX || cost === 0 || need !== cost || cost > max * MAX_SHARE)
    return false;
  const isShort = !budget.window.isCalendar && budget.window.ms <= LONGEST_DEFAULT_WINDOW_MS;
  const { prefetch = byDefault && isShort, waitMs, notifyAt } = rule.settings;
  // A bucket refills while fetched tokens wait, so spending them late would pass its burst.
  if (!prefetch || budget.leased || budget.kind === 't') return false;
  // A fetch stays in the first half of a limit, where it must not cross a threshold.
  return blockMs === 0 && waitMs === 0 && (notifyAt[0] ?? 1) > 0.5;
}

/** The units that must stay free after a fetch. */
export function headroomOf({ max }: Quota): number {
  return Math.ceil(max / 2);
}

/**
 * The time from the charge of a fetch to the last moment at which its units may be spent. That is
 * no later than the time at which they are logged, and before any other unit leaves the window.
 */
export function lifeOf({ budget }: Quota, state: CounterState): number {
  const untilLogged = budget.kind === 's' ? state.chargeId - state.storeTime : Infinity;
  return Math.min(MAX_FETCH_LIFE_MS, untilLogged, state.resetMs - 1);
}

/** The recent calls on one key in this process. */
export class Demand {
  private calls = 0;
  private units = 0;
  private earlierCalls = 0;
  private earlierUnits = 0;
  /** The start of the current span. */
  private spanStart: number;
  /** The time since which calls are counted. */
  private since: number;

  constructor(now: number) {
    this.spanStart = this.since = now;
  }

  isOver(now: number): boolean {
    return now < this.spanStart || now >= this.spanStart + 2 * DEMAND_SPAN_MS;
  }

  add(units: number, now: number): void {
    if (this.isOver(now)) this.clear(now);
    else if (now >= this.spanStart + DEMAND_SPAN_MS) {
      this.earlierCalls = this.calls;
      this.earlierUnits = this.units;
      this.calls = this.units = 0;
      this.since = this.spanStart;
      this.spanStart += DEMAND_SPAN_MS;
    }
    this.calls++;
    this.units += units;
  }

  clear(now: number): void {
    this.calls = this.units = this.earlierCalls = this.earlierUnits = 0;
    this.spanStart = this.since = now;
  }

  /** The units to fetch on top of those at hand; 0 if the key is not busy enough. */
  unitsToFetch({ budget, max, cost }: Quota, atHand: number, now: number): number {
    const calls = this.calls + this.earlierCalls;
    if (calls < LEAST_RECENT_CALLS) return 0;
    const cellMs = budget.kind === 's' ? budget.window.ms / GRID_CELLS : Infinity;
    const spansPerFetch = Math.min(MAX_FETCH_LIFE_MS, cellMs) / Math.max(1, now - this.since);
    if (calls * spansPerFetch < LEAST_CALLS_PER_FETCH) return 0;
    // Twice the expected demand covers chance. A sudden burst is trusted only as far as it has come.
    const wanted = 2 * (this.units + this.earlierUnits) * Math.min(1, spansPerFetch) + 2 * cost;
    const units = Math.floor(Math.min(wanted, max * MAX_SHARE - atHand));
    return units - (units % cost);
  }
}
