// Writes the arguments of lua/decide.lua and lua/change.lua, which document them.
import { type Claim, repeatsCounter, sameCounter, sameQuota } from '../../core/model/claim.js';
import type { Quota } from '../../core/model/rule.js';
import type { Change } from '../../core/model/store.js';
import type { Operation } from './operation.js';
import type { Entry } from './scripts.js';
import type { ServerClock } from './server-clock.js';

/** The script adds a key's position to the seed, and stores 32 bits. */
const MAX_SEED = 2 ** 30;
/** An unlimited claim is sent with this `max`, which a stored counter can hold. */
const MAX_UNITS = 2 ** 47;

function hasDefaults({ budget, max, capacity, cost, need, held, blockMs, onGrid }: Quota): boolean {
  const isPlain = !budget.shadow && !budget.window.isCalendar && !onGrid;
  return isPlain && capacity === max && need === cost && held === 0 && blockMs === 0;
}

/** `sameAs` counts from 1, and is 0 if no earlier claim has this counter. */
function encodeClaim(quota: Quota, sameAs: number, clock: ServerClock): string {
  const { budget, max, capacity, cost, need, held, blockMs, onGrid } = quota;
  const { window } = budget;
  const basics = `${budget.kind} ${window.ms} ${Math.min(max, MAX_UNITS)} ${cost}`;
  if (sameAs === 0 && hasDefaults(quota)) return basics;
  const amounts = `${Math.min(capacity, MAX_UNITS)} ${need} ${held} ${blockMs}`;
  const claim = `${basics} ${amounts} ${Number(budget.shadow)} ${Number(onGrid)} ${sameAs}`;
  if (!window.isCalendar) return claim;
  if (window.given) return `${claim} ${window.given.start} ${window.given.end}`;
  const { start, end } = window.periodAt(clock.now());
  return `${claim} ${start} ${end} ${window.periodAt(end).end}`;
}

function sameAsOf(claims: readonly Claim[], index: number): number {
  for (let i = 0; i < index; i++) if (sameCounter(claims[i]!, claims[index]!)) return i + 1;
  return 0;
}

function encodeChange(change: Change | undefined): string {
  if (change === undefined) return 'decide';
  switch (change.verb) {
    case 'block':
      return `block ${change.ms}`;
    case 'charge':
      return `charge ${Math.round(change.ageMs)}`;
    case 'amend':
    case 'renew':
      return `${change.verb} ${change.final} ${change.receipt.chargeId} ${change.receipt.generation}`;
    default:
      return change.verb;
  }
}

/** Whether two decisions differ only in their keys, and so can share a run. */
function isLike(a: Operation, b: Operation): boolean {
  if (a.change || b.change || a.callers.length !== b.callers.length) return false;
  if (a.claims.length !== b.claims.length) return false;
  for (let i = 0; i < a.claims.length; i++) {
    if (!sameQuota(a.claims[i]!.quota, b.claims[i]!.quota)) return false;
  }
  return !repeatsCounter(a.claims) && !repeatsCounter(b.claims);
}

export function encodeArgs(
  entry: Entry,
  operations: readonly Operation[],
  clock: ServerClock,
): string[] {
  const seed = Math.floor(Math.random() * MAX_SEED);
  const args = [clock.usesOwnClock ? `${seed} ${clock.now()} ${clock.extraLifeMs}` : `${seed}`];
  for (let start = 0, end = 1; start < operations.length; start = end++) {
    const first = operations[start]!;
    const { change, claims, callers } = first;
    while (end < operations.length && isLike(first, operations[end]!)) end++;
    if (entry === 'change') args.push(encodeChange(change));
    const isDefaultRun = end === operations.length && callers.length === 1;
    args.push(isDefaultRun ? '' : `${end - start} ${claims.length} ${callers.length}`);
    for (let i = 0; i < claims.length; i++) {
      args.push(encodeClaim(claims[i]!.quota, sameAsOf(claims, i), clock));
    }
  }
  return args;
}
