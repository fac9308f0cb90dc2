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
/** This number opens a report that has details. No other report starts with a negative one. */
const DETAILS = -1;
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

/** What the script says about one key. */
interface Report {
  readonly result: number;
  readonly pending: number;
  readonly waitMs: number;
  readonly blockedMs: number;
  readonly used: number;
  readonly resetMs: number;
  readonly chargeId: number;
  readonly generation: number;
}

/** Reads the reports that follow the time. Gives undefined if the last one is cut short. */
function reportsOf(numbers: readonly number[]): Report[] | undefined {
  const reports: Report[] = [];
  let at = 1;
  while (at < numbers.length) {
    const hasDetails = numbers[at] === DETAILS;
    if (hasDetails) at++;
    reports.push({
      result: hasDetails ? numbers[at++]! : 1,
      pending: hasDetails ? numbers[at++]! : 0,
      waitMs: hasDetails ? numbers[at++]! : 0,
      blockedMs: hasDetails ? numbers[at++]! : 0,
      used: numbers[at++]!,
      resetMs: numbers[at++]!,
      chargeId: numbers[at++]!,
      generation: numbers[at++]!,
    });
  }
  return at === numbers.length ? reports : undefined;
}

/**
 * A report on several like calls shows the counter after them all, and the first of them were
 * admitted. For these, `call` picks one, which is told what it would have heard had it asked alone.
 */
function stateOf(report: Report, storeTime: number, quota: Quota, call?: number): CounterState {
  const admitted = report.result;
  const passed = call !== undefined && call < admitted;
  const chargedLater = passed ? (admitted - 1 - call) * quota.cost : 0;
  const waitMs = passed ? 0 : report.waitMs;
  return {
    remaining: quota.capacity - report.used + chargedLater,
    resetMs: report.resetMs,
    waitMs: waitMs < 0 ? Infinity : waitMs,
    blockedMs: passed ? 0 : Math.max(0, report.blockedMs),
    chargeId: passed || call === undefined ? report.chargeId : NO_CHARGE,
    generation: report.generation,
    storeTime,
    fallback: undefined,
    held: report.pending,
  };
}

/** Reads the reports of one operation, which start at `reports[first]`. */
function resultOf(
  reports: readonly Report[],
  first: number,
  storeTime: number,
  { claims, callers, change }: Operation,
): OperationResult {
  const { result, used } = reports[first]!;
  if (result < 0) return NOT_A_COUNTER;
  const statesOf = (call?: number): CounterState[] =>
    claims.map(({ quota }, i) => stateOf(reports[first + i]!, storeTime, quota, call));
  if (callers.length > 1) return callers.map((_, call) => statesOf(call));
  if (change?.verb !== 'recall') return [statesOf()];
  return [[{ ...statesOf()[0]!, lastMax: used > 0 ? result : 0 }]];
}

/** Gives undefined if `data` is not a reply to these operations. It never throws. */
export function decodeReply(operations: readonly Operation[], data: unknown): Reply | undefined {
  const numbers = numbersOf(data);
  const reports = numbers && reportsOf(numbers);
  const storeTime = numbers?.[0];
  if (!reports || storeTime === undefined || Math.abs(storeTime) > MAX_TIME) return undefined;
  const results: OperationResult[] = [];
  for (let first = 0; first < reports.length;) {
    const operation = operations[results.length];
    if (operation === undefined || first + operation.claims.length > reports.length)
      return undefined;
    if (!operation.change && reports[first]!.result > operation.callers.length) return undefined;
    results.push(resultOf(reports, first, storeTime, operation));
    first += operation.claims.length;
  }
  return { storeTime, results };
}
