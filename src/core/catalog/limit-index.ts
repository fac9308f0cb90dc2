import { clearTimeout, setTimeout } from 'node:timers';
import { LRUCache } from 'lru-cache';
import { type Claim, isUnlimited } from '../model/claim.js';
import type { Quota, Rule } from '../model/rule.js';
import type { Clock } from '../model/store.js';
import { keptAfterEndMs } from '../model/window.js';
import { claimsIn, LimitList } from './limit-list.js';

/** A key's index holds this many different lists of limits. The oldest goes first. */
export const MAX_LISTS_PER_KEY = 16;
const MAX_NAMES_PER_KEY = 32;
/** With Redis, a key that this process has forgotten only costs one more write. */
const KEYS_REMEMBERED = 50_000;
/** An entry outlives its counters by this long, for work that is charged when it has ended. */
const SLACK_MS = 3_600_000;
/** The entry for a block by hand outlives that block by this long. */
const RECORD_SLACK_MS = 10_000;
/** Another instance may have written other limits since, so even a long entry is renewed. */
const RENEW_EVERY_MS = 300_000;
const SWEEP_MS = 1000;
const KEYS_PER_SWEEP = 50_000;
/** Further entries wait as unwritten, which takes far less memory than a write. */
const MAX_WRITES = 2000;

/** Keeps each key's index where every instance finds it. Both methods reject if it is out of reach. */
export interface LimitIndexStore {
  /** Stores `list` as the newest, in place of one that has the same `id`. */
  write(name: string, key: string, id: string, list: string, forMs: number): Promise<void>;
  /** Gives the key's lists, the newest first. */
  read(name: string, key: string): Promise<string[]>;
}

interface Entry {
  readonly name: string;
  list: LimitList;
  /** Only without a store does the process keep the lists that came before. */
  earlier: readonly LimitList[] | undefined;
  renewAt: number;
  expiresAt: number;
}

/** Tells how long a counter can outlive a charge, or the period that the charge falls in. */
function lifeOf({ budget: { window }, max, capacity, blockMs }: Quota): number {
  if (window.isCalendar) return (window.given ? keptAfterEndMs(window.ms) : window.ms) + blockMs;
  return Math.ceil(window.ms * (capacity > max ? capacity / max : 1)) + blockMs;
}

/** Gives the time until which an entry must last, if it is not renewed before `renewAt`. */
function expiryOf(quotas: readonly Quota[], renewAt: number): number {
  const ends = quotas.map((quota) => {
    const { window } = quota.budget;
    return (window.isCalendar ? window.periodAt(renewAt).end : renewAt) + lifeOf(quota);
  });
  return Math.max(...ends) + SLACK_MS;
}

/**
 * Remembers under which limits each key was charged, for rules whose limits come with each call.
 * That lets any instance peek at or reset a key by the rule's name alone.
 */
export class LimitIndex {
  private readonly entries: LRUCache<string, Entry[]>;
  /** The entries that the store does not have yet, each with its key. */
  private readonly unwritten = new LRUCache<Entry, string>({ maxSize: KEYS_REMEMBERED });
  private rewriting: Promise<void> | undefined;
  private readonly writes = new Set<Promise<void>>();
  private sweepTimer: NodeJS.Timeout | undefined;

  /** Without a `store`, the entries in this process are the index. */
  constructor(
    private readonly store: LimitIndexStore | undefined,
    private readonly clock: Clock,
    maxMemoryKeys: number,
  ) {
    const maxSize = store ? Math.min(KEYS_REMEMBERED, maxMemoryKeys) : maxMemoryKeys;
    this.entries = new LRUCache({ maxSize });
  }

  /** Takes note of a decision's claims. It writes in the background, and only what is new or due. */
  note(claims: readonly Claim[]): void {
    for (let from = 0, to = 1; from < claims.length; from = to++) {
      const { quota, key } = claims[from]!;
      if (!quota.rule.traits.dynamic) continue;
      const { name } = quota.budget;
      while (to < claims.length && claims[to]!.quota.budget.name === name) {
        if (claims[to]!.key !== key) break;
        to++;
      }
      const entry = this.entryOf(name, key);
      if (entry?.list.isOf(claims, from, to) && this.clock() < entry.renewAt) continue;
      this.update(name, key, entry, claims.slice(from, to));
    }
  }

  /** Records one counter for `forMs`, so that an instance which does not know its rule finds it. */
  async record(claim: Claim, forMs: number): Promise<void> {
    const { quota, key } = claim;
    const list = LimitList.of([quota]);
    await this.store?.write(
      quota.budget.name,
      key,
      list.id,
      list.serialize(),
      forMs + RECORD_SLACK_MS,
    );
  }

