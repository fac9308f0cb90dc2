import { setTimeout } from 'node:timers';
import { LRUCache } from 'lru-cache';
import { Budget } from '../model/budget.js';
import { type Claim, isUnlimited } from '../model/claim.js';
import { type Quota, Rule } from '../model/rule.js';
import { parseSettings, type RawSettings } from '../model/settings.js';
import type { Clock } from '../model/store.js';

/** A key's index holds this many different lists of limits. The oldest goes first. */
export const MAX_LISTS_PER_KEY = 16;
const MAX_NAMES_PER_KEY = 32;
/** With Redis, a key that this process has forgotten only costs one more write. */
const KEYS_REMEMBERED = 50_000;
/** A key with a list of its own takes about as much heap as this many keys that share theirs. */
const WEIGHT_OF_OWN_LIST = 8;
const SHARED_LISTS = 1000;
const SLACK_MS = 10_000;
/** Another instance may have written other limits since, so even a long entry is renewed. */
const RENEW_AT_LEAST_EVERY_MS = 300_000;
const RETRY_MS = 1000;
const SWEEP_MS = 1000;
const KEYS_PER_SWEEP = 50_000;

/** Keeps each key's index where every instance finds it. Both methods reject if it is out of reach. */
export interface LimitIndexStore {
  /** Stores `list` as the newest, in place of one that has the same `id`. */
  write(name: string, key: string, id: string, list: string, forMs: number): Promise<void>;
  /** Gives the key's lists, the newest first. */
  read(name: string, key: string): Promise<string[]>;
}

/** All that is needed to find and read a counter without the call that charged it. */
interface StoredLimit {
  readonly id: string;
  readonly name: string;
  /** JSON has no Infinity, so it is null. */
  readonly max: number | null;
  readonly cost: number;
  readonly weighted: boolean;
  readonly settings: RawSettings;
}

/** The limits of one call. Keys on one plan share this object. */
interface List {
  /** Lists with one id name the same counters. */
  readonly id: string;
  readonly text: string;
  /** Holds the serial number of the rule and the `max` for each limit, to tell a like call quickly. */
  readonly numbers: readonly number[];
}

interface Entry {
  readonly name: string;
  list: List;
  /** Only without a store does the process keep the lists that came before. */
  earlier: readonly List[] | undefined;
  renewAt: number;
  expiresAt: number;
}

function storedLimitOf({ budget, max, cost, rule }: Quota): StoredLimit {
  const { algorithm, shadow, window } = budget;
  const span = budget.leased ? {} : window.toOptions();
  const { burst, notifyAt } = rule.settings;
  const settings = { algorithm, shadow, burst, notifyAt, ...span };
  return {
    id: budget.id,
    name: budget.limitName,
    max,
    cost,
    weighted: rule.traits.weighted,
    settings,
  };
}

function claimsIn(text: string, name: string, key: string, rule: Rule | undefined): Claim[] {
  return (JSON.parse(text) as StoredLimit[]).map((stored) => {
    const whenRedisFails = rule?.settings.whenRedisFails;
    const settings = parseSettings({ ...stored.settings, whenRedisFails });
    const limit = { name: stored.name, storedAs: '', isNamed: true };
    const budget = new Budget(name, settings, { id: stored.id, limit });
    const traits = { max: undefined, weighted: stored.weighted, provisional: false, dynamic: true };
    const cost = rule?.traits.cost === undefined ? 1 : stored.cost;
    return { key, quota: new Rule(budget, settings, traits).quota(stored.max ?? Infinity, cost) };
  });
}

function numbersOf(quotas: readonly Quota[]): number[] {
  return quotas.flatMap(({ rule, max }) => [rule.serial, max]);
}

function isSameList(
  { numbers }: List,
  claims: readonly Claim[],
  from: number,
  to: number,
): boolean {
  if (numbers.length !== 2 * (to - from)) return false;
  for (let i = from, at = 0; i < to; i++, at += 2) {
    const { rule, max } = claims[i]!.quota;
    if (numbers[at] !== rule.serial || numbers[at + 1] !== max) return false;
  }
  return true;
}

/** Tells how long a counter can outlive a charge, or the period that the charge falls in. */
function lifeOf({ budget, max, capacity, blockMs }: Quota): number {
  if (budget.window.isCalendar) return blockMs;
  return Math.ceil(budget.window.ms * (capacity > max ? capacity / max : 1)) + blockMs;
}

/** An entry lasts as long as its counters, and is renewed before a charge could outlast it. */
function scheduleOf(quotas: readonly Quota[], now: number): { expiresAt: number; renewAt: number } {
  const freshUntil = (quota: Quota): number => {
    const { window } = quota.budget;
    return window.isCalendar ? window.periodAt(now).end : now + Math.ceil(lifeOf(quota) / 4);
  };
  const expiresAt = Math.max(...quotas.map((each) => freshUntil(each) + lifeOf(each))) + SLACK_MS;
  const renewals = quotas.map((each) =>
    each.budget.window.isCalendar ? freshUntil(each) : expiresAt - lifeOf(each),
  );
  return { expiresAt, renewAt: Math.min(now + RENEW_AT_LEAST_EVERY_MS, ...renewals) };
}

