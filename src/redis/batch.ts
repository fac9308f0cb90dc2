import {
  type Change,
  type Claim,
  NO_MARK,
  type Reading,
  sameTerms,
  type Terms,
} from '../core/store.js';
import type { KeyLayout } from './key-layout.js';
import { Reply } from './reply.js';
import { DRIVERS, KIND_BITS, type Script } from './scripts.js';

/** Called with undefined if Redis gave no answer. */
export type Caller = (readings: Reading[] | undefined) => void;

/** One decision or change. Like calls on one counter join it as further callers. */
export interface Operation {
  readonly claims: readonly Claim[];
  /** Undefined for a decision. */
  readonly change: Change | undefined;
  readonly callers: Caller[];
  /** The batch that it was first put in. */
  readonly batch: Batch;
}

/** Keeps a script call far below a millisecond, and lets Redis work while more are gathered. */
const MAX_OPERATIONS = 32;
const MAX_KEYS = 96;
/** The driver adds a new counter's position, and stores 32 bits. */
const MAX_SEED = 2 ** 31;

function encodeTerms({ budget, max, capacity, cost, need, held, blockMs }: Terms): string {
  const usual = `${budget.kind} ${budget.windowMs} ${max} ${cost}`;
  if (capacity === max && need === cost && blockMs === 0 && !budget.shadow) return usual;
  return `${usual} ${capacity} ${need} ${held} ${blockMs} ${budget.shadow ? 1 : 0}`;
}

function argumentOf({ change, callers }: Operation): string {
  if (change === undefined) return String(callers.length);
  if ('receipt' in change) {
    return `${change.receipt.mark} ${change.receipt.generation} ${change.final}`;
  }
  return 'ms' in change ? String(change.ms) : '';
}

function repeatsCounter(claims: readonly Claim[]): boolean {
  for (let i = 1; i < claims.length; i++) {
    const { key, terms } = claims[i]!;
    for (let j = 0; j < i; j++) {
      if (claims[j]!.key === key && claims[j]!.terms.budget.id === terms.budget.id) return true;
    }
  }
  return false;
}

function headingOf(first: Operation, operations: number, isLastRun: boolean): string {
  const { change, claims, callers } = first;
  const verb = change?.verb ?? (repeatsCounter(claims) ? 'decide-twice' : 'decide');
  if (isLastRun && verb === 'decide' && callers.length === 1) return '';
  return `${verb} ${operations * claims.length} ${claims.length} ${argumentOf(first)}`;
}

/** Whether a decision may become one more caller of `last`, the latest operation on its first key. */
export function canJoin(
  last: Operation,
  claims: readonly Claim[],
  lastOnKey: ReadonlyMap<string, Operation>,
): boolean {
  if (last.batch.sealed || last.change || last.claims.length !== claims.length) return false;
  for (let i = 0; i < claims.length; i++) {
    const { terms, key } = claims[i]!;
    if (!sameTerms(last.claims[i]!.terms, terms) || terms.cost === 0 || terms.budget.shadow)
      return false;
    if (last.claims[i]!.key !== key || (i > 0 && lastOnKey.get(key) !== last)) return false;
  }
  return !repeatsCounter(claims);
}

function isLike(a: Operation, b: Operation): boolean {
  if (a.change || b.change || a.callers.length !== b.callers.length) return false;
  if (a.claims.length !== b.claims.length) return false;
  for (let i = 0; i < a.claims.length; i++) {
    if (!sameTerms(a.claims[i]!.terms, b.claims[i]!.terms)) return false;
  }
  return !repeatsCounter(a.claims) && !repeatsCounter(b.claims);
}

/** Tells each of several like calls what it would have heard had it asked alone. */
function answerMerged({ callers, claims }: Operation, last: Reading[], admitted: number): void {
  for (let call = 0; call < callers.length; call++) {
    const passed = call < admitted;
    const readings = new Array<Reading>(claims.length);
    for (let i = 0; i < claims.length; i++) {
      const { room, resetMs, waitMs, blockedMs, mark, generation } = last[i]!;
      readings[i] = {
        room: passed ? room + (admitted - 1 - call) * claims[i]!.terms.cost : room,
        resetMs,
        waitMs: passed ? 0 : waitMs,
        blockedMs: passed ? 0 : blockedMs,
        mark: passed ? mark : NO_MARK,
        generation,
        standIn: undefined,
      };
    }
    callers[call]!(readings);
  }
}

/** The operations of one script call, and their form on the wire: see lua/prelude.lua. */
export class Batch {
  /** No more calls may join. */
  sealed = false;
  operations: Operation[] = [];
  private keyCount = 0;
  private kinds = 0;

  constructor(readonly slot: number) {}

  get full(): boolean {
    return this.operations.length >= MAX_OPERATIONS || this.keyCount >= MAX_KEYS;
  }

  get script(): Script {
    return DRIVERS[this.kinds]!;
  }

  add(operation: Operation): void {
    this.operations.push(operation);
    this.keyCount += operation.claims.length;
    for (const { terms } of operation.claims) this.kinds |= KIND_BITS[terms.budget.kind];
  }

  keys(layout: KeyLayout): string[] {
    const keys: string[] = [];
    for (const { claims } of this.operations) {
      for (const claim of claims) keys.push(layout.counter(claim));
    }
    return keys;
  }

  /** `clock` is what follows the seed, if the time is not Redis's own. */
  args(clock: string): string[] {
    const { operations } = this;
    const args = [Math.floor(Math.random() * MAX_SEED) + clock];
    for (let start = 0, end = 1; start < operations.length; start = end++) {
      const first = operations[start]!;
      while (end < operations.length && isLike(first, operations[end]!)) end++;
      args.push(headingOf(first, end - start, end === operations.length));
      for (const { terms } of first.claims) args.push(encodeTerms(terms));
    }
    return args;
  }

  /** Answers the callers. Operations that the script left for later stay in the batch. */
  answer(
    data: Buffer | string,
    onBadKey: (claims: readonly Claim[], problem: string) => void,
  ): void {
    const reply = new Reply(data);
    let done = 0;
    for (; !reply.ended; done++) {
      const operation = this.operations[done]!;
      const { claims, callers, change } = operation;
      const readings = new Array<Reading>(claims.length);
      for (let i = 0; i < claims.length; i++) readings[i] = reply.nextReading(claims[i]!.terms);
      const { admitted } = reply;
      if (admitted < 0) {
        onBadKey(claims, 'WRONGTYPE: it is not a rate-limit counter');
        for (const caller of callers) caller(undefined);
      } else if (callers.length > 1) answerMerged(operation, readings, admitted);
      else if (change?.verb === 'recall') {
        const holdsUnits = readings[0]!.room < claims[0]!.terms.capacity;
        callers[0]!([{ ...readings[0]!, lastMax: holdsUnits ? reply.max : 0 }]);
      } else callers[0]!(readings);
    }
    this.operations = this.operations.slice(done);
  }

  fail(): void {
    for (const { callers } of this.operations) for (const caller of callers) caller(undefined);
    this.operations = [];
  }
}
