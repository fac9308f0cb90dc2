// Reads the reply of lua/decide.lua and lua/change.lua. lua/includes/report-all.lua documents it.
import type { Quota } from '../../core/model/rule.js';
import { type CounterState, NO_CHARGE } from '../../core/model/store.js';
import type { Operation } from './operation.js';

/** The result of an operation of which one key holds something else. Nothing was charged. */
export const NOT_A_COUNTER = 'not-a-counter';

/** For each caller of an operation, the state of each claim. */
export type OperationResult = readonly (readonly CounterState[])[] | typeof NOT_A_COUNTER;

export interface Reply {
  readonly storeTime: number;
  /** There is one result for each operation that ran, in order. */
  readonly results: readonly OperationResult[];
}

const NUMBER_BYTES = 8;
/** The position of each number in the report on one key. */
const REPORT = {
  result: 0,
  used: 1,
  pending: 2,
  resetMs: 3,
  waitMs: 4,
  blockedMs: 5,
  chargeId: 6,
  generation: 7,
  length: 8,
} as const;
/** The counters store a time in six bytes. */
const MAX_TIME = 2 ** 48;

/** Gives undefined unless the reply is a series of whole numbers. ioredis-mock sends them as text. */
function numbersOf(data: unknown): number[] | undefined {
  if (typeof data === 'string' && data.startsWith(' ')) {
    const numbers = data.trim().split(/ +/).map(Number);
    return numbers.every(Number.isInteger) ? numbers : undefined;
  }
  if (!Buffer.isBuffer(data) || data.length % NUMBER_BYTES !== 0) return undefined;
  const view = new DataView(data.buffer, data.byteOffset, data.length);
  const numbers = new Array<number>(data.length / NUMBER_BYTES);
  for (let i = 0; i < numbers.length; i++) {
    const number = view.getFloat64(i * NUMBER_BYTES, true);
    if (!Number.isInteger(number)) return undefined;
    numbers[i] = number;
  }
  return numbers;
}

/**
 * Reads the report at `numbers[at]`. A report on several like calls shows the counter after them all,
 * and the first of them were admitted. For these, `call` picks one, which is told what it would have
 * heard had it asked alone.
 */
function stateOf(
  numbers: readonly number[],
  at: number,
  quota: Quota,
  call?: number,
): CounterState {
  const admitted = numbers[at + REPORT.result]!;
  const passed = call !== undefined && call < admitted;
  const chargedLater = passed ? (admitted - 1 - call) * quota.cost : 0;
  const waitMs = passed ? 0 : numbers[at + REPORT.waitMs]!;
  return {
    remaining: quota.capacity - numbers[at + REPORT.used]! + chargedLater,
    resetMs: numbers[at + REPORT.resetMs]!,
    waitMs: waitMs < 0 ? Infinity : waitMs,
    blockedMs: passed ? 0 : Math.max(0, numbers[at + REPORT.blockedMs]!),
    chargeId: passed || call === undefined ? numbers[at + REPORT.chargeId]! : NO_CHARGE,
    generation: numbers[at + REPORT.generation]!,
    storeTime: numbers[0]!,
    fallback: undefined,
    held: numbers[at + REPORT.pending]!,
  };
}

/** Reads the reports of one operation, which start at `numbers[at]`. */
function resultOf(numbers: readonly number[], at: number, operation: Operation): OperationResult {
  const { claims, callers, change } = operation;
  const result = numbers[at + REPORT.result]!;
  if (result < 0) return NOT_A_COUNTER;
  if (callers.length > 1) {
    return callers.map((_, call) =>
      claims.map(({ quota }, i) => stateOf(numbers, at + i * REPORT.length, quota, call)),
    );
  }
  const states = claims.map(({ quota }, i) => stateOf(numbers, at + i * REPORT.length, quota));
  if (change?.verb !== 'recall') return [states];
  return [[{ ...states[0]!, lastMax: numbers[at + REPORT.used]! > 0 ? result : 0 }]];
}

/** Gives undefined if `data` is not a reply to these operations. It never throws. */
export function decodeReply(operations: readonly Operation[], data: unknown): Reply | undefined {
  const numbers = numbersOf(data);
  const storeTime = numbers?.[0];
  if (!numbers || storeTime === undefined || Math.abs(storeTime) > MAX_TIME) return undefined;
  const results: OperationResult[] = [];
  for (let at = 1; at < numbers.length;) {
    const operation = operations[results.length];
    if (operation === undefined) return undefined;
    const end = at + operation.claims.length * REPORT.length;
    if (end > numbers.length) return undefined;
    if (!operation.change && numbers[at + REPORT.result]! > operation.callers.length) {
      return undefined;
    }
    results.push(resultOf(numbers, at, operation));
    at = end;
  }
  return { storeTime, results };
}