/**
 * Remembers under which limits each key was charged, for rules whose limits come with each call.
 * That lets any instance peek at or reset a key by the rule's name alone.
 */
export class LimitIndex {
  private readonly entries: LRUCache<string, Entry[]>;
  private readonly lists = new LRUCache<string, List>({ max: SHARED_LISTS });
  private readonly writes = new Set<Promise<void>>();
  private sweepIsDue = false;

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
      if (entry && isSameList(entry.list, claims, from, to) && this.clock() < entry.renewAt)
        continue;
      this.update(name, key, entry, claims.slice(from, to));
    }
  }

  /** Records one counter for `forMs`, so that an instance which does not know its rule finds it. */
  async record(claim: Claim, forMs: number): Promise<void> {
    const { id, text } = this.listOf([claim.quota]);
    await this.store?.write(claim.quota.budget.name, claim.key, id, text, forMs + SLACK_MS);
  }

  /** Gives the key's lists of claims, the newest first. It rejects if the store is out of reach. */
  async read(name: string, key: string, rule: Rule | undefined): Promise<Claim[][]> {
    if (!this.store) return this.readLocal(name, key, rule);
    await this.flush();
    const lists = (await this.store.read(name, key)).map((text) => claimsIn(text, name, key, rule));
    return [...lists, ...this.readLocal(name, key, rule)];
  }

  /** Gives the lists that this process remembers, the newest first. */
  readLocal(name: string, key: string, rule: Rule | undefined): Claim[][] {
    const entry = this.entryOf(name, key);
    const lists = entry ? [entry.list, ...(entry.earlier ?? [])] : [];
    return lists.map(({ text }) => claimsIn(text, name, key, rule));
  }

  /** Resolves when every write so far is stored or has failed. */
  async flush(): Promise<void> {
    await Promise.all(this.writes);
  }

  private entryOf(name: string, key: string): Entry | undefined {
    // A key counts as used when it is renewed, which spares every other call the reordering.
    const entries = this.entries.peek(key);
    if (entries) for (const entry of entries) if (entry.name === name) return entry;
    return undefined;
  }

  private update(name: string, key: string, known: Entry | undefined, claims: Claim[]): void {
    // An unlimited call makes no round trip, unless it ends a limited plan of this key.
    const unlimited = claims.every(isUnlimited);
    if (unlimited && !known) return;
    const quotas = claims.map(({ quota }) => quota);
    const [now, isNewList] = [this.clock(), !this.lists.has(numbersOf(quotas).join())];
    const list = this.listOf(quotas);
    const entry = known ?? this.add(name, key, list, isNewList);
    this.entries.get(key);
    const previous = entry.list;
    entry.list = list;
    if (previous.text === list.text && now < entry.renewAt) return;
    const { expiresAt, renewAt } = scheduleOf(quotas, now);
    entry.renewAt = unlimited ? Infinity : renewAt;
    entry.expiresAt = Math.max(entry.expiresAt, expiresAt);
    if (this.store) {
      const write = this.store
        .write(name, key, list.id, list.text, expiresAt - now)
        .catch(() => void (entry.renewAt = this.clock() + RETRY_MS))
        .finally(() => this.writes.delete(write));
      this.writes.add(write);
    } else if (previous.id !== list.id) {
      const earlier = [previous, ...(entry.earlier ?? [])].filter(({ id }) => id !== list.id);
      entry.earlier = earlier.slice(0, MAX_LISTS_PER_KEY - 1);
    }
  }

  private add(name: string, key: string, list: List, isNewList: boolean): Entry {
    const entry = { name, list, earlier: undefined, renewAt: 0, expiresAt: 0 };
    const entries = [entry, ...(this.entries.get(key) ?? [])].slice(0, MAX_NAMES_PER_KEY);
    this.entries.set(key, entries, { size: this.store && isNewList ? WEIGHT_OF_OWN_LIST : 1 });
    this.sweepSoon();
    return entry;
  }

  /** The timer holds the index weakly, so it ends with the app. */
  private sweepSoon(): void {
    if (this.sweepIsDue) return;
    this.sweepIsDue = true;
    setTimeout(LimitIndex.sweep, SWEEP_MS, new WeakRef(this)).unref();
  }

  /** Frees the least recently used keys, for as long as they have expired. */
  private static readonly sweep = (reference: WeakRef<LimitIndex>): void => {
    const index = reference.deref();
    if (index === undefined) return;
    const now = index.clock();
    for (let freed = 0; freed < KEYS_PER_SWEEP; freed++) {
      const oldest = index.entries.rvalues().next().value;
      if (!oldest?.every(({ expiresAt }) => expiresAt <= now)) break;
      index.entries.pop();
    }
    index.sweepIsDue = false;
    if (index.entries.size > 0) index.sweepSoon();
  };

  private listOf(quotas: readonly Quota[]): List {
    const numbers = numbersOf(quotas);
    let list = this.lists.get(numbers.join());
    if (list === undefined) {
      const id = quotas.map(({ budget }) => budget.id).join(' ');
      list = { id, text: JSON.stringify(quotas.map(storedLimitOf)), numbers };
      this.lists.set(numbers.join(), list);
    }
    return list;
  }
}
