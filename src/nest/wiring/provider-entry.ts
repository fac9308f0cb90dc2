import { types } from 'node:util';
import type { Type } from '@nestjs/common';
import { defer, finalize, from, isObservable, mergeMap, type Observable, of } from 'rxjs';
import { andThen, type MaybePromise } from '../../core/model/store.js';
import { type AppHandle, handleOf } from './app-handle.js';
import { impersonate, type Method } from '../internals/methods.js';
import type { Runtime } from '../runtime.js';

/** Decides one call and then runs the method. `signal` ends a wait. */
type Run = (signal: AbortSignal | undefined) => Promise<unknown>;

const UNSUBSCRIBED = new Error('The subscriber left.');

/** The signal among a method's arguments, bare or as `{ signal }`. */
function signalIn(args: readonly unknown[]): AbortSignal | undefined {
  for (const arg of args) {
    const signal = (arg as { signal?: unknown } | null | undefined)?.signal ?? arg;
    if (signal instanceof AbortSignal) return signal;
  }
  return undefined;
}

function flatten(result: Promise<unknown>): Observable<unknown> {
  return from(result).pipe(mergeMap((value) => (isObservable(value) ? value : of(value))));
}

/** Each subscription is a call, and unsubscribing leaves the queue. */
function asObservable(run: Run, signal: AbortSignal | undefined): Observable<unknown> {
  return defer(() => {
    const unsubscribed = new AbortController();
    const result = run(
      AbortSignal.any(signal ? [signal, unsubscribed.signal] : [unsubscribed.signal]),
    );
    return flatten(result).pipe(finalize(() => unsubscribed.abort(UNSUBSCRIBED)));
  });
}

/** For a method that does not say what it returns: starts now, and can be awaited or subscribed. */
function asEither(run: Run, signal: AbortSignal | undefined): Observable<unknown> {
  const result = run(signal);
  // A subscriber may come after the refusal.
  result.catch(() => {});
  let subscriptions = 0;
  const observable = defer(() => (subscriptions++ ? asObservable(run, signal) : flatten(result)));
  return Object.assign(observable, {
    then: result.then.bind(result),
    catch: result.catch.bind(result),
    finally: result.finally.bind(result),
  });
}

async function* asGenerator(run: Run, signal: AbortSignal | undefined): AsyncGenerator<unknown> {
  return (yield* (await run(signal)) as AsyncGenerator<unknown>) as unknown;
}

/** The wrapper has to answer before the method has run, in the form that its callers expect. */
function formOf(
  owner: object,
  name: string,
  method: Method,
): (run: Run, signal: AbortSignal | undefined) => unknown {
  const returned = Reflect.getOwnMetadata('design:returntype', owner, name) as Type | undefined;
  const prototype = (returned?.prototype ?? {}) as object;
  if (types.isGeneratorFunction(method)) return asGenerator;
  if (types.isAsyncFunction(method) || 'then' in prototype) return (run, signal) => run(signal);
  return 'subscribe' in prototype ? asObservable : asEither;
}

/**
 * Wraps a decorated method so that calls from other code are limited. It steps aside for handlers,
 * which Nest's own calls limit, and for objects that belong to no app.
 */
export function limitProviderMethod(owner: object, name: string, method: Method): Method {
  let form: ReturnType<typeof formOf> | undefined;
  return impersonate(function (this: unknown, ...args: unknown[]): unknown {
    const handle: AppHandle | undefined = handleOf(this);
    const work = (): unknown => method.apply(this, args);
    if (!handle) return work();
    const type = (this as object).constructor as Type;
    if (handle.runtime && !handle.runtime.providerPlan(type, owner, name)) return work();
    const enter = (runtime: Runtime, signal: AbortSignal | undefined): MaybePromise<unknown> => {
      const plan = runtime.providerPlan(type, owner, name);
      return plan ? runtime.providerCall(plan, args, signal).enter(args, work) : work();
    };
    form ??= formOf(owner, name, method);
    return form(
      async (signal) => await andThen(handle.runtime ?? handle.ready, (app) => enter(app, signal)),
      signalIn(args),
    );
  }, method);
}
