import { finished, type Readable, Stream } from 'node:stream';
import { clearTimeout, setTimeout } from 'node:timers';
import { isObservable, Observable } from 'rxjs';
import { Ending, type Outcome } from './outcome.js';

/** How long a returned Observable counts as running before anyone subscribes. */
const SUBSCRIBE_WITHIN_MS = 1000;
/** How long an abandoned Observable that has given nothing yet is left to finish. */
const LINGER_MS = 60_000;

export interface WorkStyle {
  /** Unsubscribing means a timeout or a lost client, not that the work has stopped. */
  readonly lingers: boolean;
  /** Something else already waits for a streamed result. */
  readonly streamsAreFollowed: boolean;
}

function followObservable(
  source: Observable<unknown>,
  outcome: Outcome,
  lingers: boolean,
): Observable<unknown> {
  const releaseUnsubscribed = outcome.hold();
  const unsubscribedTimer = setTimeout(releaseUnsubscribed, SUBSCRIBE_WITHIN_MS).unref();
  return new Observable((subscriber) => {
    const release = outcome.hold();
    clearTimeout(unsubscribedTimer);
    releaseUnsubscribed();
    let last: { value: unknown } | undefined;
    let finishedByItself = false;
    let lingerTimer: NodeJS.Timeout | undefined;
    const finish = (): void => {
      finishedByItself = true;
      clearTimeout(lingerTimer);
      release();
    };
    const stop = (): void => {
      inner.unsubscribe();
      finish();
    };
    const inner = source.subscribe({
      next: (value) => {
        last = { value };
        if (!lingerTimer) return subscriber.next(value);
        outcome.noteResult(value);
        stop();
      },
      error: (error: unknown) => {
        outcome.noteError(error);
        finish();
        subscriber.error(error);
      },
      complete: () => {
        if (last) outcome.noteResult(last.value);
        finish();
        subscriber.complete();
      },
    });
    return () => {
      if (finishedByItself) return;
      // A caller that took a value and left, as `firstValueFrom` does, has had its result.
      if (last && !lingers) outcome.noteResult(last.value);
      else outcome.note(Ending.abandoned);
      if (lingers && !last) lingerTimer = setTimeout(stop, LINGER_MS).unref();
      else stop();
    };
  });
}

function isAsyncIterator(value: unknown): value is AsyncIterableIterator<unknown> {
  const iterator = value as Partial<AsyncIterableIterator<unknown>> | null | undefined;
  return typeof iterator?.next === 'function' && Symbol.asyncIterator in iterator;
}

function followIterator(
  source: AsyncIterableIterator<unknown>,
  outcome: Outcome,
): AsyncIterableIterator<unknown> {
  const release = outcome.hold();
  let last: unknown;
  const step = async (
    verb: 'next' | 'return' | 'throw',
    value: unknown,
  ): Promise<IteratorResult<unknown>> => {
    try {
      const result = (await source[verb]?.(value)) ?? { done: true, value };
      if (!result.done) last = result.value;
      else if (verb === 'next') outcome.noteResult(result.value ?? last);
      else outcome.note(Ending.abandoned);
      if (result.done) release();
      return result;
    } catch (error) {
      outcome.noteError(error);
      release();
      throw error;
    }
  };
  return {
    next: (value?: unknown) => step('next', value),
    return: (value?: unknown) => step('return', value),
    throw: (error?: unknown) => step('throw', error),
    [Symbol.asyncIterator]() {
      return this;
    },
  };
}

/** Keeps `outcome` open for as long as a method's result is still being produced. */
export function followResult(result: unknown, outcome: Outcome, style: WorkStyle): unknown {
  if (isObservable(result)) return followObservable(result, outcome, style.lingers);
  if (!style.streamsAreFollowed) {
    if (isAsyncIterator(result)) return followIterator(result, outcome);
    if (result instanceof Stream || result instanceof ReadableStream) {
      const release = outcome.hold();
      finished(result as Readable, (error) => {
        if (error) outcome.noteError(error);
        release();
      });
    }
  }
  outcome.noteResult(result);
  return result;
}
