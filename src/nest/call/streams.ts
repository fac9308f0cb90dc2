import { finished, type Readable } from 'node:stream';
import { clearTimeout, setTimeout } from 'node:timers';
import { StreamableFile } from '@nestjs/common';
import type { Method } from '../internals/methods.js';
import type { Outcome } from './outcome.js';
import { StreamFollowers } from './stream-followers.js';

// A stream is observed by giving it methods of its own that report to its followers. The caller
// thus gets the very object that the method returned, with its type and all its members.

/** An iterable may be plain data, such as a page of results. Unread, it holds its call this long. */
const READ_WITHIN_MS = 10_000;
const ABANDONED_CODES: unknown[] = ['ERR_STREAM_PREMATURE_CLOSE', 'ABORT_ERR'];
const WEB_STREAM_READERS = [
  'values',
  Symbol.asyncIterator,
  'pipeTo',
  'pipeThrough',
  'tee',
  'cancel',
];

type Members = Record<PropertyKey, unknown>;

/** Holds the timer of each iterable that nobody has begun to read. */
const unreadTimers = new WeakMap<object, NodeJS.Timeout>();
/** Maps each iterator to its iterable, which it thus keeps from being garbage collected. */
const iterableOf = new WeakMap<object, object>();

function has(value: unknown, ...methods: PropertyKey[]): boolean {
  return methods.every((name) => typeof (value as Members)[name] === 'function');
}

function override(target: object, name: PropertyKey, value: unknown): void {
  const enumerable = Object.prototype.propertyIsEnumerable.call(target, name);
  Reflect.defineProperty(target, name, { value, enumerable, configurable: true, writable: true });
}

/** Gives the object itself, or if it is frozen, a stand-in that can take new methods. */
function extensible<T extends object>(value: T): T {
  return Object.isExtensible(value) ? value : (Object.create(value) as T);
}

function reportEnd(
  followers: StreamFollowers,
  error: NodeJS.ErrnoException | null | undefined,
): void {
  if (!error) followers.complete();
  else if (ABANDONED_CODES.includes(error.code)) followers.abandon();
  else followers.fail(error);
}

function observeNodeStream(stream: Readable, followers: StreamFollowers): void {
  const isReadable = has(stream, 'read');
  finished(stream, { writable: !isReadable }, (error) => reportEnd(followers, error));
  if (!isReadable) return;
  // A listener for 'data' would start the flow before the real reader is there.
  const emit = stream.emit.bind(stream);
  override(stream, 'emit', (event: string, ...args: unknown[]) => {
    if (event === 'data') followers.noteChunk(args[0]);
    return emit(event, ...args);
  });
}

/** Sends every way of reading a web stream through a copy that sees the chunks and buffers none. */
function observeWebStream(stream: ReadableStream<unknown>, followers: StreamFollowers): void {
  let reader: ReadableStreamDefaultReader<unknown> | undefined;
  finished(stream as never, (error) => (error || !reader) && reportEnd(followers, error));
  if (stream.locked) return;
  const [getReader, cancel] = [stream.getReader.bind(stream), stream.cancel.bind(stream)];
  const copy = new ReadableStream(
    {
      async pull(controller) {
        const { done, value } = await (reader ??= getReader()).read();
        if (done) {
          followers.complete();
          controller.close();
        } else {
          followers.noteChunk(value);
          controller.enqueue(value);
        }
      },
      cancel(reason) {
        followers.abandon();
        return reader ? reader.cancel(reason) : cancel(reason);
      },
    },
    { highWaterMark: 0 },
  );
  for (const name of WEB_STREAM_READERS) {
    override(stream, name, (Reflect.get(copy, name) as Method).bind(copy));
  }
  // Only the original can fill a reader's own buffer.
  override(stream, 'getReader', (options?: { mode: 'byob' }) =>
    options?.mode ? getReader(options) : copy.getReader(),
  );
  Reflect.defineProperty(stream, 'locked', { get: () => copy.locked, configurable: true });
}

