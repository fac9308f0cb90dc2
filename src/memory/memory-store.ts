import type { CounterKind } from '../core/model/budget.js';
import { canEverFit, type Claim } from '../core/model/claim.js';
import type { Quota } from '../core/model/rule.js';
import {
  type Change,
  type Clock,
  type CounterState,
  type LocalStore,
  NO_CHARGE,
  type Receipt,
  syntheticState,
} from '../core/model/store.js';
import { EvictionPriority, KeyTable } from '../core/stores/key-table.js';
import { BillingPeriod } from './billing-period.js';
import type { Counter } from './counter.js';
import { FixedWindow } from './fixed-window.js';
import { SlidingWindow } from './sliding-window.js';
import { SteadyClock } from './steady-clock.js';
import { TokenBucket } from './token-bucket.js';

const COUNTERS: Record<CounterKind, new (clock: SteadyClock) => Counter> = {
  s: SlidingWindow,
  t: TokenBucket,
  f: FixedWindow,
  p: BillingPeriod,
};
/** A new key is told to wait this long while the store is full of blocked keys. */
const FULL_RETRY_MS = 1000;
/** A generation up to this is a small integer, which needs no heap of its own. */
const GENERATIONS = 2 ** 30 - 1;

/** The units that must leave before a claim fits: 0 if it fits, Infinity if it never will. */
function excessOf(counter: Counter, quota: Quota): number {
  if (!canEverFit(quota)) return Infinity;
  return quota.need === 0 ? 0 : Math.max(0, counter.used + quota.need - quota.capacity);
}

function refuses(counter: Counter, quota: Quota, now: number): boolean {
  return excessOf(counter, quota) > 0 || counter.blockedMs(now) > 0;
}

/** Notes a refusal, and starts the rule's block if confirmed charges alone would have caused it. */
function refuse(counter: Counter, quota: Quota, now: number): number {
  const excess = excessOf(counter, quota);
  counter.priority = EvictionPriority.refused;
  const deservesBlock = quota.blockMs > 0 && excess > counter.pending && excess < Infinity;
  if (deservesBlock) counter.blockedUntil ??= now + quota.blockMs;
  return excess;
}

function report(
  counter: Counter,
  quota: Quota,
  now: number,
  excess: number,
  chargeId: number,
): CounterState {
  const mustWait = excess > 0 && excess < Infinity;
  return {
    remaining: quota.capacity - counter.used,
    resetMs: counter.timeUntilFree(quota, now, 1),
    waitMs: mustWait ? counter.timeUntilFree(quota, now, excess) : excess,
    blockedMs: counter.blockedMs(now),
    chargeId,
    generation: counter.generation,
    storeTime: now,
    fallback: undefined,
    held: counter.pending,
  };
}

function amend(
  counter: Counter,
  quota: Quota,
  now: number,
  { chargeId, generation }: Receipt,
  final: number,
): boolean {
  const isCurrent = counter.used > 0 && counter.generation === generation && chargeId !== NO_CHARGE;
  return isCurrent && counter.amend(quota, now, chargeId, final - quota.cost);
}

/** Holds the counters of one process. It is the twin of lua/decide.lua and lua/change.lua. */
export class MemoryStore implements LocalStore {
  private readonly clock: SteadyClock;
  private readonly counters: KeyTable<Counter>;
  private generation = 0;

  /** `onFull` is called whenever a new key finds the store full. */
  constructor(
    maxKeys: number,
    clock: Clock,
    private readonly onFull?: () => void,
  ) {
    this.clock = new SteadyClock(clock);
    this.counters = new KeyTable(maxKeys, EvictionPriority.refused, () => this.clock.now());
  }

  decide(claims: readonly Claim[]): readonly CounterState[] {
    const now = this.clock.now();
    if (!this.makeRoom(claims, now)) {
      return claims.map(() => syntheticState(0, FULL_RETRY_MS, 'deny'));
    }
    return claims.length === 1 ? [this.decideOne(claims[0]!, now)] : this.decideAll(claims, now);
  }

  apply(claim: Claim, change: Change): CounterState | undefined {
    const now = this.clock.now();
    const { quota, key } = claim;
    const { verb } = change;
    if (verb === 'reset') this.counters.delete(quota.budget, key);
    const writes = verb !== 'peek' && verb !== 'recall' && verb !== 'reset';
    if (writes && !this.makeRoom([claim], now)) return undefined;
    const counter = this.load(claim, now, writes);
    const chargeId = this.change(counter, quota, now, change);
    const state = report(counter, quota, now, excessOf(counter, quota), chargeId);
    return verb === 'recall' ? { ...state, lastMax: counter.used > 0 ? counter.max : 0 } : state;
  }

