import {
  type Change,
  type Claim,
  NO_MARK,
  type Reading,
  sameTerms,
  type Terms,
} from '../core/store.js';
import type { KeyLayout } from './key-layout.js';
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
/** Where each number lies in a key's part of the reply: see `report` in lua/prelude.lua. */
const [ADMITTED, ROOM, RESET, WAIT, BLOCKED, MARK, GENERATION, MAX, REPORT_SIZE] = [
  0, 1, 2, 3, 4, 5, 6, 7, 8,
];
const NUMBER_BYTES = 8;
/** The driver adds one for each new counter, and stores 32 bits. */
const MAX_SEED = 2 ** 31;

function encodeTerms({ budget, max, capacity, cost, need, held, blockMs }: Terms): string {
  const shadow = budget.shadow ? 1 : 0;
  return `${budget.kind} ${budget.windowMs} ${max} ${capacity} ${cost} ${need} ${held} ${blockMs} ${shadow}`;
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

function verbOf({ change, claims }: Operation): string {
  return change?.verb ?? (repeatsCounter(claims) ? 'decide-twice' : 'decide');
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

export function isReply(reply: unknown): reply is Buffer | string {
  if (typeof reply === 'string') return reply !== '';
  const reports = Buffer.isBuffer(reply) ? reply.length / (REPORT_SIZE * NUMBER_BYTES) : 0;
  return reports > 0 && Number.isInteger(reports);
}

/** The numbers of a reply: little-endian doubles, or text from ioredis-mock. */
class Reply {
  readonly length: number;
  private readonly view: DataView;

  constructor(reply: Buffer | string) {
    const bytes = typeof reply === 'string' ? Reply.pack(reply) : reply;
    this.view = new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength);
    this.length = bytes.byteLength / NUMBER_BYTES;
  }

  private static pack(text: string): Buffer {
    const numbers = text.trim().split(/\s+/);
    const bytes = Buffer.alloc(numbers.length * NUMBER_BYTES);
    numbers.forEach((number, i) => bytes.writeDoubleLE(Number(number), i * NUMBER_BYTES));
    return bytes;
  }

  number(at: number): number {
    return this.view.getFloat64(at * NUMBER_BYTES, true);
  }

  reading(at: number): Reading {
    const waitMs = this.number(at + WAIT);
    return {
      room: this.number(at + ROOM),
      resetMs: this.number(at + RESET),
      waitMs: waitMs < 0 ? Infinity : waitMs,
      blockedMs: Math.max(0, this.number(at + BLOCKED)),
      mark: this.number(at + MARK),
      generation: this.number(at + GENERATION),
      standIn: undefined,
    };
  }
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

/** The operations of one script call, and their form on the wire: see lua/driver.lua. */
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

  args(now: string, extraLifeMs: string): string[] {
    const { operations } = this;
    const args = [now, String(Math.floor(Math.random() * MAX_SEED)), extraLifeMs];
    for (let start = 0, end = 1; start < operations.length; start = end++) {
      const first = operations[start]!;
      while (end < operations.length && isLike(first, operations[end]!)) end++;
      args.push(verbOf(first), String(end - start), argumentOf(first), String(first.claims.length));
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
    for (let at = 0; at < reply.length; done++) {
      const operation = this.operations[done]!;
      const { claims, callers, change } = operation;
      const admitted = reply.number(at + ADMITTED);
      const readings = new Array<Reading>(claims.length);
      for (let i = 0; i < claims.length; i++) readings[i] = reply.reading(at + i * REPORT_SIZE);
      if (admitted < 0) {
        onBadKey(claims, 'WRONGTYPE: it is not a rate-limit counter');
        for (const caller of callers) caller(undefined);
      } else if (callers.length > 1) answerMerged(operation, readings, admitted);
      else if (change?.verb === 'recall') {
        const holdsUnits = readings[0]!.room < claims[0]!.terms.capacity;
        callers[0]!([{ ...readings[0]!, lastMax: holdsUnits ? reply.number(at + MAX) : 0 }]);
      } else callers[0]!(readings);
      at += claims.length * REPORT_SIZE;
    }
    this.operations = this.operations.slice(done);
  }

  fail(): void {
    for (const { callers } of this.operations) for (const caller of callers) caller(undefined);
    this.operations = [];
  }
}
