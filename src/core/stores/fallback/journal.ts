import { LRUCache } from 'lru-cache';
import { type Claim, takesSlot, withCost } from '../../model/claim.js';
import { type Losses, Tally } from '../../model/losses.js';
import { NOT_RUN, type RemoteStore } from '../../model/remote-store.js';
import type { Quota } from '../../model/rule.js';
import type { Change, Clock, CounterState, LocalStore } from '../../model/store.js';
import type { Window } from '../../model/window.js';
import { EvictionPriority, KeyTable, type TableEntry } from '../key-table.js';
import type { LastSeen } from './last-seen.js';
import type { Delivery, Outbox } from './outbox.js';
import type { Seed } from './seed.js';

const MAX_SHARED_QUOTAS = 1000;

/** Units of one counter that the fallback admitted, and that go to Redis as one charge. */
export class Debt extends Tally {
  /** The part of `units` whose calls have not ended, so that it starts no block. */
  held = 0;
  /** The delivery is set once the debt is on its way, and gives the receipt by which Redis can amend it. */
  delivery: Delivery | undefined = undefined;

  add({ cost, held }: Quota): void {
    this.count++;
    this.units += cost;
    this.held += held;
  }

  /** Ends one of its charges at `final` units. */
  amend({ cost, held }: Quota, final: number): void {
    if (final === 0) this.count--;
    this.units += final - cost;
    this.held -= held;
  }
}

/** A counter that lives in the local store for the time of an outage. */
class Entry implements TableEntry {
  debt: Debt | undefined = undefined;
  seed: Seed | undefined = undefined;
  /** Redis knows of any block that the local counter has. */
  blockIsStored = true;
  blockedUntil = 0;
  private shared!: Quota;
  private window!: Window;
  private max!: number;

  constructor(public chargedAt: number) {}

  get quota(): Quota {
    const { shared, window, max } = this;
    if (shared.budget.window === window && shared.max === max) return shared;
    return { ...shared, budget: shared.budget.withWindow(window), max, capacity: max };
  }

  /** `shared` is `quota`, or for a calendar one that differs at most in its window and `max`. */
  setQuota(quota: Quota, shared: Quota): void {
    this.shared = shared;
    this.window = quota.budget.window;
    this.max = quota.max;
  }

  priorityAt(now: number): number {
    if (this.blockedUntil > now) return EvictionPriority.blocked;
    const { max, window } = this;
    const capacity = window.isCalendar ? max : this.shared.capacity;
    const units = this.debt?.units ?? 0;
    // A bucket, or a charge past the limit, can take longer than a window to drain.
    const windows = Math.max(1, Math.max(capacity, units) / (max || 1));
    if (now >= this.chargedAt + windows * window.ms) return EvictionPriority.expired;
    if (units >= capacity) return EvictionPriority.exhausted;
    return units > 1 ? EvictionPriority.active : EvictionPriority.idle;
  }
}

export interface JournalParts {
  readonly remote: RemoteStore;
  readonly local: LocalStore;
  readonly lastSeen: LastSeen;
  readonly outbox: Outbox;
  readonly losses: Losses;
  readonly clock: Clock;
  readonly maxKeys: number;
}

/** Knows which counters the local store keeps in Redis's place, and what Redis is owed for them. */
export class Journal {
  private readonly entries: KeyTable<Entry>;
  private readonly sharedQuotas = new LRUCache<string, Quota>({ max: MAX_SHARED_QUOTAS });

  constructor(private readonly parts: JournalParts) {
    this.entries = new KeyTable(
      parts.maxKeys,
      EvictionPriority.blocked,
      parts.clock,
      ({ debt }) => {
        if (debt) parts.losses.add(debt, 'overflow');
      },
    );
  }

  get size(): number {
    return this.entries.size;
  }

  has(claim: Claim): boolean {
    return this.entryOf(claim) !== undefined;
  }

  /** Call before the local store uses a counter. A new one starts from what Redis last said. */
  open(claim: Claim): void {
    const { local, lastSeen, clock } = this.parts;
    const { quota, key } = claim;
    if (this.entryOf(claim)) return;
    const now = clock();
    const entry = new Entry(now);
    entry.setQuota(quota, this.sharedQuotaOf(quota));
    if (this.entries.reserve(1, now)) this.entries.add(quota.budget, key, entry);
    // A counter that has outlived its entry is kept, so that it hands out nothing twice.
    const known = local.apply(claim, { verb: 'peek' })!;
    if (known.remaining < quota.capacity || known.blockedMs > 0) return;
    entry.seed = lastSeen.seed(local, claim);
    entry.blockedUntil = now + local.apply(claim, { verb: 'peek' })!.blockedMs;
  }

