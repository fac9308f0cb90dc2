import { Reservation } from '../../core/settlement/reservation.js';
import { onTurnedAway } from '../internals/pipeline-hooks.js';
import { Stage } from '../rules/sources.js';
import { RateLimitException } from '../transports/exceptions.js';
import type { Call } from './call.js';

// A call that the app's guards turn away must still count, or they could be tried without limit.

/** Charges the rules that were waiting for the guards. A refusal replaces the guard's own answer. */
async function chargePostponed(call: Call): Promise<void> {
  const rules = call.postponed?.splice(0) ?? [];
  const limits = rules.length > 0 ? await call.app.claims.readTurnedAway(rules, call) : [];
  if (limits.length > 0) await call.enforce(await call.consume(limits), limits);
}

/** Makes a call end, and count, if a guard turns it away. */
export function watchVerdict(call: Call): void {
  onTurnedAway(call.context, async (error) => {
    call.outcome?.noteError(error);
    try {
      if (error instanceof RateLimitException) call.postponed = undefined;
      await chargePostponed(call);
    } finally {
      call.releaseFirstHold?.();
    }
  });
}

/** Covers a guard that answers by itself and never gives a verdict, as Passport's redirects do. */
export function chargeIfAnsweredByGuard(call: Call): void {
  if (!call.postponed?.length || call.transport.kind !== 'http') return;
  call.onResponseEnd((whole) => {
    // The answer is out, so a refusal has nobody to go to.
    if (whole) chargePostponed(call).catch(() => {});
  });
}

/**
 * Rules that wait for an upload's body would never count an attempt that a guard turns away. So the
 * client address pays a deposit, which it gets back once the guards are passed.
 */
export async function takeDeposit(call: Call): Promise<void> {
  const { app, plan } = call;
  const waiting = plan.stages[Stage.beforeGuards]!.filter(
    (bound) => !call.stages[Stage.beforeGuards]!.includes(bound) && !bound.rule.budget.shadow,
  );
  const deposits = await Promise.all(waiting.map((bound) => app.claims.deposit(bound, call)));
  const limits = deposits.flat();
  if (limits.length === 0) return;
  const deposit = (call.deposit = await call.consume(limits));
  if (!deposit.allowed) return call.enforce(deposit, limits);
  if (deposit instanceof Reservation) call.onResponseEnd(() => void deposit.settle());
}
