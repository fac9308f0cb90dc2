import type { ExecutionContext, Type } from '@nestjs/common';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import { RateLimitConfigError } from '../core/errors.js';
import { runtimeOf } from './app-handle.js';
import type { Call } from './call.js';
import { impersonate } from './declarations.js';
import { ROUTE_ARGUMENTS, type Site, unwrapped } from './site.js';
import { resolverInfoOf } from './transports/graphql.js';
import { callOfRequest } from './transports/http.js';
import { customParameter } from './transports/transport.js';

// An interceptor never sees the arguments that pipes produce. So a handler whose rules need them is
// wrapped, and gets one more parameter, the link, by which the wrapper finds the call.

const MARK = 'rate-limit';
/** Nest's number for `@Req()`, which pipes do not see. */
const REQUEST_PARAMETER = 0;

/** Off HTTP, global pipes get the link too. They leave a function alone, where they copy objects. */
type Link = (() => void) & { context?: ExecutionContext };

function linkTo(context: ExecutionContext): Link {
  return Object.assign(() => {}, { context });
}

function withoutOurs(records: object): Record<string, { index: number }> {
  const entries = Object.entries(records).filter(([key]) => !key.endsWith(MARK));
  return Object.fromEntries(entries);
}

/** A subclass that overrides a wrapped handler inherits the link, but not the wrapper. */
export function dropInheritedLink(site: Site): void {
  const records = site.parameterMetadata;
  if (unwrapped.has(site.method) || !Object.keys(records).some((key) => key.endsWith(MARK))) return;
  const own = withoutOurs(records);
  // Without any record, Nest passes the transport's default arguments.
  const cleaned = Object.keys(own).length > 0 ? own : undefined;
  Reflect.defineMetadata(ROUTE_ARGUMENTS, cleaned, site.type, site.name);
}

/** Finds the call that Nest is making and takes the link off `args`; undefined for a direct call. */
type CallFinder = (instance: object, args: unknown[]) => Call | undefined;

function callFrom(site: Site, instance: object, context: ExecutionContext): Call | undefined {
  const call = site.transport.hasEnhancers(site.method) && site.transport.callOf(context);
  return call || runtimeOf(instance)?.enterLate(site.owner, site.name, context);
}

function finderOf(site: Site, index: number): CallFinder {
  if (site.transport.kind === 'http') {
    return (_instance, args) => {
      const call = args.length === index + 1 ? callOfRequest(args[index]) : undefined;
      if (call) args.pop();
      return call;
    };
  }
  return (instance, args) => {
    if (args.length !== index + 1) return undefined;
    const context = (args.pop() as Link | undefined)?.context;
    if (context) return callFrom(site, instance, context);
    throw new RateLimitConfigError(
      `${site.label}: a global pipe changed the argument that links this call to its rate limit. ` +
        "Have the pipe pass arguments of type 'custom' through.",
    );
  };
}

/** A resolver without parameter decorators gets GraphQL's own arguments, which are link enough. */
function plainResolverFinder(site: Site): CallFinder {
  return (instance, args) => {
    if (!resolverInfoOf(args)) return undefined;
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
  const index = Math.max(site.parameters.count, ...Object.values(records).map((r) => r.index + 1));
  const link =
    transport.kind === 'http'
      ? { [`${REQUEST_PARAMETER}:${index}`]: { index, pipes: [] } }
      : customParameter(index, linkTo);
  for (const [key, record] of Object.entries(link)) records[`${key}:${MARK}`] = record;
  for (const type of [site.owner.constructor, site.type]) {
    Reflect.defineMetadata(ROUTE_ARGUMENTS, records, type, name);
  }
  return finderOf(site, index);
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