  /** Applies the end of a call that Redis charged to the count that the local counter began with. */
  amendSeed(claim: Claim, receipt: CounterState, final: number): void {
    if (this.parts.lastSeen.has(claim)) this.open(claim);
    this.entryOf(claim)?.seed?.amend(this.parts.local, claim, receipt, final);
  }

  /** Notes that the local store has charged a claim, and gives the debt that the charge joins. */
  noteCharge(claim: Claim): Debt | undefined {
    const entry = this.entryOf(claim);
    if (!entry) return undefined;
    entry.setQuota(claim.quota, this.sharedQuotaOf(claim.quota));
    entry.chargedAt = this.parts.clock();
    return (entry.debt ??= new Debt());
  }

  /** Notes that the local store has refused a claim for a block, which it may have just begun. */
  noteBlock(claim: Claim, blockedMs: number): void {
    const entry = this.entryOf(claim);
    if (!entry) return;
    const now = this.parts.clock();
    if (entry.blockedUntil <= now) entry.blockIsStored = false;
    entry.blockedUntil = now + blockedMs;
  }

  /** Sends Redis what it is owed for this counter, unless its server is still down. */
  writeBack({ quota: { budget }, key }: Claim): void {
    const { local, outbox, clock } = this.parts;
    const entry = this.entries.get(budget, key);
    if (!entry || (!entry.debt && entry.blockIsStored)) return;
    const { quota, debt } = entry;
    const claim = { quota, key };
    // Debts stay in one piece while an earlier one of the counter is still not accepted.
    if (outbox.has(claim)) return;
    const state = local.apply(claim, { verb: 'peek' })!;
    const { blockedMs } = state;
    if (debt) {
      const tally = this.stillOwed(entry, debt, state);
      const owed = withCost(claim, tally.units, Math.min(debt.held, tally.units));
      const isDated = budget.kind === 's' || state.generation === 0;
      const ageMs = isDated ? Math.max(0, clock() - entry.chargedAt) : 0;
      debt.delivery =
        tally.units > 0
          ? this.send(owed, { verb: 'charge', ageMs }, tally)
          : Promise.resolve(undefined);
      if (!debt.delivery) return;
      entry.debt = undefined;
    }
    if (blockedMs > 0 && !entry.blockIsStored) {
      entry.blockIsStored = this.send(claim, { verb: 'block', ms: blockedMs }) !== undefined;
    }
  }

  /** Drops the local counter, unless its server is down, or it holds slots or owes Redis something. */
  release(claim: Claim): void {
    const entry = this.entryOf(claim);
    if (!entry || takesSlot(claim) || this.parts.remote.isDown(claim)) return;
    const owesBlock = !entry.blockIsStored && entry.blockedUntil > this.parts.clock();
    if (!entry.debt?.units && !owesBlock) this.discard(claim);
  }

  /** Drops the local counter with all that it owes. */
  discard(claim: Claim): void {
    this.entries.delete(claim.quota.budget, claim.key);
    this.parts.local.apply(claim, { verb: 'reset' });
  }

  *claims(): Generator<Claim> {
    for (const [key, { quota }] of this.entries.entries()) yield { quota, key };
  }

  /** Gives up all that is still owed. */
  close(): void {
    const { local, losses } = this.parts;
    for (const [key, entry] of this.entries.entries()) {
      if (!entry.debt) continue;
      const state = local.apply({ quota: entry.quota, key }, { verb: 'peek' })!;
      losses.add(this.stillOwed(entry, entry.debt, state), 'shutdown');
    }
    this.entries.clear();
  }

  /** What has left the local counter has left the window, unless a full store forgot the counter. */
  private stillOwed(entry: Entry, debt: Debt, local: CounterState): Tally {
    const isForgotten =
      local.generation === 0 && entry.priorityAt(this.parts.clock()) !== EvictionPriority.expired;
    const counted = isForgotten ? Infinity : entry.quota.capacity - local.remaining;
    const units = Math.min(debt.units, counted);
    return new Tally(Math.min(debt.count, units), units);
  }

  /** A key with a calendar of its own has a rule of its own, which would take a kilobyte to keep. */
  private sharedQuotaOf(quota: Quota): Quota {
    const { budget, rule } = quota;
    if (!budget.window.isCalendar) return quota;
    const id = `${budget.id} ${budget.limitName} ${rule.settings.notifyAt.join()}`;
    const shared = this.sharedQuotas.get(id) ?? quota;
    if (shared === quota) this.sharedQuotas.set(id, quota);
    return shared;
  }

  private send(claim: Claim, change: Change, tally?: Tally): Delivery | undefined {
    const answer = this.parts.remote.apply(claim, change);
    return answer === NOT_RUN ? undefined : this.parts.outbox.post(claim, change, answer, tally);
  }

  private entryOf({ quota, key }: Claim): Entry | undefined {
    return this.entries.get(quota.budget, key);
  }
}
