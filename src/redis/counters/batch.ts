import type { CounterKind } from '../../core/model/budget.js';
import type { KeyLayout } from '../key-layout.js';
import type { Script } from '../scripts.js';
import type { Operation } from './operation.js';
import { decodeReply, type Reply } from './reply.js';
import { encodeArgs } from './request.js';
import { type Entry, scriptFor } from './scripts.js';
import type { ServerClock } from './server-clock.js';

export { NOT_A_COUNTER, type OperationResult } from './reply.js';

/** These keep a script call far below a millisecond, and let Redis work while more are gathered. */
const MAX_OPERATIONS = 32;
const MAX_KEYS = 96;
/** A missed period is corrected by one reply, so more replies without a result are a fault. */
const MAX_EMPTY_REPLIES = 3;

export interface BatchRequest {
  readonly script: Script;
  readonly keys: string[];
  readonly args: string[];
}

export interface BatchReply extends Reply {
  /** The operations that the script did not run. They are to be sent again. */
  readonly rest: Batch | undefined;
}

/** The operations of one script call, which runs them in order. */
export class Batch {
  /** No more calls may join a sealed batch. */
  sealed = false;
  readonly operations: Operation[] = [];
  private entry: Entry = 'decide';
  private readonly kinds: CounterKind[] = [];
  private keyCount = 0;
  private hasCalendar = false;
  /** The replies in a row that ran none of these operations. */
  private emptyReplies = 0;
  /** The earlier batches of this turn with which this one shares a key value. */
  private readonly predecessors: Batch[] = [];

  constructor(readonly slot: number) {}

  get full(): boolean {
    return this.operations.length >= MAX_OPERATIONS || this.keyCount >= MAX_KEYS;
  }

  add(operation: Operation): void {
    this.operations.push(operation);
    this.keyCount += operation.claims.length;
    if (operation.change) this.entry = 'change';
    for (const { quota } of operation.claims) {
      const { kind, window } = quota.budget;
      if (!this.kinds.includes(kind)) this.kinds.push(kind);
      this.hasCalendar ||= window.isCalendar;
    }
  }

  request(layout: Pick<KeyLayout, 'counter'>, clock: ServerClock): BatchRequest {
    const keys: string[] = [];
    for (const { claims } of this.operations) {
      for (const claim of claims) keys.push(layout.counter(claim));
    }
    return { script: this.script, keys, args: encodeArgs(this.entry, this.operations, clock) };
  }

  /** Never throws and changes nothing, so it also serves a reply that comes late. */
  read(data: unknown): BatchReply | Error {
    const reply = decodeReply(this.operations, data);
    if (reply === undefined) return new Error('an unexpected reply');
    const { storeTime, results } = reply;
    if (results.length === this.operations.length) return { storeTime, results, rest: undefined };
    const rest = new Batch(this.slot);
    rest.sealed = true;
    rest.emptyReplies = results.length === 0 ? this.emptyReplies + 1 : 0;
    if (rest.emptyReplies > MAX_EMPTY_REPLIES || (results.length === 0 && !this.hasCalendar)) {
      return new Error('an unexpected reply');
    }
    for (const operation of this.operations.slice(results.length)) rest.add(operation);
    return { storeTime, results, rest };
  }

  /** Notes that an operation of this batch comes after one on the same key value in `earlier`. */
  follow(earlier: Batch): void {
    if (earlier !== this && !this.predecessors.includes(earlier)) this.predecessors.push(earlier);
  }

  /**
   * Whether this batch could overtake one that it follows, if it were sent at once. That batch is
   * sent again when Redis lacks its script, or when it has missed a period.
   */
  get mustWait(): boolean {
    return this.predecessors.some(
      (earlier) =>
        earlier.script !== this.script || (earlier.hasCalendar && earlier.entry === 'change'),
    );
  }

  private get script(): Script {
    return scriptFor(this.entry, this.kinds, this.keyCount === this.operations.length);
  }
}