  flush(): void {}

  close(): void {
    this.counters.clear();
  }

  /** Most decisions have one claim, which needs none of the lists of `decideAll`. */
  private decideOne(claim: Claim, now: number): CounterState {
    const { quota } = claim;
    const counter = this.load(claim, now, true);
    counter.adopt?.(quota);
    if (refuses(counter, quota, now)) {
      return report(counter, quota, now, refuse(counter, quota, now), NO_CHARGE);
    }
    return report(counter, quota, now, 0, this.charge(counter, quota, now, quota.cost, quota.held));
  }

  /** Loads all, checks all, charges all, and only then reports, since claims may share a counter. */
  private decideAll(claims: readonly Claim[], now: number): CounterState[] {
    const counters = claims.map((claim) => this.load(claim, now, true));
    const refusing = claims.map(({ quota }, i) => refuses(counters[i]!, quota, now));
    const admitted = claims.every(({ quota }, i) => !refusing[i] || quota.budget.shadow);
    const chargeIds = claims.map(({ quota }, i) => {
      counters[i]!.adopt?.(quota);
      if (!admitted || refusing[i]) return NO_CHARGE;
      return this.charge(counters[i]!, quota, now, quota.cost, quota.held);
    });
    return claims.map(({ quota }, i) => {
      const excess = refusing[i] ? refuse(counters[i]!, quota, now) : 0;
      return report(counters[i]!, quota, now, excess, chargeIds[i]!);
    });
  }

  /** Makes a change to a loaded counter. Returns the id of the charge that it made, if any. */
  private change(counter: Counter, quota: Quota, now: number, change: Change): number {
    switch (change.verb) {
      case 'block':
        counter.blockedUntil = now + change.ms;
        return NO_CHARGE;
      case 'charge': {
        const time = now - change.ageMs;
        counter.adopt?.(quota);
        if (!counter.stillCounts(quota, now, time)) return NO_CHARGE;
        const chargeId = this.charge(counter, quota, now, quota.cost, quota.held, time);
        counter.advance(quota, now);
        return chargeId;
      }
      case 'amend': {
        const rise = change.final - quota.cost;
        const found = amend(counter, quota, now, change.receipt, change.final);
        return !found && rise > 0 ? this.charge(counter, quota, now, rise, 0) : NO_CHARGE;
      }
      case 'renew': {
        const { chargeId } = change.receipt;
        const found = amend(counter, quota, now, change.receipt, change.final);
        const lapsed = chargeId === NO_CHARGE || !counter.stillCounts(quota, now, chargeId);
        return found || lapsed ? this.charge(counter, quota, now, quota.cost, 0) : NO_CHARGE;
      }
      default:
        return NO_CHARGE;
    }
  }

  /** Returns false if a key is new and only blocked keys are left to forget. */
  private makeRoom(claims: readonly Claim[], now: number): boolean {
    const { counters } = this;
    if (counters.size + claims.length <= counters.maxSize) return true;
    if (claims.every(({ quota, key }) => counters.get(quota.budget, key))) return true;
    this.onFull?.();
    return counters.reserve(claims.length, now);
  }

  /** Gives a claim's counter as of `now`. A new counter is stored only if `keep` is set. */
  private load({ quota, key }: Claim, now: number, keep: boolean): Counter {
    let counter = this.counters.get(quota.budget, key);
    if (counter === undefined) {
      counter = new COUNTERS[quota.budget.kind](this.clock);
      if (keep) this.counters.add(quota.budget, key, counter);
    } else if (!keep && quota.budget.window.isCalendar) {
      // A look under another period must not move the counter there.
      counter = counter.copy();
    }
    counter.advance(quota, now);
    return counter;
  }

  private charge(
    counter: Counter,
    quota: Quota,
    now: number,
    units: number,
    held: number,
    time = now,
  ): number {
    if (units === 0) return NO_CHARGE;
    const wasEmpty = counter.used === 0;
    if (wasEmpty) counter.generation = this.generation = (this.generation % GENERATIONS) + 1;
    if (counter.blockedMs(now) === 0) counter.blockedUntil = undefined;
    counter.max = quota.max;
    const chargeId = counter.charge(quota, time, units, held);
    // Forgetting a held slot would let one call too many run.
    if (counter.used >= quota.capacity || quota.budget.leased) {
      counter.priority = EvictionPriority.exhausted;
    } else counter.priority = wasEmpty ? EvictionPriority.idle : EvictionPriority.active;
    return chargeId;
  }
}
