import type { LimitStatus } from '../../../core/model/decision.js';
import { escapeText } from '../../../core/model/key.js';
import type { Quota } from '../../../core/model/rule.js';

/** What one limit said about a call, with the numbers that it was given. */
export interface ShownLimit {
  readonly status: LimitStatus;
  readonly quota: Quota;
}

/** Header values by lower-case name. */
export type Headers = Record<string, string>;

function seconds(ms: number): number {
  return Math.ceil(ms / 1000);
}

/** A cost that never fits has no reset to wait for. */
function hasReset({ reason }: LimitStatus): boolean {
  return reason !== 'never-fits';
}

/** A bucket's limit is its `burst`, so that what remains is never more than the limit. */
export function addXRateLimit(headers: Headers, { status, quota }: ShownLimit): void {
  headers['x-ratelimit-limit'] = String(quota.capacity);
  headers['x-ratelimit-remaining'] = String(status.remaining);
  if (hasReset(status)) headers['x-ratelimit-reset'] = String(seconds(status.resetMs));
}

/** A generated name shows a class and a method, so such a rule goes by its numbers. */
function publicNameOf({ budget, max }: Quota): string {
  if (budget.isNamed) return budget.limitName;
  return budget.leased ? `${max}-at-once` : `${max}-per-${budget.window.label}`;
}

/** The time that a quota's capacity is for: the current period, or the time to fill a bucket. */
function spanMsOf({ budget: { window }, max, capacity }: Quota, now: number): number {
  if (!window.isCalendar) return max > 0 ? (window.ms * capacity) / max : window.ms;
  const { start, end } = window.periodAt(now);
  return end - start;
}

/** Follows draft-ietf-httpapi-ratelimit-headers-10, with one list member for each limit. */
export function addIetfFields(headers: Headers, limits: readonly ShownLimit[], now: number): void {
  const policies: string[] = [];
  const states: string[] = [];
  const taken = new Set<string>();
  for (const { status, quota } of limits) {
    const wanted = publicNameOf(quota).replace(/[^ -~]|["\\]/g, escapeText);
    let name = wanted;
    for (let n = 2; taken.has(name); n++) name = `${wanted}-${n}`;
    taken.add(name);
    const { leased } = quota.budget;
    const span = leased ? 'qu="concurrent-requests"' : `w=${seconds(spanMsOf(quota, now))}`;
    const reset = !leased && hasReset(status) ? `;t=${seconds(status.resetMs)}` : '';
    policies.push(`"${name}";q=${quota.capacity};${span}`);
    states.push(`"${name}";r=${status.remaining}${reset}`);
  }
  headers['ratelimit-policy'] = policies.join(', ');
  headers.ratelimit = states.join(', ');
}

const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;

function percentEncode(text: string): string {
  return Buffer.from(text).toString('hex').toUpperCase().replace(/../g, '%$&');
}

/**
 * Adds what an app's `headers` function gave. A character that could end the header, or that is not
 * ASCII, is percent-encoded. Returns the names that were left out because no header can have them.
 */
export function addCustom(headers: Headers, given: object): string[] {
  const invalid: string[] = [];
  for (const [name, value] of Object.entries(given)) {
    if (value === undefined || value === null) continue;
    if (!HEADER_NAME.test(name)) invalid.push(name);
    else headers[name.toLowerCase()] = String(value).replace(/[^ -~]+/g, percentEncode);
  }
  return invalid;
}
