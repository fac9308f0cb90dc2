import type { ExecutionContext, Type } from '@nestjs/common';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import { RateLimitConfigError } from '../../core/input/errors.js';
import { runtimeOf } from './app-handle.js';
import type { Call } from '../call/call.js';
import { impersonate } from '../internals/methods.js';
import { hideLinksFromPipes, CallToken } from '../internals/pipeline-hooks.js';
import { ROUTE_ARGUMENTS, type Site, unwrapped } from '../rules/site.js';
import { resolverInfoOf } from '../transports/graphql.js';
import { callOfRequest, isRequest } from '../transports/http.js';
import { CALL, customParameter } from '../transports/transport.js';

// An interceptor never sees the arguments that pipes produce. So a handler whose rules need them is
// wrapped, and gets one more parameter, the link, by which the wrapper finds the call.

const MARK = 'rate-limit';
/** Nest's number for `@Req()`, which pipes do not see. */
const REQUEST_PARAMETER = 0;

function withoutOurs(records: object): Record<string, { index: number }> {
  const entries = Object.entries(records).filter(([key]) => !key.endsWith(MARK));
  return Object.fromEntries(entries);
}

/** An override would inherit the link of the handler that it overrides, but not its wrapper. */
export function dropInheritedLink({ method, owner, name }: Site): void {
  if (unwrapped.has(method) || !(name in Object.getPrototypeOf(owner))) return;
  const type = owner.constructor;
  const own = withoutOurs((Reflect.getMetadata(ROUTE_ARGUMENTS, type, name) ?? {}) as object);
  // Without any record, Nest passes the transport's default arguments.
  Reflect.defineMetadata(
    ROUTE_ARGUMENTS,
    Object.keys(own).length > 0 ? own : undefined,
    type,
    name,
  );
}

/** Finds the call that Nest is making and takes the link off `args`; undefined for a direct call. */
type CallFinder = (instance: object, args: unknown[]) => Call | undefined;

function callFrom(site: Site, instance: object, context: ExecutionContext): Call | undefined {
  const call =
    site.transport.hasEnhancers(site.method) &&
    (site.transport.callOf(context) as Call | undefined);
  return call || runtimeOf(instance)?.enterLate(site.owner, site.name, context);
}

/** The link is at `index`. Without it, Nest would have passed `count` arguments. */
function finderOf(site: Site, index: number, count: number): CallFinder {
  const isHttp = site.transport.kind === 'http';
  return (instance, args) => {
    if (args.length !== index + 1) return undefined;
    const link = args[index];
    if (isHttp ? isRequest(link) : link instanceof CallToken) {
      args.length = count;
      return link instanceof CallToken
        ? callFrom(site, instance, link.context)
        : (callOfRequest(link) as Call | undefined);
    }
    if (isHttp || site.parameters.variadic) return undefined;
    throw new RateLimitConfigError(
      `${site.label}: it got one argument too many, or a pipe changed the one that links a call ` +
        'to its rate limit. Check that the app has only one copy of @nestjs/core.',
    );
  };
}

/** A resolver without parameter decorators gets GraphQL's own arguments, which are link enough. */
function plainResolverFinder(site: Site): CallFinder {
  return (instance, args) => {
    const info = resolverInfoOf(args);
    // Another resolver may be passing its own arguments on.
    if (!info || (info[CALL] && (info[CALL] as Call).plan.site.name !== site.name))
      return undefined;
    const context = new ExecutionContextHost(args, instance.constructor as Type, site.method);
    context.setType('graphql');
    return callFrom(site, instance, context);
  };
}

/** Adds the link to Nest's records of the parameters, after all that the method declares. */
function addLink(site: Site): CallFinder {
  const { transport, name } = site;
  const records = withoutOurs(site.parameterMetadata);
  if (Object.keys(records).length === 0) {
    if (transport.kind === 'graphql') return plainResolverFinder(site);
    for (const [key, record] of Object.entries(transport.defaultParameters?.(site.method) ?? {})) {
      records[`${key}:${MARK}`] = record;
    }
  }
  const count = Math.max(0, ...Object.values(records).map((record) => record.index + 1));
  const index = Math.max(site.parameters.count, count);
  if (transport.kind !== 'http') hideLinksFromPipes();
  const link =
    transport.kind === 'http'
      ? { [`${REQUEST_PARAMETER}:${index}`]: { index, pipes: [] } }
      : customParameter(index, (context) => new CallToken(context));
  for (const [key, record] of Object.entries(link)) records[`${key}:${MARK}`] = record;
  for (const type of [site.owner.constructor, site.type]) {
    Reflect.defineMetadata(ROUTE_ARGUMENTS, records, type, name);
  }
  return finderOf(site, index, count);
}

/** Wraps a handler, outside all other decorators, so that its call can be decided at its entry. */
export function installEntry(site: Site): void {
  const { method, owner, name } = site;
  if (unwrapped.has(method)) return;
  const findCall = addLink(site);
  const wrapper = impersonate(function (this: unknown, ...args: unknown[]): unknown {
    const call = findCall(this as object, args);
    return call ? call.enter(args, () => method.apply(this, args)) : method.apply(this, args);
  }, method);
  unwrapped.set(wrapper, method);
  Object.defineProperty(owner, name, { value: wrapper, configurable: true, writable: true });
}
