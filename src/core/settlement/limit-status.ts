import { type Claim, isUnlimited } from '../model/claim.js';
import type { LimitStatus, RefusalReason } from '../model/decision.js';
import { type CounterState, delayOf } from '../model/store.js';

/** Nobody knows when a running call will end, so a caller that depends on one is told this time. */
const RUNNING_CALL_RETRY_MS = 1000;

/** This status stands in for the tightest limit of a call that no rule applied to. */
export const NO_LIMIT: LimitStatus = {
  allowed: true,
  name: '',
  max: Infinity,
  remaining: Infinity,
  used: 0,
  resetMs: 0,
  retryAfterMs: 0,
  reason: undefined,
  degraded: false,
  shadow: false,
};

/** Whether a claim that does not fit would fit if the calls that still run gave their units back. */
export function waitsForRunningCalls({ quota }: Claim, state: CounterState): boolean {
  if (state.waitMs === 0 || state.waitMs === Infinity) return false;
  if (quota.budget.leased) return true;
  const { held = 0 } = state;
  return held > 0 && quota.rule.settings.count !== 'all' && state.remaining + held >= quota.need;
}

function reasonOf(state: CounterState): RefusalReason {
  if (state.waitMs === Infinity) return 'never-fits';
  if (state.blockedMs > 0) return 'blocked';
  return state.fallback === 'deny' ? 'unavailable' : 'limit';
}

/** Turns a store's answer to one claim into what users are told. */
export function statusOf(claim: Claim, state: CounterState): LimitStatus {
  const { budget, max, capacity } = claim.quota;
  const unlimited = isUnlimited(claim);
  const remaining = unlimited ? Infinity : Math.max(0, state.remaining);
  let { resetMs } = state;
  let retryAfterMs = delayOf(state);
  if (budget.leased) resetMs = remaining > 0 ? 0 : RUNNING_CALL_RETRY_MS;
  if (waitsForRunningCalls(claim, state)) {
    const waitMs = budget.leased ? Infinity : state.waitMs;
    retryAfterMs = Math.max(Math.min(waitMs, RUNNING_CALL_RETRY_MS), state.blockedMs);
    resetMs = Math.min(resetMs, RUNNING_CALL_RETRY_MS);
  }
  const reason = retryAfterMs > 0 ? reasonOf(state) : undefined;
  return {
    allowed: reason === undefined,
    name: budget.limitName,
    max,
    remaining: state.blockedMs > 0 ? 0 : remaining,
    used: unlimited ? 0 : (state.used ?? capacity - state.remaining),
    resetMs: reason === 'blocked' ? retryAfterMs : resetMs,
    retryAfterMs,
    reason,
    degraded: state.fallback !== undefined,
    shadow: budget.shadow,
  };
}
