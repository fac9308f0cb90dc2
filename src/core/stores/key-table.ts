import { clearInterval, setInterval } from 'node:timers';
import type { Budget } from '../model/budget.js';
import type { Clock } from '../model/store.js';

/** How much it matters to remember a key. A full table forgets the lowest first. */
export const EvictionPriority = {
  expired: 0,
  idle: 1,
  active: 2,
  exhausted: 3,
  refused: 4,
  blocked: 5,
};

export interface TableEntry {
  priorityAt(now: number, windowMs: number): number;
}

interface Shelf<T> {
  readonly budget: Budget;
  readonly entries: Map<string, T>;
}

const SWEEP_INTERVAL_MS = 1000;
const ENTRIES_PER_SWEEP = 50_000;
/** Eviction scans the table, so it frees this share at once. */
const EVICTED_SHARE = 1 / 16;
/** Shorter strings are never a view into a longer one. */
const SHORTEST_SLICE = 13;

/** Entries by budget and key, bounded in number, with one timer for all that expire. */
export class KeyTable<T extends TableEntry> {
  size = 0;
  private readonly shelves = new Map<string, Shelf<T>>();
  /** The one used last. If it has been dropped since, it is empty. */
  private shelf: Shelf<T> | undefined = undefined;
  private sweeper: Iterator<void> | undefined;
  private timer: NodeJS.Timeout | undefined;
  private stuckUntil = 0;

  /** Entries above `highestEvictable` are kept even if that leaves no room for new ones. */
  constructor(
    readonly maxSize: number,
    private readonly highestEvictable: number,
    private readonly clock: Clock,
  ) {}

  get(budget: Budget, key: string): T | undefined {
    if (this.shelf?.budget !== budget) this.shelf = this.shelves.get(budget.id);
    return this.shelf?.entries.get(key);
  }

  /** Makes room for `count` more entries. It may evict, so call it before holding on to any. */
  reserve(count: number, now: number): boolean {
    if (this.size + count <= this.maxSize) return true;
    if (now < this.stuckUntil) return false;
    const target = this.maxSize - count - Math.floor(this.maxSize * EVICTED_SHARE);
    this.evict(EvictionPriority.expired, 0, now);
    for (let standing = EvictionPriority.idle; standing <= this.highestEvictable; standing++) {
      this.evict(standing, target, now);
    }
    // Without this pause, a table of blocked keys would be scanned for every new key.
    if (this.size > target) this.stuckUntil = now + SWEEP_INTERVAL_MS;
    return this.size + count <= this.maxSize;
  }

  /** The key must be new, and room must have been reserved. */
  add(budget: Budget, key: string, entry: T): void {
    let shelf = this.shelves.get(budget.id);
    if (!shelf) this.shelves.set(budget.id, (shelf = { budget, entries: new Map() }));
    this.shelf = shelf;
    // The copy keeps a key that was cut from a request from holding all of that request's text.
    shelf.entries.set(key.length < SHORTEST_SLICE ? key : Buffer.from(key).toString(), entry);
    this.size++;
    this.timer ??= setInterval(() => this.sweep(), SWEEP_INTERVAL_MS).unref();
  }

  delete(budget: Budget, key: string): void {
    if (this.shelves.get(budget.id)?.entries.delete(key)) this.size--;
  }

  clear(): void {
    clearInterval(this.timer);
    this.shelves.clear();
    this.size = 0;
    this.timer = this.sweeper = this.shelf = undefined;
  }

  private evict(standing: number, targetSize: number, now: number): void {
    for (const [id, { entries, budget }] of this.shelves) {
      for (const [key, entry] of entries) {
        if (this.size <= targetSize) return;
        if (entry.priorityAt(now, budget.window.ms) > standing) continue;
        entries.delete(key);
        this.size--;
      }
      if (entries.size === 0) this.shelves.delete(id);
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
    for (const [id, shelf] of this.shelves) {
      for (const [key, entry] of shelf.entries) {
        if (entry.priorityAt(now, shelf.budget.window.ms) === EvictionPriority.expired) {
          shelf.entries.delete(key);
          this.size--;
        }
        if (++seen % ENTRIES_PER_SWEEP === 0) {
          yield;
          now = this.clock();
        }
      }
      if (shelf.entries.size === 0 && this.shelves.get(id) === shelf) this.shelves.delete(id);
    }
  }
}
