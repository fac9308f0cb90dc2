import { types } from 'node:util';
import type { Type } from '@nestjs/common';
import { defer, finalize, from, isObservable, mergeMap, type Observable, of } from 'rxjs';
import { Reservation } from '../../core/settlement/reservation.js';
import { Call } from '../call/call.js';
import { impersonate, type Method } from '../internals/methods.js';
import { createContext } from '../internals/pipeline-hooks.js';
import { classOf, declaredOn } from '../rules/declarations.js';
import type { Plan } from '../rules/plan.js';
import { type App, handleOf } from './app-handle.js';
import { enter } from './handler-entry.js';

/** Decides one call and then runs the method. `signal` ends a wait. */
type Run = (signal: AbortSignal | undefined) => Promise<unknown>;

const UNSUBSCRIBED = new Error('The subscriber left.');

/** Finds the signal among a method's arguments, bare or as `{ signal }`. */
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

/** Serves a method that does not say what it returns. It can be awaited, subscribed or iterated. */
function asAnything(run: Run, signal: AbortSignal | undefined): Observable<unknown> {
  const result = run(signal);
  // A subscriber may come after the refusal.
  result.catch(() => {});
  let subscriptions = 0;
  const observable = defer(() => (subscriptions++ ? asObservable(run, signal) : flatten(result)));
  return Object.assign(observable, {
    then: result.then.bind(result),
    catch: result.catch.bind(result),
    finally: result.finally.bind(result),
    [Symbol.asyncIterator]: () => asGenerator(() => result, signal),
  });
}

/** The call is decided when the first chunk is asked for. */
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
  return 'subscribe' in prototype ? asObservable : asAnything;
}

/** Where nothing is limited, a `@RateLimitDecision()` parameter that was left out is unlimited. */
function withDecisions(owner: object, name: string, args: unknown[]): unknown[] {
  for (const index of declaredOn(owner, name)!.decisionParameters) {
    args[index] ??= Reservation.combine([]);
  }
  return args;
}

/**
 * Wraps a decorated method so that calls from other code are limited. The wrapper steps aside for
 * handlers, which are limited when Nest calls them, and for objects that belong to no app.
 */
export function limitProviderMethod(owner: object, name: string, method: Method): Method {
  let form: ReturnType<typeof formOf> | undefined;
  const planOf = (runtime: App, instance: unknown): Plan | undefined => {
    const plan = runtime.registry.planOfMethod(classOf(instance as object), owner, name);
    return plan?.site.transport.kind === 'provider' ? plan : undefined;
  };
  return impersonate(function (this: unknown, ...args: unknown[]): unknown {
    const handle = handleOf(this);
    if (!handle || (handle.runtime && !planOf(handle.runtime, this))) {
      return method.apply(this, withDecisions(owner, name, args));
    }
    const run: Run = async (signal) => {
      // A method that is called during the boot waits for the module.
      const runtime = handle.runtime ?? (await handle.ready);
      const plan = planOf(runtime, this);
      if (!plan) return method.apply(this, args);
      const context = createContext('provider', args, plan.site.type, plan.site.method);
      return await enter(new Call(runtime, plan, context, signal), this, method, args);
    };
    form ??= formOf(owner, name, method);
    return form(run, signalIn(args));
  }, method);
}