/** Makes `target` report what the iterator `source` gives. `target` is `source` or its stand-in. */
function observeIterator(target: object, source: object, followers: StreamFollowers): void {
  let pendingSteps = 0;
  for (const verb of ['next', 'return', 'throw']) {
    const original = (source as Members)[verb] as Method | undefined;
    if (!original && verb === 'throw') continue;
    override(target, verb, async (value?: unknown) => {
      // A generator takes `return` only after its next chunk, which may never come.
      if (verb === 'return' && pendingSteps > 0) followers.abandon();
      pendingSteps++;
      try {
        const step = ((await original?.call(source, value)) ?? {
          done: true,
          value,
        }) as IteratorResult<unknown>;
        const isChunk = !step.done || (verb === 'next' && step.value !== undefined);
        if (isChunk) followers.noteChunk(step.value);
        if (step.done && verb === 'next') followers.complete();
        else if (step.done) followers.abandon();
        return step;
      } catch (error) {
        followers.fail(error);
        throw error;
      } finally {
        pendingSteps--;
      }
    });
  }
}

function observeIterable(target: object, source: Members, followers: StreamFollowers): void {
  // The stream of the `openai` package also has `iterator`, which its `tee` reads from.
  const openers = [
    Symbol.asyncIterator,
    ...(Object.hasOwn(source, 'iterator') ? ['iterator'] : []),
  ];
  for (const name of openers.filter((opener) => has(source, opener))) {
    const open = source[name] as Method;
    override(target, name, (...args: unknown[]) => {
      const iterator = open.apply(source, args) as object;
      clearTimeout(unreadTimers.get(target));
      if (iterableOf.get(iterator) === target) return iterator;
      const observed = Object.create(iterator) as object;
      observeIterator(observed, iterator, followers);
      iterableOf.set(observed, target);
      return observed;
    });
  }
  const signal = (source.controller as Partial<AbortController> | undefined)?.signal;
  if (signal instanceof AbortSignal) abandonOnAbort(signal, followers);
}

function abandonOnAbort(signal: AbortSignal, followers: StreamFollowers): void {
  signal.addEventListener('abort', () => followers.abandon(), { once: true });
}

/** A cursor may have a `next` of its own, and still be iterated through a separate generator. */
function isOwnIterator(iterable: object): boolean {
  return (
    has(iterable, 'next') &&
    (iterable as AsyncIterable<unknown>)[Symbol.asyncIterator]() === iterable
  );
}

/** The timer keeps the iterable alive, so that `finalCost` can still be asked about it. */
function releaseIfUnread(iterable: object, release: () => void): void {
  const giveUp = (): void => {
    release();
    unreadTimers.delete(iterable);
  };
  unreadTimers.set(iterable, setTimeout(giveUp, READ_WITHIN_MS).unref());
}

/**
 * Tells `outcome` of each chunk and of the end, if `result` is a stream of any kind. Returns what the
 * caller is to get, or undefined for other results. If the stream `holds` the call, the call lasts
 * until the stream ends or the caller hangs up.
 */
export function followStream(result: object, outcome: Outcome, holds: boolean): object | undefined {
  const stream = result instanceof StreamableFile ? result.getStream() : result;
  const follow = (
    target: object,
    observe: (followers: StreamFollowers) => void,
  ): (() => void) | undefined => {
    const release = holds ? outcome.holdUntilHangUp() : undefined;
    StreamFollowers.of(target, observe).add(outcome, release);
    return release;
  };
  if (has(stream, 'pipe', 'on')) {
    outcome.noteStream(result);
    follow(stream, (followers) => observeNodeStream(stream as Readable, followers));
    return result;
  }
  if (stream instanceof ReadableStream) {
    outcome.noteStream(result);
    follow(stream, (followers) => observeWebStream(stream, followers));
    return result;
  }
  if (!has(stream, Symbol.asyncIterator)) return undefined;
  const target = extensible(stream);
  if (isOwnIterator(stream)) {
    follow(target, (followers) => observeIterator(target, stream, followers));
  } else {
    outcome.noteStream(target);
    const release = follow(target, (followers) =>
      observeIterable(target, stream as Members, followers),
    );
    if (release) releaseIfUnread(target, release);
  }
  return target;
}
