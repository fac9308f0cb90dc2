import { NOT_RUN } from '../../core/model/remote-store.js';
import type { Claim } from '../../core/model/claim.js';
import type { CounterState } from '../../core/model/store.js';
import type { KeyLayout } from '../key-layout.js';
import { answerMerged, type Operation } from './operation.js';
import { isReply, Reply } from './reply.js';
import type { Script } from '../scripts.js';
import { argsOf } from './request.js';
import { DRIVERS, KIND_BITS } from './scripts.js';
import type { ServerClock } from './server-clock.js';

/** The result of an operation of which one key holds something else. Nothing was charged. */
export const NOT_A_COUNTER = 'not-a-counter';

/** For each caller of an operation, the state of each claim. */
export type OperationResult = readonly (readonly CounterState[])[] | typeof NOT_A_COUNTER;

export interface BatchRequest {
  readonly script: Script;
  readonly keys: string[];
  readonly args: string[];
}

export interface BatchReply {
  readonly storeTime: number;
  /** One for each operation that ran, in order. */
  readonly results: readonly OperationResult[];
  /** The operations that the script did not run, to be sent again. */
  readonly rest: Batch | undefined;
}

/** Keeps a script call far below a millisecond, and lets Redis work while more are gathered. */
const MAX_OPERATIONS = 32;
const MAX_KEYS = 96;

/** The operations of one script call. */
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
    for (const { quota } of operation.claims) this.kinds |= KIND_BITS[quota.budget.kind];
  }

  keys(layout: Pick<KeyLayout, 'counter'>): string[] {
    const keys: string[] = [];
    for (const { claims } of this.operations) {
      for (const claim of claims) keys.push(layout.counter(claim));
    }
    return keys;
  }

  request(layout: Pick<KeyLayout, 'counter'>, clock: ServerClock): BatchRequest {
    const time = clock.usesOwnClock ? ` ${clock.now()} ${clock.extraLifeMs}` : '';
    return { script: this.script, keys: this.keys(layout), args: argsOf(this.operations, time) };
  }

  read(data: unknown): BatchReply | Error {
    if (!isReply(data)) return new Error('an unexpected reply');
    const reply = new Reply(data);
    const results: OperationResult[] = [];
    try {
      while (!reply.ended) {
        const operation = this.operations[results.length]!;
        const { claims, callers, change } = operation;
        const states = claims.map(({ quota }) => reply.nextState(quota));
        const answers: CounterState[][] = [];
        if (callers.length > 1) {
          const collectors = callers.map(() => (each: unknown) => answers.push(each as never));
          answerMerged({ ...operation, callers: collectors }, states, reply.admitted);
        } else if (change?.verb === 'recall') {
          const holdsUnits = states[0]!.remaining < claims[0]!.quota.capacity;
          answers.push([{ ...states[0]!, lastMax: holdsUnits ? reply.max : 0 }]);
        } else answers.push(states);
        results.push(reply.admitted < 0 ? NOT_A_COUNTER : answers);
      }
    } catch {
      return new Error('an unexpected reply');
    }
    const rest = results.length < this.operations.length ? new Batch(this.slot) : undefined;
    for (const operation of this.operations.slice(results.length)) rest?.add(operation);
    return { storeTime: Date.now(), results, rest };
  }

  mustWaitFor(earlier: Batch): boolean {
    return this.script !== earlier.script;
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
      const states = new Array<CounterState>(claims.length);
      for (let i = 0; i < claims.length; i++) states[i] = reply.nextState(claims[i]!.quota);
      const { admitted } = reply;
      if (admitted < 0) {
        onBadKey(claims, 'WRONGTYPE: it is not a rate-limit counter');
        for (const caller of callers) caller(NOT_RUN);
      } else if (callers.length > 1) answerMerged(operation, states, admitted);
      else if (change?.verb === 'recall') {
        const holdsUnits = states[0]!.remaining < claims[0]!.quota.capacity;
        callers[0]!([{ ...states[0]!, lastMax: holdsUnits ? reply.max : 0 }]);
      } else callers[0]!(states);
    }
    this.operations = this.operations.slice(done);
  }

  fail(): void {
    for (const { callers } of this.operations) for (const caller of callers) caller(NOT_RUN);
    this.operations = [];
  }
}
