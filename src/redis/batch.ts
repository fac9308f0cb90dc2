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
const NUMBERS_PER_READING = 6;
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

function isLike(a: Operation, b: Operation): boolean {
  if (a.change || b.change || a.callers.length !== b.callers.length) return false;
  if (a.claims.length !== b.claims.length) return false;
  for (let i = 0; i < a.claims.length; i++) {
    if (!sameTerms(a.claims[i]!.terms, b.claims[i]!.terms)) return false;
  }
  return true;
}

/** With `stringNumbers`, ioredis gives integers as text. */
function readingAt(reply: unknown[], at: number): Reading {
  const waitMs = Number(reply[at + 2]);
  return {
    room: Number(reply[at]),
    resetMs: Number(reply[at + 1]),
    waitMs: waitMs < 0 ? Infinity : waitMs,
    blockedMs: Number(reply[at + 3]),
    mark: Number(reply[at + 4]),
    generation: Number(reply[at + 5]),
    standIn: undefined,
  };
}

/** Tells each of several like calls what it would have heard had it asked alone. */
function answerMerged({ callers, claims }: Operation, last: Reading, admitted: number): void {
  const { cost } = claims[0]!.terms;
  const { resetMs, generation } = last;
  for (let i = 0; i < callers.length; i++) {
    const passed = i < admitted;
    callers[i]!([
      {
        room: passed ? last.room + (admitted - 1 - i) * cost : last.room,
        resetMs,
        waitMs: passed ? 0 : last.waitMs,
        blockedMs: passed ? 0 : last.blockedMs,
        mark: passed ? last.mark : NO_MARK,
        generation,
        standIn: undefined,
      },
    ]);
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
      const verb = first.change?.verb ?? 'decide';
      args.push(verb, String(end - start), argumentOf(first), String(first.claims.length));
      for (const { terms } of first.claims) args.push(encodeTerms(terms));
    }
    return args;
  }

  /** Answers the callers. Operations that the script left for later stay in the batch. */
  answer(reply: unknown[], onBadKey: (claims: readonly Claim[], problem: string) => void): void {
    let done = 0;
    for (let at = 0; at < reply.length; done++) {
      const operation = this.operations[done]!;
      const { claims, callers, change } = operation;
      const head = Number(reply[at++]);
      if (Number.isNaN(head)) {
        onBadKey(claims, String(reply[at - 1]));
        for (const caller of callers) caller(undefined);
        continue;
      }
      const readings = new Array<Reading>(claims.length);
      for (let i = 0; i < claims.length; i++, at += NUMBERS_PER_READING) {
        readings[i] = readingAt(reply, at);
      }
      if (callers.length > 1) answerMerged(operation, readings[0]!, head);
      else callers[0]!(change?.verb === 'recall' ? [{ ...readings[0]!, lastMax: head }] : readings);
    }
    this.operations = this.operations.slice(done);
  }

  fail(): void {
    for (const { callers } of this.operations) for (const caller of callers) caller(undefined);
    this.operations = [];
  }
}
