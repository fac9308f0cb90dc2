import {
  type CallHandler,
  type ExecutionContext,
  Injectable,
  type NestInterceptor,
} from '@nestjs/common';
import { defer, finalize, from, mergeMap, type Observable, tap } from 'rxjs';
import { type Call, callOf } from './call/call.js';
import { Stage } from './rules/sources.js';

function decideAndHandle(call: Call, next: CallHandler): Observable<unknown> {
  const decided = call.advance(Stage.afterGuards);
  return decided ? from(decided).pipe(mergeMap(() => next.handle())) : next.handle();
}

/**
 * Decides the rules that need the user, and sees the call out. Those that need the arguments follow
 * at the method's entry. The module attaches it to the handlers that need it.
 */
@Injectable()
export class RateLimitInterceptor implements NestInterceptor {
  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const call = callOf(context);
    if (!call) return next.handle();
    const { outcome } = call;
    if (!outcome) return decideAndHandle(call, next);
    const release = outcome.hold();
    call.onIntercepted?.();
    return defer(() => decideAndHandle(call, next)).pipe(
      tap({ error: (error: unknown) => outcome.noteError(error) }),
      finalize(release),
    );
  }
}
