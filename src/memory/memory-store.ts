import type { LocalStore } from '../core/failover-store.js';
import { KeyTable, Standing } from '../core/key-table.js';
import {
  canEverFit,
  type Change,
  type Claim,
  type Clock,
  type Conclusion,
  madeUpReading,
  NO_MARK,
  type Reading,
  type Receipt,
  type Terms,
} from '../core/store.js';
import type { Counter } from './counter.js';
import { FixedWindow } from './fixed-window.js';
import { SlidingWindow } from './sliding-window.js';
import { TokenBucket } from './token-bucket.js';

const COUNTERS = { s: SlidingWindow, t: TokenBucket, f: FixedWindow };
const FULL_RETRY_MS = 1000;
/** Keeps a generation small enough to need no heap of its own. */
const GENERATIONS = 2 ** 27;

function fits(counter: Counter, { capacity, need }: Terms): boolean {
  return capacity > 0 && (need === 0 || counter.used + need <= capacity);
}

function blockedMsOf({ blockedUntil }: Counter, now: number): number {
  return blockedUntil !== undefined && blockedUntil > now ? blockedUntil - now : 0;
}

function refuses(counter: Counter, terms: Terms, now: number): boolean {
  return blockedMsOf(counter, now) > 0 || !fits(counter, terms);
}

function startBlock(counter: Counter, terms: Terms, now: number): void {
  const { blockMs, need, capacity } = terms;
  if (blockMs === 0 || counter.blockedUntil !== undefined || need === 0 || need > capacity) return;
  if (counter.used - counter.pending + need > capacity) counter.blockedUntil = now + blockMs;
}

function report(
  counter: Counter,
  terms: Terms,
  now: number,
  refused: boolean,
  mark: number,
): Reading {
  let waitMs = 0;
  if (refused && !fits(counter, terms)) {
    const excess = counter.used + terms.need - terms.capacity;
    waitMs = canEverFit(terms) ? counter.wait(terms, now, excess) : Infinity;
  }
  return {
    room: terms.capacity - counter.used,
    resetMs: counter.reset(terms, now),
    waitMs,
    blockedMs: blockedMsOf(counter, now),
    mark,
    generation: counter.generation,
    standIn: undefined,
  };
}

function reportDecision(
  counter: Counter,
  terms: Terms,
  now: number,
  refused: boolean,
  mark: number,
): Reading {
  if (refused) {
    counter.standing = Standing.refused;
    startBlock(counter, terms, now);
  }
  return report(counter, terms, now, refused, mark);
}

/** The twin of lua/judges.lua, for one process. */
export class MemoryStore implements LocalStore {
  private readonly counters: KeyTable<Counter>;
  private generation = 0;

  constructor(
    maxKeys: number,
    private readonly clock: Clock,
  ) {
    this.counters = new KeyTable(maxKeys, Standing.refused, clock);
  }

  decide<T>(claims: readonly Claim[], conclude: Conclusion<T>): T {
    return conclude(claims, this.chargeAll(claims));
  }

  apply(claim: Claim, change: Change): Reading | undefined {
    const now = this.clock();
    const { terms, key } = claim;
    if (change.verb === 'reset') this.counters.delete(terms.budget, key);
    const writing = 'ms' in change || 'receipt' in change;
    if (writing && !this.makeRoom([claim], now)) return undefined;
    const counter = this.open(claim, now, false, writing);
    let mark = NO_MARK;
    if (change.verb === 'block') counter.blockedUntil = now + change.ms;
    else if ('receipt' in change) {
      const { receipt, final } = change;
      const found = this.amend(counter, terms, receipt, final - terms.cost);
      if (change.verb === 'amend') {
        if (!found && final > terms.cost) this.charge(counter, terms, now, final - terms.cost, 0);
      } else if (found || receipt.mark === NO_MARK || receipt.mark + terms.budget.windowMs <= now) {
        mark = this.charge(counter, terms, now, terms.cost, 0);
      }
    }
    const reading = report(counter, terms, now, true, mark);
    return change.verb === 'recall'
      ? { ...reading, lastMax: counter.used && counter.max }
      : reading;
  }

  close(): void {
    this.counters.clear();
  }

  private chargeAll(claims: readonly Claim[]): readonly Reading[] {
    const now = this.clock();
    const count = claims.length;
    if (!this.makeRoom(claims, now))
      return claims.map(() => madeUpReading(0, FULL_RETRY_MS, 'deny'));
    if (count === 1) {
      const { terms } = claims[0]!;
      const counter = this.open(claims[0]!, now, true);
      const refused = refuses(counter, terms, now);
      const mark = refused ? NO_MARK : this.charge(counter, terms, now, terms.cost, terms.held);
      return [reportDecision(counter, terms, now, refused, mark)];
    }
    const counters = claims.map((claim) => this.open(claim, now, true));
    const refusing = claims.map(({ terms }, i) => refuses(counters[i]!, terms, now));
    const admitted = claims.every(({ terms }, i) => !refusing[i] || terms.budget.shadow);
    const marks = claims.map(({ terms }, i) => {
      // Of two claims on one bucket, the later sets the rate.
      counters[i]!.refresh(terms, now, true);
      if (!admitted || refusing[i]) return NO_MARK;
      return this.charge(counters[i]!, terms, now, terms.cost, terms.held);
    });
    // Only now, since two claims may share a counter.
    return claims.map(({ terms }, i) =>
      reportDecision(counters[i]!, terms, now, refusing[i]!, marks[i]!),
    );
  }

  /** False if a key is new and only blocked keys are left to forget. */
  private makeRoom(claims: readonly Claim[], now: number): boolean {
    const { counters } = this;
    if (counters.size + claims.length <= counters.maxSize) return true;
    const known = claims.every(({ terms, key }) => counters.get(terms.budget, key));
    return known || counters.reserve(claims.length, now);
  }

  private open({ terms, key }: Claim, now: number, deciding: boolean, keep = true): Counter {
    let counter = this.counters.get(terms.budget, key);
    if (counter === undefined) {
      counter = new COUNTERS[terms.budget.kind]();
      if (keep) this.counters.add(terms.budget, key, counter);
    }
    counter.refresh(terms, now, deciding);
    return counter;
  }

  private charge(counter: Counter, terms: Terms, now: number, units: number, held: number): number {
    if (units === 0) return NO_MARK;
    const fresh = counter.used === 0;
    if (fresh) counter.generation = this.generation = (this.generation + 1) % GENERATIONS;
    if (blockedMsOf(counter, now) === 0) counter.blockedUntil = undefined;
    counter.max = terms.max;
    const mark = counter.charge(terms, now, units, held);
    // Forgetting a held slot would let one call too many run.
    if (counter.used >= terms.capacity || terms.budget.algorithm === 'concurrency') {
      counter.standing = Standing.exhausted;
    } else counter.standing = fresh ? Standing.idle : Standing.active;
    return mark;
  }

  private amend(counter: Counter, terms: Terms, receipt: Receipt, change: number): boolean {
    const current = counter.used > 0 && counter.generation === receipt.generation;
    return current && receipt.mark !== NO_MARK && counter.amend(terms, receipt.mark, change);
  }
}
