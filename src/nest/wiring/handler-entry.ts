import type { ExecutionContext } from '@nestjs/common';
import { RateLimitConfigError } from '../../core/input/errors.js';
import { Call, callOf } from '../call/call.js';
import {
  customParameter,
  type ParameterRecords,
  parameterRecordsOf,
  requestParameter,
  setParameterRecords,
} from '../internals/metadata.js';
import { impersonate, type Method } from '../internals/methods.js';
import { CallToken, createContext, hideTokensFromPipes } from '../internals/pipeline-hooks.js';
import { classOf } from '../rules/declarations.js';
import { type Site, unwrapped } from '../rules/site.js';
import { oncePerEvent } from '../transports/brokers/refused-message.js';
import { resolverInfoOf } from '../transports/graphql.js';
import { callOfRequest, isRequest } from '../transports/http.js';
import { CALL } from '../transports/transport.js';
import { handleOf } from './app-handle.js';

// An interceptor never sees the arguments that pipes produce. So a handler whose rules need them is
// wrapped in an entry, and gets one more parameter: the token, by which the entry finds the call.
// On HTTP the token is the request.

/** This ends the keys of the parameter records that we add. */
const OURS = 'rate-limit';

/** Finds the call that Nest is making, and takes the token off `args`. A direct call has none. */
type CallFinder = (instance: object, args: unknown[]) => Call | undefined;

const finders = new WeakMap<Method, CallFinder>();

function declaredRecordsOf(type: object, name: string): ParameterRecords {
  const records = Object.entries(parameterRecordsOf(type, name));
  return Object.fromEntries(records.filter(([key]) => !key.endsWith(OURS)));
}

function markAsOurs(records: ParameterRecords): ParameterRecords {
  return Object.fromEntries(
    Object.entries(records).map(([key, record]) => [`${key}:${OURS}`, record]),
  );
}

/** An override would inherit the token of the handler that it overrides, but not its entry. */
export function dropInheritedToken({ method, owner, name }: Site): void {
  if (unwrapped.has(method) || !(name in Object.getPrototypeOf(owner))) return;
  setParameterRecords(owner.constructor, name, declaredRecordsOf(owner.constructor, name));
}

/** Gives the call that our guard has started, or else starts one. */
function callFrom(site: Site, instance: object, context: ExecutionContext): Call | undefined {
  const started = site.transport.hasEnhancers(site.method) ? callOf(context) : undefined;
  if (started) return started;
  const runtime = handleOf(instance)?.runtime;
  const type = classOf(instance);
  const plan = runtime?.registry.planOfMethod(type, site.owner, site.name);
  if (!runtime || !plan) return undefined;
  return new Call(
    runtime,
    plan,
    createContext(context.getType(), context.getArgs(), type, site.method),
  );
}

/** The token is at `index`. Without it, Nest would have passed `count` arguments. */
function tokenFinder(site: Site, index: number, count: number): CallFinder {
  const isHttp = site.transport.kind === 'http';
  return (instance, args) => {
    if (args.length !== index + 1) return undefined;
    const token = args[index];
    if (isHttp ? isRequest(token) : token instanceof CallToken) {
      args.length = count;
      return token instanceof CallToken
        ? callFrom(site, instance, token.context)
        : (callOfRequest(token) as Call | undefined);
    }
    if (isHttp || site.parameters.variadic) return undefined;
    throw new RateLimitConfigError(
      `${site.label}: it got one argument too many, or a pipe changed the one that links a call ` +
        'to its rate limit. Check that the app has only one copy of @nestjs/core.',
    );
  };
}

/** A resolver without parameter decorators gets GraphQL's own arguments, and needs no token. */
function plainResolverFinder(site: Site): CallFinder {
  return (instance, args) => {
    const info = resolverInfoOf(args);
    const started = info?.[CALL] as Call | undefined;
    // Another resolver may be passing its own arguments on.
    if (!info || (started && started.plan.site.name !== site.name)) return undefined;
    return callFrom(site, instance, createContext('graphql', [...args], site.type, site.method));
  };
}

/** Adds the token to Nest's records of the parameters, after all that the method declares. */
function addToken(site: Site): CallFinder {
  const { transport, name } = site;
  let records = declaredRecordsOf(site.type, name);
  if (Object.keys(records).length === 0) {
    if (transport.kind === 'graphql') return plainResolverFinder(site);
    records = markAsOurs(transport.defaultParameters?.(site.method) ?? {});
  }
  const count = Math.max(0, ...Object.values(records).map((record) => record.index + 1));
  const index = Math.max(site.parameters.count, count);
  if (transport.kind !== 'http') hideTokensFromPipes();
  const token =
    transport.kind === 'http'
      ? requestParameter(index)
      : customParameter(index, (context) => new CallToken(context));
  for (const type of [site.owner.constructor, site.type]) {
    setParameterRecords(type, name, { ...records, ...markAsOurs(token) });
  }
  return tokenFinder(site, index, count);
}

/** Hands a call and its arguments to the interceptor, which runs `method` if the call is admitted. */
export function enter(call: Call, instance: unknown, method: Method, args: unknown[]): unknown {
  const interceptor = call.interceptor ?? call.app.interceptor;
  return interceptor.enter(call, args, () => method.apply(instance, args));
}

function wrap(method: Method, name: string, findCall: CallFinder | undefined): Method {
  const run = (instance: unknown, args: unknown[]): unknown => {
    const call = findCall?.(instance as object, args);
    return call ? enter(call, instance, method, args) : method.apply(instance, args);
  };
  return function (this: unknown, ...args: unknown[]): unknown {
    const token = args.at(-1);
    if (!findCall || !(token instanceof CallToken)) return run(this, args);
    return oncePerEvent(token.context, name, () => run(this, args));
  };
}

/** Wraps a handler in its entry, outside all other decorators. */
export function installEntry(site: Site): void {
  const { method, owner, name } = site;
  if (unwrapped.has(method)) return;
  const findCall = addToken(site);
  const entry = impersonate(wrap(method, name, findCall), method);
  unwrapped.set(entry, method);
  finders.set(entry, findCall);
  Object.defineProperty(owner, name, { value: entry, configurable: true, writable: true });
}

/** Wraps `replacement` in an entry like that of `handler`, or in an empty one if that has none. */
export function withEntryOf(handler: Method, name: string, replacement: Method): Method {
  return wrap(replacement, name, finders.get(handler));
}
