import type { ExecutionContext } from '@nestjs/common';
import { type Decision, isTighter, type LimitStatus } from '../../core/model/decision.js';
import { Reservation } from '../../core/settlement/reservation.js';
import { escapeText } from '../../core/model/key.js';
import type { Budget } from '../../core/model/budget.js';
import { retryAfterOf } from './exceptions.js';
import { type HttpResponse, setHeader } from './transport.js';

export const HEADER_STYLES = ['x-ratelimit', 'ietf', 'both', 'false'] as const;
export type HeaderStyle = (typeof HEADER_STYLES)[number];

/** Gives the headers of an answer, in place of the built-in ones. */
export type HeadersFunction = (decision: Decision, context: ExecutionContext) => unknown;

const SHOWN = Symbol('RateLimitsShown');
const LAST = Symbol('RateLimitRefusalShown');

interface Shown {
  readonly status: LimitStatus;
  readonly budget: Budget;
}

function seconds(ms: number): string {
  return String(Math.ceil(ms / 1000));
}

/** As in draft-ietf-httpapi-ratelimit-headers-10: one list member for each rule. */
function setIetfHeaders(response: HttpResponse, shown: readonly Shown[]): void {
  const [policies, states]: [string[], string[]] = [[], []];
  for (const { status, budget } of shown) {
    const name = `"${status.name.replace(/[^ -~]|["\\]/g, escapeText)}"`;
    const slots = budget.leased;
    const span = slots ? 'qu="concurrent-requests"' : `w=${seconds(budget.window.ms)}`;
    policies.push(`${name};q=${status.max};${span}`);
    states.push(`${name};r=${status.remaining}${slots ? '' : `;t=${seconds(status.resetMs)}`}`);
  }
  setHeader(response, 'ratelimit-policy', policies.join(', '));
  setHeader(response, 'ratelimit', states.join(', '));
}

/** Sets the headers of a decision, taking in those that this response has already been through. */
export function showDecision(
  response: HttpResponse & { [SHOWN]?: Shown[]; [LAST]?: Decision },
  decision: Decision,
  style: HeaderStyle,
): void {
  // The filter comes after the guard or interceptor that has already shown a refusal.
  if (response[LAST] === decision) return;
  if (!decision.allowed) response[LAST] = decision;
  const retryAfter = decision.allowed ? undefined : retryAfterOf(decision);
  if (retryAfter !== undefined) setHeader(response, 'retry-after', String(retryAfter));
  if (style === 'false' || !(decision instanceof Reservation)) return;
  const shown = (response[SHOWN] ??= []);
  Reservation.claimsOf(decision).forEach(({ quota: { budget } }, i) => {
    const status = decision.limits[i]!;
    if (status.shadow || status.reason === 'unavailable') return;
    const earlier = shown.findIndex((each) => each.budget === budget);
    if (earlier < 0) shown.push({ status, budget });
    else if (isTighter(status, shown[earlier]!.status)) shown[earlier] = { status, budget };
  });
  if (shown.length === 0) return;
  if (style !== 'x-ratelimit') setIetfHeaders(response, shown);
  if (style === 'ietf') return;
  const { status } = shown.reduce((a, b) => (isTighter(b.status, a.status) ? b : a));
  setHeader(response, 'x-ratelimit-limit', String(status.max));
  setHeader(response, 'x-ratelimit-remaining', String(status.remaining));
  setHeader(response, 'x-ratelimit-reset', seconds(status.resetMs));
}
