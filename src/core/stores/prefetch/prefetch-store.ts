import type { Claim } from '../../model/claim.js';
import {
  admits,
  andThen,
  type Change,
  type Clock,
  type CounterState,
  type MaybePromise,
  type Store,
} from '../../model/store.js';
import { EvictionPriority, KeyTable } from '../key-table.js';
import { StoreWrapper } from '../store-wrapper.js';
import { type Fetch, NO_SURPLUS, type Surplus, surplusOf } from './fetch.js';
import { canPrefetch } from './policy.js';
import { type PrefetchContext, PrefetchedCounter } from './prefetched-counter.js';

const MAX_KEYS = 100_000;

export interface PrefetchOptions {
  readonly clock: Clock;
  readonly clockIsInjected: boolean;
  /** This is the default for the rules that do not say. */
  readonly prefetch: boolean;
  readonly maxMemoryKeys: number;
}

/** One claim of a decision, and where its units come from. */
interface Part {
  readonly claim: Claim;
  /** It is undefined for a counter that is not prefetched. */
  readonly counter: PrefetchedCounter | undefined;
  /** The fetch that holds its units; undefined if the store must be asked. */
  readonly fetch: Fetch | undefined;
  readonly surplus: Surplus;
}

/**
 * Takes a busy key's units ahead in one charge, and admits from them without a round trip.
 *
 * The limit stays exact because the units are in the store before they are spent, and are logged no
 * earlier than the last moment at which they can be. Before anything else is asked of a counter its
 * units go back, so that a process never stands in its own way.
 */
export class PrefetchStore extends StoreWrapper {
  private readonly counters: KeyTable<PrefetchedCounter>;
  private readonly context: PrefetchContext;
  private readonly byDefault: boolean;
  private closing = false;

  constructor(inner: Store, { clock, clockIsInjected, prefetch, maxMemoryKeys }: PrefetchOptions) {
    super(inner);
    this.byDefault = prefetch;
    this.context = { store: inner, clock, clockIsInjected };
    this.counters = new KeyTable(Math.min(MAX_KEYS, maxMemoryKeys), EvictionPriority.idle, clock);
  }

  decide(claims: readonly Claim[]): MaybePromise<readonly CounterState[]> {
    if (!claims.some(this.concerns)) return this.inner.decide(claims);
    const now = this.context.clock();
    const parts = claims.map((claim) => this.partOf(claim, now));
    const answer = parts.every(({ fetch }) => fetch)
      ? parts.map(({ claim, counter, fetch }) => counter!.spend(fetch!, claim.quota, now))
      : this.ask(parts, now);
    for (const { claim, counter } of parts) {
      if (!this.closing && canPrefetch(claim.quota, this.byDefault)) counter?.replenish(claim, now);
    }
    return answer;
  }

  override apply(claim: Claim, change: Change): MaybePromise<CounterState | undefined> {
    const { quota, key } = claim;
    const counter = this.counters.get(quota.budget, key);
    if (!counter) return this.inner.apply(claim, change);
    const now = this.context.clock();
    counter.closeAll(now);
    if (change.verb === 'reset') counter.forgetFetches();
    const surplus = surplusOf(counter.fetches);
    return andThen(this.inner.apply(claim, change), (answer) => {
      const state = answer && counter.observe(quota, answer, surplus, now);
      const fitsAfterAll = state && state !== answer && state.remaining >= quota.need;
      return fitsAfterAll ? { ...state, waitMs: 0 } : state;
    });
  }

  override async flush(): Promise<void> {
    const now = this.context.clock();
    let arriving = false;
    for (const [, counter] of this.counters.entries()) {
      arriving ||= counter.fetches.some(({ pending }) => pending);
      counter.closeAll(now);
    }
    // Units that are on their way go back as they arrive, which takes a second round trip.
    if (arriving) await this.inner.flush();
    await this.inner.flush();
  }

  override async close(): Promise<void> {
    this.closing = true;
    await this.flush();
    await this.inner.close();
    this.counters.clear();
  }

  private readonly concerns = ({ quota, key }: Claim): boolean =>
    canPrefetch(quota, this.byDefault) ||
    (this.counters.size > 0 && this.counters.get(quota.budget, key) !== undefined);

  private partOf(claim: Claim, now: number): Part {
    const { quota, key } = claim;
    let counter = this.counters.get(quota.budget, key);
    let fetch: Fetch | undefined;
    if (!canPrefetch(quota, this.byDefault)) {
      counter?.closeGranted();
      counter?.demand.clear(now);
    } else if ((counter ??= this.track(claim, now))) {
      counter.demand.add(quota.cost, now);
      fetch = counter.reserve(quota, now);
      if (!fetch) counter.closeGranted();
    }
    return {
      claim,
      counter,
      fetch,
      surplus: counter && !fetch ? surplusOf(counter.fetches) : NO_SURPLUS,
    };
  }

  private track({ quota, key }: Claim, now: number): PrefetchedCounter | undefined {
    if (!this.counters.reserve(1, now)) return undefined;
    const counter = new PrefetchedCounter(this.context, now);
    this.counters.add(quota.budget, key, counter);
    return counter;
  }

  /** Asks the store for the claims that have no units at hand. The others follow its verdict. */
  private ask(parts: readonly Part[], askedAt: number): MaybePromise<readonly CounterState[]> {
    const asked = parts.filter(({ fetch }) => !fetch).map(({ claim }) => claim);
    return andThen(this.inner.decide(asked), (answers) => {
      const admitted = admits(asked, answers);
      const now = asked.length < parts.length ? this.context.clock() : askedAt;
      let next = 0;
      let obstructed = false;
      const states = parts.map(({ claim: { quota }, counter, fetch, surplus }) => {
        if (fetch)
          return admitted ? counter!.spend(fetch, quota, now) : counter!.putBack(fetch, quota, now);
        const answer = answers[next++]!;
        obstructed ||= answer.waitMs > 0 && !answer.fallback && surplus() > 0;
        return counter ? counter.observe(quota, answer, surplus, askedAt) : answer;
      });
      // A fetch that was on its way may have taken the units that this call lacked.
      return obstructed && !admitted ? this.decide(parts.map(({ claim }) => claim)) : states;
    });
  }
}
