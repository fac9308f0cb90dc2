import {
  type CallHandler,
  type ExecutionContext,
  Injectable,
  type NestInterceptor,
} from '@nestjs/common';
import { finalize, type Observable, tap } from 'rxjs';
import { type Call, callOf } from './call/call.js';
import type { Outcome } from './call/outcome.js';
import { discardUploadsIfRejected } from './call/uploads.js';
import { followWork } from './call/work.js';
import type { BoundRule } from './rules/parsed-rule.js';
import { Stage } from './rules/sources.js';

// The path of a call:
//
//   @RateLimit → RateLimitInterceptor (key from the arguments) → RateLimiter.consume → store
//                                          a refusal → RateLimitExceptionFilter → 429
//
// Nest shows an interceptor the request, but not the arguments that pipes make of it. So the method
// is wrapped at boot, and this wrapper, its entry, hands the arguments to the interceptor.
// Rules that need no arguments are decided earlier, by RateLimitGuard, with the same `decide`.

/**
 * Decides these rules for a call, all or nothing, and rejects with the exception if they refuse it.
 * With `postponed`, the rules that cannot be read before the guards are put there instead.
 */
export function decide(
  call: Call,
  rules: readonly BoundRule[],
  postponed?: BoundRule[],
): Promise<void> {
  const deciding = decideRules(call, rules, postponed);
  const isBeforeHandler = call.transport.kind === 'http' && !call.hasRun;
  return isBeforeHandler ? discardUploadsIfRejected(deciding, call.context) : deciding;
}

async function decideRules(
  call: Call,
  rules: readonly BoundRule[],
  postponed: BoundRule[] | undefined,
): Promise<void> {
  const reading = call.app.claims.read(rules, call, postponed);
  const limits = Array.isArray(reading) ? reading : await reading;
  if (limits.length === 0) return;
  const decision = await call.consume(limits);
  return call.enforce(decision, limits);
}

/** Keeps a call alive until the other interceptors are done with it, and notes how they answer. */
function followAnswer(call: Call, outcome: Outcome, next: CallHandler): Observable<unknown> {
  const { worksInInterceptor } = call.plan;
  const release = worksInInterceptor ? outcome.hold() : outcome.holdUntilHangUp();
  call.releaseFirstHold?.();
  return next.handle().pipe(
    tap({
      next: (value) => (worksInInterceptor ? outcome.noteResult(value) : outcome.noteAnswer(value)),
      error: (error: unknown) => outcome.noteError(error),
    }),
    finalize(release),
  );
}

/**
 * Decides the rules that read a method's arguments, and follows the calls whose end matters to a
 * rule. The module binds it to the handlers that need it.
 */
@Injectable()
export class RateLimitInterceptor implements NestInterceptor {
  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const call = callOf(context);
    if (!call) return next.handle();
    call.interceptor = this;
    return call.outcome ? followAnswer(call, call.outcome, next) : next.handle();
  }

  /**
   * Takes the arguments from the method's entry, decides the rules that are left, and then runs the
   * method. Where Nest runs no interceptor, as for a provider, the entry calls this by itself.
   *
   * @internal
   */
  enter(call: Call, args: unknown[], method: () => unknown): unknown {
    call.args = args;
    const rules = call.takeRules(Stage.afterPipes);
    const work = (): unknown => {
      for (const index of call.plan.decisionParameters) args[index] = call.decision;
      call.hasRun = true;
      return method();
    };
    if (call.outcome || call.plan.followsCall) {
      return followWork(call, work, rules.length > 0 ? () => decide(call, rules) : undefined);
    }
    if (rules.length === 0) return work();
    // Limits that come with the call may have given it a slot, and then its end matters after all.
    return decide(call, rules).then(() => (call.outcome ? followWork(call, work) : work()));
  }
}
