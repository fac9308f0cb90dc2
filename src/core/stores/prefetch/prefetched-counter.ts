import { clearTimeout, setTimeout } from 'node:timers';
import { detached } from '../../detached.js';
import { type Claim, withCost } from '../../model/claim.js';
import type { Quota } from '../../model/rule.js';
import { type Clock, type CounterState, NO_CHARGE, type Store } from '../../model/store.js';
import { EvictionPriority, type TableEntry } from '../key-table.js';
import { Fetch, type Surplus, surplusOf } from './fetch.js';
import { Demand, headroomOf, lifeOf, MAX_FETCH_LIFE_MS } from './policy.js';

/** A fetch that lasts its full life is replaced this long before its end. */
const RENEW_AHEAD_MS = 100;

export interface PrefetchContext {
  readonly store: Store;
  readonly clock: Clock;
  readonly clockIsInjected: boolean;
}

/** One counter as this process sees it: its demand, and the units that it has taken ahead. */
export class PrefetchedCounter implements TableEntry {
  readonly demand: Demand;
  /** The fetches that may hold units in the store, oldest first. The list is replaced, never changed. */
  fetches: readonly Fetch[] = [];
  /** The units in use as of the store's last answer and the calls since, without unspent fetches. */
  private used = Infinity;
  private resetAt = 0;

  constructor(
    private readonly context: PrefetchContext,
    now: number,
  ) {
    this.demand = new Demand(now);
  }

  priorityAt(now: number): number {
    if (this.fetches.length > 0) return EvictionPriority.blocked;
    return this.demand.isOver(now) ? EvictionPriority.expired : EvictionPriority.idle;
  }

  /** Sets a call's units aside, if they are at hand. Follow it with `spend` or `putBack`. */
  reserve(quota: Quota, now: number): Fetch | undefined {
    for (const fetch of this.fetches) {
      if (fetch.pending || fetch.closed) continue;
      if (!this.isLive(fetch, now)) this.close(fetch);
      else if (fetch.free >= quota.cost && this.serves(fetch, quota)) {
        fetch.free -= quota.cost;
        return fetch;
      }
    }
    return undefined;
  }

  spend(fetch: Fetch, quota: Quota, now: number): CounterState {
    fetch.unspent -= quota.cost;
    this.used += quota.cost;
    if (fetch.closed) this.dropSettled();
    return this.stateOf(fetch, quota, fetch.receipt!.chargeId, now);
  }

  /** Undoes `reserve` for a call that another rule has refused. */
  putBack(fetch: Fetch, quota: Quota, now: number): CounterState {
    fetch.free += quota.cost;
    if (fetch.closed) this.close(fetch);
    return this.stateOf(fetch, quota, NO_CHARGE, now);
  }

  /** Takes note of the store's answer, and gives it as it would have been without prefetch. */
  observe(quota: Quota, state: CounterState, surplus: Surplus, askedAt: number): CounterState {
    const remaining = state.remaining + (state.fallback ? 0 : surplus());
    this.used = state.fallback || state.blockedMs > 0 ? Infinity : quota.capacity - remaining;
    this.resetAt = askedAt + state.resetMs;
    if (remaining === state.remaining) return state;
    return { ...state, remaining, resetMs: this.isEmptyLog(quota) ? 0 : state.resetMs };
  }

  /** Asks for more units if the key is busy and those at hand are running out. */
  replenish(claim: Claim, now: number): void {
    const { quota, key } = claim;
    const latest = this.fetches.at(-1);
    if (latest && !this.isRunningOut(latest, now)) return;
    const atHand = this.fetches.reduce((sum, { free }) => sum + free, 0);
    const cost = this.demand.unitsToFetch(quota, atHand, now);
    const need = cost + headroomOf(quota);
    if (cost === 0 || this.used + atHand + need > quota.capacity) return;
    // An injected clock can stand still, so there even a charge that is logged now can be spent.
    const onGrid = !this.context.clockIsInjected;
    void this.fetch(new Fetch({ key, quota: { ...quota, cost, need, held: 0, onGrid } }, now));
  }

