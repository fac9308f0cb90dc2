import { LRUCache } from 'lru-cache';
import { type Claim, repeatsCounter, sameClaims } from '../model/claim.js';
import {
  admits,
  andThen,
  type Change,
  type Clock,
  type CounterState,
  type MaybePromise,
  type Store,
} from '../model/store.js';
import { EvictionPriority, KeyTable, type TableEntry } from './key-table.js';
import { LEAST_PREFETCHED_MAX, MAX_FETCH_LIFE_MS } from './prefetch/policy.js';
import { StoreWrapper } from './store-wrapper.js';

/** A refusal lives under a second, so that a change made on another instance is seen within one. */
const LIFE_MS = 900;
const MAX_KEYS = 100_000;
/** This many keys are never changed within one round trip. */
const MAX_CHANGED_KEYS = 5000;

export interface RefusalCacheOptions {
  readonly clock: Clock;
  readonly clockIsInjected: boolean;
}

/** A refused decision. The table holds it under each of its counters. */
class Entry implements TableEntry {
  constructor(
    readonly claims: readonly Claim[],
    readonly states: readonly CounterState[],
    readonly answeredAt: number,
    readonly expiresAt: number,
    /** The end by `performance.now`, which matters while an injected clock stands still. */
    readonly realExpiry: number,
  ) {}

  priorityAt(now: number): number {
    const live = now >= this.answeredAt && now < this.expiresAt;
    return live ? EvictionPriority.refused : EvictionPriority.expired;
  }
}

/** The time for which a state stays true if nobody spends; 0 if it may change at any moment. */
function lifeOf({ quota }: Claim, state: CounterState): number {
  const mayBeGivenBack = quota.budget.leased || quota.rule.traits.provisional;
  if (state.fallback || (mayBeGivenBack && state.blockedMs === 0)) return 0;
  return Math.min(
    // Units that another process has prefetched must be seen to come back within the same second.
    quota.max >= LEAST_PREFETCHED_MAX ? LIFE_MS - MAX_FETCH_LIFE_MS : LIFE_MS,
    state.resetMs || Infinity,
    state.waitMs || Infinity,
    state.blockedMs || Infinity,
  );
}

function aged(state: CounterState, elapsedMs: number): CounterState {
  return {
    remaining: state.remaining,
    resetMs: state.resetMs && state.resetMs - elapsedMs,
    waitMs: state.waitMs && state.waitMs - elapsedMs,
    blockedMs: state.blockedMs && state.blockedMs - elapsedMs,
    chargeId: state.chargeId,
    generation: state.generation,
    storeTime: state.storeTime + elapsedMs,
    held: state.held,
    fallback: undefined,
  };
}

/** Repeats a refusal of a moment ago without asking the store, so that a flood costs it nothing. */
export class RefusalCache extends StoreWrapper {
  private readonly entries: KeyTable<Entry>;
  /** Changes are numbered, so that a refusal that was asked before one is not kept after it. */
  private changes = 0;
  private readonly lastChangeOfKey = new LRUCache<string, number>({ max: MAX_CHANGED_KEYS });

  constructor(
    inner: Store,
    private readonly options: RefusalCacheOptions,
  ) {
    super(inner);
    this.entries = new KeyTable(MAX_KEYS, EvictionPriority.refused, options.clock);
  }

  decide(claims: readonly Claim[]): MaybePromise<readonly CounterState[]> {
    const now = this.options.clock();
    const entry = this.find(claims, now);
    if (entry) return entry.states.map((state) => aged(state, now - entry.answeredAt));
    this.invalidate(claims);
    const { changes } = this;
    return andThen(this.inner.decide(claims), (states) => {
      this.invalidate(claims);
      if (!admits(claims, states) && !this.changedSince(changes, claims))
        this.remember(claims, states, now);
      return states;
    });
  }

  override apply(claim: Claim, change: Change): MaybePromise<CounterState | undefined> {
    this.invalidate([claim]);
    if (change.verb !== 'peek') this.lastChangeOfKey.set(claim.key, ++this.changes);
    return this.inner.apply(claim, change);
  }

  override async close(): Promise<void> {
    await this.inner.close();
    this.entries.clear();
  }

  private find(claims: readonly Claim[], now: number): Entry | undefined {
    if (this.entries.size === 0) return undefined;
    const entry = this.entryOf(claims[0]!);
    if (!entry || entry.priorityAt(now) === EvictionPriority.expired) return undefined;
    if (this.options.clockIsInjected && performance.now() >= entry.realExpiry) return undefined;
    // A counter that no longer leads to this entry may have changed.
    for (let i = 1; i < claims.length; i++)
      if (this.entryOf(claims[i]!) !== entry) return undefined;
    return sameClaims(entry.claims, claims) ? entry : undefined;
  }

  private remember(
    claims: readonly Claim[],
    states: readonly CounterState[],
    askedAt: number,
  ): void {
    const life = Math.min(...claims.map((claim, i) => lifeOf(claim, states[i]!)));
    // Of two claims on one counter, the first is read before the second can start a block.
    if (life === 0 || repeatsCounter(claims)) return;
    const now = this.options.clock();
    const entry = new Entry(claims, states, now, askedAt + life, performance.now() + life);
    if (!this.entries.reserve(claims.length, now)) return;
    for (const { quota, key } of claims) this.entries.add(quota.budget, key, entry);
  }

  private changedSince(changes: number, claims: readonly Claim[]): boolean {
    return claims.some(({ key }) => (this.lastChangeOfKey.get(key) ?? 0) > changes);
  }

  private invalidate(claims: readonly Claim[]): void {
    if (this.entries.size === 0) return;
    for (const { quota, key } of claims) this.entries.delete(quota.budget, key);
  }

  private entryOf({ quota, key }: Claim): Entry | undefined {
    return this.entries.get(quota.budget, key);
  }
}
