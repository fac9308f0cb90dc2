import { clearInterval, setInterval } from 'node:timers';
import { detached } from '../detached.js';
import type { Budget } from '../model/budget.js';
import type { Clock } from '../model/store.js';
import type { Window } from '../model/window.js';

/** How much it matters to remember a key. A full table forgets the lowest first. */
export const EvictionPriority = {
  expired: 0,
  /** A quota's counter, after the end of its period. */
  ended: 1,
  idle: 2,
  active: 3,
  exhausted: 4,
  refused: 5,
  blocked: 6,
};

export interface TableEntry {
  /** Gives an `EvictionPriority`. `window` is that of any one budget with the entry's id. */
  priorityAt(now: number, window: Window): number;
}

interface BudgetEntries<T> {
  readonly window: Window;
  readonly byKey: Map<string, T>;
}

const SWEEP_INTERVAL_MS = 1000;
const ENTRIES_PER_SWEEP = 50_000;
/** Eviction scans the table, so it frees this share of it at once. */
const EVICTED_SHARE = 1 / 16;
/** V8 never stores a shorter string as a view into a longer one. */
const SHORTEST_SLICE = 13;

/** Holds a bounded number of entries by budget and key, with one timer for all that expire. */
export class KeyTable<T extends TableEntry> {
  size = 0;
  private readonly budgets = new Map<string, BudgetEntries<T>>();
  private sweeper: Iterator<void> | undefined;
  private timer: NodeJS.Timeout | undefined;
  private lastFailedEviction = -Infinity;

  /**
   * Entries above `highestEvictable` are kept even if that leaves no room for new ones. `onEvicted`
   * is given each entry that is forgotten before it has expired.
   */
  constructor(
    readonly maxSize: number,
    private readonly highestEvictable: number,
    private readonly clock: Clock,
    private readonly onEvicted?: (entry: T) => void,
  ) {}

  get(budget: Budget, key: string): T | undefined {
    return this.budgets.get(budget.id)?.byKey.get(key);
  }

  /** Makes room for `count` more entries. It may evict, so call it before holding on to any. */
  reserve(count: number, now: number): boolean {
    if (this.size + count <= this.maxSize) return true;
    // Without this pause, a table of blocked keys would be scanned for every new key.
    if (Math.abs(now - this.lastFailedEviction) < SWEEP_INTERVAL_MS) return false;
    const target = this.maxSize - count - Math.floor(this.maxSize * EVICTED_SHARE);
    this.evict(EvictionPriority.expired, 0, now);
    for (let priority = EvictionPriority.ended; priority <= this.highestEvictable; priority++) {
      this.evict(priority, target, now);
    }
    if (this.size > target) this.lastFailedEviction = now;
    return this.size + count <= this.maxSize;
  }

  /** The key must be new, and room must have been reserved. */
  add(budget: Budget, key: string, entry: T): void {
    let entries = this.budgets.get(budget.id);
    if (!entries) {
      entries = { window: budget.window, byKey: new Map() };
      this.budgets.set(budget.id, entries);
    }
    // The copy keeps a key that was cut from a request from holding all of that request's text.
    entries.byKey.set(key.length < SHORTEST_SLICE ? key : Buffer.from(key).toString(), entry);
    this.size++;
    this.timer ??= detached(() => setInterval(() => this.sweep(), SWEEP_INTERVAL_MS).unref());
  }

  delete(budget: Budget, key: string): void {
    if (this.budgets.get(budget.id)?.byKey.delete(key)) this.size--;
  }

  /** Gives each key with its entry. The table may change meanwhile. */
  *entries(): Generator<[key: string, entry: T]> {
    for (const { byKey } of this.budgets.values()) yield* byKey;
  }

  clear(): void {
    clearInterval(this.timer);
    this.budgets.clear();
    this.size = 0;
    this.timer = this.sweeper = undefined;
  }

  private evict(priority: number, targetSize: number, now: number): void {
    for (const [id, { byKey, window }] of this.budgets) {
      for (const [key, entry] of byKey) {
        if (this.size <= targetSize) return;
        if (entry.priorityAt(now, window) > priority) continue;
        byKey.delete(key);
        this.size--;
        if (priority > EvictionPriority.expired) this.onEvicted?.(entry);
      }
      if (byKey.size === 0) this.budgets.delete(id);
    }
  }

  private sweep(): void {
    this.sweeper ??= this.dropExpired();
    if (this.sweeper.next().done) this.sweeper = undefined;
    if (this.size === 0) this.clear();
  }

  /** Pauses between slices, so that a large table never stalls the event loop. */
  private *dropExpired(): Generator<void> {
    let [now, seen] = [this.clock(), 0];
    for (const [id, entries] of this.budgets) {
      for (const [key, entry] of entries.byKey) {
        if (entry.priorityAt(now, entries.window) === EvictionPriority.expired) {
          entries.byKey.delete(key);
          this.size--;
        }
        if (++seen % ENTRIES_PER_SWEEP === 0) {
          yield;
          now = this.clock();
        }
      }
      if (entries.byKey.size === 0 && this.budgets.get(id) === entries) this.budgets.delete(id);
    }
  }
}
