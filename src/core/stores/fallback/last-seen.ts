import { type Claim, withCost } from '../../model/claim.js';
import type { Quota } from '../../model/rule.js';
import {
  type Clock,
  type CounterState,
  delayOf,
  type LocalStore,
  NO_CHARGE,
} from '../../model/store.js';
import { EvictionPriority, KeyTable, type TableEntry } from '../key-table.js';
import { Seed } from './seed.js';

const MAX_KEYS = 100_000;

/** What Redis last said of one counter. Times are by the limiter's clock, unless noted. */
class Entry implements TableEntry {
  used = 0;
  /** The part of `used` whose calls have not ended, so that it starts no block. */
  held = 0;
  generation = 0;
  /** The time of the answer by Redis's own clock. */
  storeTime = 0;
  /** The latest time at which any of `used` can have been spent. */
  spentAt = 0;
  /** The time at which the first of `used` is free again. */
  resetAt = 0;
  /** The time at which all of `used` is free again. */
  drainedAt = 0;
  blockedUntil = 0;
  priority = EvictionPriority.active;

  priorityAt(now: number): number {
    if (this.blockedUntil > now) return EvictionPriority.blocked;
    return this.drainedAt > now ? this.priority : EvictionPriority.expired;
  }
}

/** Gives the units that a local counter must start with to answer as Redis did. */
function usedOf({ budget, capacity, max, need }: Quota, state: CounterState): number {
  // Slots are freed at any moment, so their count says nothing about a later time.
  if (budget.leased) return 0;
  const used = capacity - state.remaining;
  if (budget.kind !== 't' || used <= capacity || state.waitMs === 0) return used;
  // After a downgrade, the bucket in Redis still refills faster than a local one would.
  return Math.min(used, capacity - need + Math.ceil((state.waitMs * max) / budget.window.ms));
}

/** Remembers the counters that Redis showed blocked or at least half spent, for the next outage. */
export class LastSeen {
  private readonly entries: KeyTable<Entry>;

  constructor(private readonly clock: Clock) {
    this.entries = new KeyTable(MAX_KEYS, EvictionPriority.blocked, clock);
  }

  has({ quota, key }: Claim): boolean {
    return this.entries.get(quota.budget, key) !== undefined;
  }

  observe(claim: Claim, state: CounterState): void {
    const { budget, capacity, max } = claim.quota;
    const used = usedOf(claim.quota, state);
    if ((used === 0 || 2 * used < capacity) && state.blockedMs === 0) {
      if (this.entries.size > 0) this.entries.delete(budget, claim.key);
      return;
    }
    const now = this.clock();
    const entry = this.entryOf(claim, now);
    if (!entry) return;
    const charged = state.chargeId !== NO_CHARGE;
    // Once a unit has left, another process may have spent in its place without raising the count.
    const mayBeNew = charged || used > entry.used || now >= entry.resetAt;
    if (mayBeNew || budget.kind !== 's') entry.spentAt = now;
    entry.held = state.held ?? 0;
    entry.generation = state.generation;
    entry.storeTime = state.storeTime;
    entry.used = used;
    entry.resetAt = now + state.resetMs;
    if (budget.kind === 's') entry.drainedAt = entry.spentAt + budget.window.ms;
    else if (budget.kind === 't') entry.drainedAt = now + (used * budget.window.ms) / (max || 1);
    else entry.drainedAt = entry.resetAt;
    entry.blockedUntil = state.blockedMs && now + state.blockedMs;
    if (delayOf(state) > 0) entry.priority = EvictionPriority.refused;
    else entry.priority = used < capacity ? EvictionPriority.active : EvictionPriority.exhausted;
  }

  /** Gives the claim's empty counter in `local` the count and the block that were last seen. */
  seed(local: LocalStore, { quota, key }: Claim): Seed | undefined {
    const entry = this.entries.get(quota.budget, key);
    if (!entry) return undefined;
    const now = this.clock();
    const { kind, algorithm, window } = quota.budget;
    const seed = new Seed(entry.generation, entry.storeTime);
    const charge = (cost: number, held: number, spentAt: number): void =>
      seed.charge(local, withCost({ quota, key }, cost, held), Math.max(0, now - spentAt));
    if (entry.used > 0 && entry.drainedAt > now) {
      // Of a log, only the time of the oldest unit is known. The others count as the newest.
      const oldest = kind === 's' ? 1 : 0;
      const newer = entry.used - oldest;
      const held = Math.min(entry.held, newer);
      if (oldest) charge(oldest, entry.held - held, entry.resetAt - window.ms);
      charge(newer, held, algorithm === 'fixed-window' ? now : entry.spentAt);
    }
    if (entry.blockedUntil > now) {
      local.apply({ quota, key }, { verb: 'block', ms: entry.blockedUntil - now });
    }
    return seed;
  }

  clear(): void {
    this.entries.clear();
  }

  private entryOf({ quota, key }: Claim, now: number): Entry | undefined {
    let entry = this.entries.get(quota.budget, key);
    if (!entry && this.entries.reserve(1, now)) {
      this.entries.add(quota.budget, key, (entry = new Entry()));
    }
    return entry;
  }
}