  /** Gives back the units that have arrived. Those on their way stay open. */
  closeGranted(): void {
    for (const fetch of this.fetches) if (fetch.receipt) this.close(fetch);
  }

  /** Gives back all units, and fetches no more until the key has been busy again. */
  closeAll(now: number): void {
    for (const fetch of this.fetches) this.close(fetch);
    this.demand.clear(now);
  }

  /** After a reset, the units that are on their way no longer count in the store. */
  forgetFetches(): void {
    this.fetches = [];
  }

  private async fetch(fetch: Fetch): Promise<void> {
    const { quota } = fetch.claim;
    const surplus = surplusOf((this.fetches = [...this.fetches, fetch]));
    const [state] = (await this.context.store.decide([fetch.claim])) as [CounterState];
    fetch.pending = false;
    if (state.chargeId !== NO_CHARGE) {
      fetch.receipt = state;
      fetch.free = fetch.unspent = quota.cost;
      fetch.lifeMs = lifeOf(quota, state);
    }
    this.observe(quota, state, surplus, fetch.askedAt);
    if (state.blockedMs > 0) this.closeGranted();
    if (fetch.closed || !fetch.receipt || state.fallback) return this.close(fetch);
    const leftMs = this.realLifeOf(fetch) - fetch.elapsedMs;
    fetch.timer = detached(() =>
      setTimeout(() => this.close(fetch), Math.ceil(Math.max(0, leftMs))).unref(),
    );
  }

  private close(fetch: Fetch): void {
    fetch.closed = true;
    clearTimeout(fetch.timer);
    if (fetch.free > 0) this.giveBack(fetch, fetch.free);
    fetch.returned += fetch.free;
    fetch.free = 0;
    this.dropSettled();
  }

  private dropSettled(): void {
    this.fetches = this.fetches.filter(
      ({ closed, pending, unspent, returned }) => !closed || pending || unspent > returned,
    );
  }

  private giveBack({ claim, receipt }: Fetch, cost: number): void {
    void this.context.store.apply(withCost(claim, cost), {
      verb: 'amend',
      receipt: receipt!,
      final: 0,
    });
  }

  /** Both clocks count from the asking, so neither a slow reply nor a frozen process spends late. */
  private isLive(fetch: Fetch, now: number): boolean {
    const ageMs = now - fetch.askedAt;
    return ageMs >= 0 && ageMs <= fetch.lifeMs && fetch.elapsedMs <= this.realLifeOf(fetch);
  }

  private realLifeOf({ lifeMs }: Fetch): number {
    return this.context.clockIsInjected ? MAX_FETCH_LIFE_MS : lifeMs;
  }

  /** Units that were fetched under another `max` or calendar may not be there under this one. */
  private serves({ claim }: Fetch, { max, budget, cost }: Quota): boolean {
    const fetched = claim.quota;
    const sameWindow = !budget.window.isCalendar || fetched.budget.window === budget.window;
    return fetched.max === max && sameWindow && this.used + cost <= max;
  }

  private isRunningOut({ receipt, free, claim, lifeMs, askedAt }: Fetch, now: number): boolean {
    if (!receipt) return false;
    // A fetch that ends with its cell cannot be replaced early: the next would end with it.
    const endsSoon = lifeMs === MAX_FETCH_LIFE_MS && askedAt + lifeMs - now < RENEW_AHEAD_MS;
    // Half of a small fetch is its margin for chance, so it is replaced only when nearly spent.
    return endsSoon || free <= Math.floor(claim.quota.cost / 3);
  }

  /** A log that holds nothing but unspent units has nothing to free. */
  private isEmptyLog({ budget }: Quota): boolean {
    return this.used === 0 && budget.kind === 's';
  }

  private stateOf({ receipt }: Fetch, quota: Quota, chargeId: number, now: number): CounterState {
    return {
      remaining: Math.max(0, quota.capacity - this.used),
      resetMs: this.isEmptyLog(quota) ? 0 : Math.max(0, this.resetAt - now),
      waitMs: 0,
      blockedMs: 0,
      chargeId,
      generation: receipt!.generation,
      storeTime: receipt!.storeTime,
      fallback: undefined,
    };
  }
}