  /** Gives the key's lists of claims, the newest first. It rejects if the store is out of reach. */
  async read(name: string, key: string, rule: Rule | undefined): Promise<Claim[][]> {
    if (!this.store) return this.readLocal(name, key, rule);
    await Promise.all(this.writes);
    const lists = (await this.store.read(name, key)).map((text) => claimsIn(text, name, key, rule));
    const local = this.readLocal(name, key, rule);
    const entry = this.entryOf(name, key);
    return entry && this.unwritten.has(entry) ? [...local, ...lists] : [...lists, ...local];
  }

  /** Gives the lists that this process remembers, the newest first. */
  readLocal(name: string, key: string, rule: Rule | undefined): Claim[][] {
    const entry = this.entryOf(name, key);
    const lists = entry ? [entry.list, ...(entry.earlier ?? [])] : [];
    return lists.map((list) => claimsIn(list.serialize(), name, key, rule));
  }

  /** Resolves when the store has every entry, or has failed to take one. */
  async flush(): Promise<void> {
    await Promise.all(this.writes);
    await this.rewrite();
  }

  async close(): Promise<void> {
    await this.flush();
    clearTimeout(this.sweepTimer);
    this.entries.clear();
    this.unwritten.clear();
  }

  /** Writes the entries that an outage or a burst has kept from the store, until one fails. */
  private rewrite(): Promise<void> {
    const writeAll = async (): Promise<void> => {
      // One write shows whether the store is back.
      for (let count = 1; this.unwritten.size > 0; count = MAX_WRITES / 2) {
        const due = this.unwritten.rentries().take(count).toArray() as [Entry, string][];
        await Promise.all(due.map(([entry, key]) => this.write(entry, key)));
        if (due.some(([entry]) => this.unwritten.has(entry))) return;
      }
    };
    return (this.rewriting ??= writeAll().finally(() => (this.rewriting = undefined)));
  }

  private entryOf(name: string, key: string): Entry | undefined {
    // A key counts as used when it is renewed, which spares every other call the reordering.
    const entries = this.entries.peek(key);
    if (entries) for (const entry of entries) if (entry.name === name) return entry;
    return undefined;
  }

  private update(name: string, key: string, known: Entry | undefined, claims: Claim[]): void {
    const quotas = claims.map(({ quota }) => quota);
    const [now, list] = [this.clock(), LimitList.of(quotas)];
    const entry = known ?? this.add(name, key, list);
    this.entries.get(key);
    const previous = entry.list;
    const isSame = previous.equals(list);
    entry.list = list;
    if (isSame && now < entry.renewAt) return;
    entry.renewAt = now + RENEW_EVERY_MS;
    entry.expiresAt = Math.max(entry.expiresAt, expiryOf(quotas, entry.renewAt));
    if (this.store) {
      // An unlimited call makes no round trip, unless it ends a limited plan of this key.
      if (isSame && claims.every(isUnlimited)) return;
      if (this.writes.size < MAX_WRITES) void this.write(entry, key);
      else this.unwritten.set(entry, key, { size: 1 });
    } else if (previous.id !== list.id) {
      const earlier = [previous, ...(entry.earlier ?? [])].filter(({ id }) => id !== list.id);
      entry.earlier = earlier.slice(0, MAX_LISTS_PER_KEY - 1);
    }
  }

  private write(entry: Entry, key: string): Promise<void> {
    const { name, list, expiresAt } = entry;
    const forMs = Math.max(1, expiresAt - this.clock());
    const write = this.store!.write(name, key, list.id, list.serialize(), forMs)
      .then(
        () => void this.unwritten.delete(entry),
        () => {
          if (expiresAt > this.clock()) this.unwritten.set(entry, key, { size: 1 });
          else this.unwritten.delete(entry);
        },
      )
      .finally(() => this.writes.delete(write));
    this.writes.add(write);
    return write;
  }

  private add(name: string, key: string, list: LimitList): Entry {
    const entry = { name, list, earlier: undefined, renewAt: 0, expiresAt: 0 };
    const entries = [entry, ...(this.entries.get(key) ?? [])].slice(0, MAX_NAMES_PER_KEY);
    this.entries.set(key, entries, { size: 1 });
    this.sweepSoon();
    return entry;
  }

  /** The timer holds the index weakly, so it also ends with an app that is never closed. */
  private sweepSoon(): void {
    this.sweepTimer ??= setTimeout(LimitIndex.sweep, SWEEP_MS, new WeakRef(this)).unref();
  }

  /** Frees the least recently used keys, for as long as they have expired, and repeats failed writes. */
  private static readonly sweep = (reference: WeakRef<LimitIndex>): void => {
    const index = reference.deref();
    if (index === undefined) return;
    const now = index.clock();
    for (let freed = 0; freed < KEYS_PER_SWEEP; freed++) {
      const oldest = index.entries.rvalues().next().value;
      if (!oldest?.every(({ expiresAt }) => expiresAt <= now)) break;
      index.entries.pop();
    }
    void index.rewrite();
    index.sweepTimer = undefined;
    if (index.entries.size > 0) index.sweepSoon();
  };
}
