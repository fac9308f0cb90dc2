import { isObservable } from 'rxjs';
import type { Call } from './call.js';
import { followObservable } from './observables.js';
import { Ending, type Outcome } from './outcome.js';
import { followStream } from './streams.js';

function followResult({ plan, transport }: Call, outcome: Outcome, result: unknown): unknown {
  if (plan.worksInInterceptor) return result;
  if (isObservable(result)) {
    return followObservable(result, outcome, transport.kind !== 'provider' && !plan.isEventStream);
  }
  // On HTTP the response says when a stream is over, since Nest may never read or close it.
  const holds = transport.kind !== 'http';
  const stream = typeof result === 'object' && result && followStream(result, outcome, holds);
  if (!stream) outcome.noteResult(result);
  return stream || result;
}

/** Nest still runs a handler whose caller gave up during the pipes, when its slots are gone. */
async function resume(call: Call, outcome: Outcome): Promise<void> {
  outcome.note(Ending.abandoned);
  const { slots } = call;
  call.slots = undefined;
  if (slots) await call.enforce(await call.consume(slots), slots);
}

/** Runs `admit` and then the method, and keeps the call alive for as long as its work lasts. */
export async function followWork(
  call: Call,
  work: () => unknown,
  admit?: () => Promise<void>,
): Promise<unknown> {
  const outcome = call.follow();
  const release = outcome.hold();
  call.releaseFirstHold?.();
  outcome.noteAttempt();
  try {
    if (outcome.hasSettled) await resume(call, outcome);
    if (admit) await admit();
    // A gRPC handler that is given a stream may return long before that stream ends.
    const closed = call.transport.closeSignal?.(call.context);
    if (closed && !closed.aborted) closed.addEventListener('abort', outcome.hold());
    return followResult(call, outcome, await work());
  } catch (error) {
    outcome.noteError(error);
    outcome.methodThrew = true;
    throw error;
  } finally {
    release();
  }
}
