import { sameQuota } from '../../core/model/claim.js';
import { type Quota } from '../../core/model/rule.js';
import { type Operation } from './operation.js';
import { repeatsCounter } from '../../core/model/claim.js';

/** The driver adds a new counter's position, and stores 32 bits. */
const MAX_SEED = 2 ** 31;

function encodeQuota({ budget, max, capacity, cost, need, held, blockMs }: Quota): string {
  const usual = `${budget.kind} ${budget.window.ms} ${max} ${cost}`;
  if (capacity === max && need === cost && blockMs === 0 && !budget.shadow) return usual;
  return `${usual} ${capacity} ${need} ${held} ${blockMs} ${budget.shadow ? 1 : 0}`;
}

function argumentOf({ change, callers }: Operation): string {
  if (change === undefined) return String(callers.length);
  if ('receipt' in change) {
    return `${change.receipt.chargeId} ${change.receipt.generation} ${change.final}`;
  }
  return 'ms' in change ? String(change.ms) : '';
}

function headingOf(first: Operation, operations: number, isLastRun: boolean): string {
  const { change, claims, callers } = first;
  const verb = change?.verb ?? (repeatsCounter(claims) ? 'decide-twice' : 'decide');
  if (isLastRun && verb === 'decide' && callers.length === 1) return '';
  return `${verb} ${operations * claims.length} ${claims.length} ${argumentOf(first)}`;
}

function isLike(a: Operation, b: Operation): boolean {
  if (a.change || b.change || a.callers.length !== b.callers.length) return false;
  if (a.claims.length !== b.claims.length) return false;
  for (let i = 0; i < a.claims.length; i++) {
    if (!sameQuota(a.claims[i]!.quota, b.claims[i]!.quota)) return false;
  }
  return !repeatsCounter(a.claims) && !repeatsCounter(b.claims);
}

/** The driver's ARGV: see lua/prelude.lua. `clock` follows the seed, if the time is not Redis's. */
export function argsOf(operations: readonly Operation[], clock: string): string[] {
  const args = [Math.floor(Math.random() * MAX_SEED) + clock];
  for (let start = 0, end = 1; start < operations.length; start = end++) {
    const first = operations[start]!;
    while (end < operations.length && isLike(first, operations[end]!)) end++;
    args.push(headingOf(first, end - start, end === operations.length));
    for (const { quota } of first.claims) args.push(encodeQuota(quota));
  }
  return args;
}
