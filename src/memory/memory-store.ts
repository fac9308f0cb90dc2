import type { LocalStore } from '../core/model/store.js';
import { KeyTable, EvictionPriority } from '../core/stores/key-table.js';
import { canEverFit, type Claim } from '../core/model/claim.js';
import {
  type Change,
  type Clock,
  syntheticState,
  NO_CHARGE,
  type CounterState,
  type Receipt,
} from '../core/model/store.js';
import { type Quota } from '../core/model/rule.js';
import type { Counter } from './counter.js';
import { FixedWindow } from './fixed-window.js';
import { SlidingWindow } from './sliding-window.js';
import { TokenBucket } from './token-bucket.js';

const COUNTERS = { s: SlidingWindow, t: TokenBucket, f: FixedWindow };
const FULL_RETRY_MS = 1000;
/** Keeps a generation small enough to need no heap of its own. */
const GENERATIONS = 2 ** 27;

function fits(counter: Counter, { capacity, need }: Quota): boolean {
  return capacity > 0 && (need === 0 || counter.used + need <= capacity);
}

function blockedMsOf({ blockedUntil }: Counter, now: number): number {
  return blockedUntil !== undefined && blockedUntil > now ? blockedUntil - now : 0;
}

function refuses(counter: Counter, quota: Quota, now: number): boolean {
  return blockedMsOf(counter, now) > 0 || !fits(counter, quota);
}

function startBlock(counter: Counter, quota: Quota, now: number): void {
  const { blockMs, need, capacity } = quota;
  if (blockMs === 0 || counter.blockedUntil !== undefined || need === 0 || need > capacity) return;
  if (counter.used - counter.pending + need > capacity) counter.blockedUntil = now + blockMs;
}

function report(
  counter: Counter,
  quota: Quota,
  now: number,
  refused: boolean,
  chargeId: number,
): CounterState {
  let waitMs = 0;
  if (refused && !fits(counter, quota)) {
    const excess = counter.used + quota.need - quota.capacity;
    waitMs = canEverFit(quota) ? counter.wait(quota, now, excess) : Infinity;
  }
  return {
    remaining: quota.capacity - counter.used,
    resetMs: counter.reset(quota, now),
    waitMs,
    blockedMs: blockedMsOf(counter, now),
    chargeId,
    generation: counter.generation,
    storeTime: now,
    fallback: undefined,
  };
}

function reportDecision(
  counter: Counter,
  quota: Quota,
  now: number,
  refused: boolean,
  chargeId: number,
): CounterState {
  if (refused) {
    counter.standing = EvictionPriority.refused;
    startBlock(counter, quota, now);
  }
  return report(counter, quota, now, refused, chargeId);
}

/** The twin of lua/judges.lua, for one process. */
export class MemoryStore implements LocalStore {
  private readonly counters: KeyTable<Counter>;
  private generation = 0;

  constructor(
    maxKeys: number,
    private readonly clock: Clock,
  ) {
    this.counters = new KeyTable(maxKeys, EvictionPriority.refused, clock);
  }

  flush(): void {}

  apply(claim: Claim, change: Change): CounterState | undefined {
    const now = this.clock();
    const { quota, key } = claim;
    if (change.verb === 'reset') this.counters.delete(quota.budget, key);
    const writing = 'ms' in change || 'receipt' in change;
    if (writing && !this.makeRoom([claim], now)) return undefined;
    const counter = this.open(claim, now, false, writing);
    let chargeId = NO_CHARGE;
    if (change.verb === 'block') counter.blockedUntil = now + change.ms;
    else if ('receipt' in change) {
      const { receipt, final } = change;
      const found = this.amend(counter, quota, receipt, final - quota.cost);
      if (change.verb === 'amend') {
        if (!found && final > quota.cost) this.charge(counter, quota, now, final - quota.cost, 0);
      } else if (
        found ||
        receipt.chargeId === NO_CHARGE ||
        receipt.chargeId + quota.budget.window.ms <= now
      ) {
        chargeId = this.charge(counter, quota, now, quota.cost, 0);
      }
    }
    const state = report(counter, quota, now, true, chargeId);
    return change.verb === 'recall' ? { ...state, lastMax: counter.used && counter.max } : state;
  }

  close(): void {
    this.counters.clear();
  }

  decide(claims: readonly Claim[]): readonly CounterState[] {
    const now = this.clock();
    const count = claims.length;
    if (!this.makeRoom(claims, now))
      return claims.map(() => syntheticState(0, FULL_RETRY_MS, 'deny'));
    if (count === 1) {
      const { quota } = claims[0]!;
      const counter = this.open(claims[0]!, now, true);
      const refused = refuses(counter, quota, now);
      const chargeId = refused
        ? NO_CHARGE
        : this.charge(counter, quota, now, quota.cost, quota.held);
      return [reportDecision(counter, quota, now, refused, chargeId)];
    }
    const counters = claims.map((claim) => this.open(claim, now, true));
    const refusing = claims.map(({ quota }, i) => refuses(counters[i]!, quota, now));
    const admitted = claims.every(({ quota }, i) => !refusing[i] || quota.budget.shadow);
    const chargeIds = claims.map(({ quota }, i) => {
      // Of two claims on one bucket, the later sets the rate.
      counters[i]!.refresh(quota, now, true);
      if (!admitted || refusing[i]) return NO_CHARGE;
      return this.charge(counters[i]!, quota, now, quota.cost, quota.held);
    });
    // Only now, since two claims may share a counter.
    return claims.map(({ quota }, i) =>
      reportDecision(counters[i]!, quota, now, refusing[i]!, chargeIds[i]!),
    );
  }

  /** False if a key is new and only blocked keys are left to forget. */
  private makeRoom(claims: readonly Claim[], now: number): boolean {
    const { counters } = this;
    if (counters.size + claims.length <= counters.maxSize) return true;
    const known = claims.every(({ quota, key }) => counters.get(quota.budget, key));
    return known || counters.reserve(claims.length, now);
  }

  private open({ quota, key }: Claim, now: number, deciding: boolean, keep = true): Counter {
    let counter = this.counters.get(quota.budget, key);
    if (counter === undefined) {
      counter = new COUNTERS[quota.budget.kind]();
      if (keep) this.counters.add(quota.budget, key, counter);
    }
    counter.refresh(quota, now, deciding);
    return counter;
  }

  private charge(counter: Counter, quota: Quota, now: number, units: number, held: number): number {
    if (units === 0) return NO_CHARGE;
    const fresh = counter.used === 0;
    if (fresh) counter.generation = this.generation = (this.generation + 1) % GENERATIONS;
    if (blockedMsOf(counter, now) === 0) counter.blockedUntil = undefined;
    counter.max = quota.max;
    const chargeId = counter.charge(quota, now, units, held);
    // Forgetting a held slot would let one call too many run.
    if (counter.used >= quota.capacity || quota.budget.leased) {
      counter.standing = EvictionPriority.exhausted;
    } else counter.standing = fresh ? EvictionPriority.idle : EvictionPriority.active;
    return chargeId;
  }

  private amend(counter: Counter, quota: Quota, receipt: Receipt, change: number): boolean {
    const current = counter.used > 0 && counter.generation === receipt.generation;
    return (
      current && receipt.chargeId !== NO_CHARGE && counter.amend(quota, receipt.chargeId, change)
    );
  }
}
