import type { Type } from '@nestjs/common';
import { copyMessageMetadata } from '../internals/handler-metadata.js';
import { bindEnhancer, type EnhancerKind, enhancersOf } from '../internals/metadata.js';
import { impersonate, type Method } from '../internals/methods.js';
import { chooseMessageHandlers } from '../internals/microservice-servers.js';
import { chooseRouteHandlers, keepOutermost, watchGuards } from '../internals/pipeline-hooks.js';
import { classOf } from '../rules/declarations.js';
import type { Plan } from '../rules/plan.js';
import type { Site } from '../rules/site.js';
import { watchConnections } from '../transports/websocket.js';
import { dropInheritedToken, installEntry, withEntryOf } from './handler-entry.js';

/** The enhancers that are bound at boot. Apps share their classes, so these hold no app's state. */
export interface Enhancers {
  /** The class of the guard that starts a call. Nest constructs it for each app. */
  readonly firstGuard: Type;
  readonly lastGuard: object;
  readonly interceptor: object;
  readonly filter: object;
}

/** A limited handler as it was prepared, and the enhancers of ours that it was given. */
interface PreparedHandler {
  readonly handler: Method;
  readonly enhancers: Enhancers;
}

/** The limited routes and message handlers of each controller, by the method's name. */
const preparedHandlers = new WeakMap<object, Map<string, PreparedHandler>>();

/**
 * A constructor or `instrument.instanceDecorator` may have put a function of its own in the place of
 * a limited handler. That function gets the handler's name, entry and enhancers.
 */
function restoreLimits(instance: object, name: string, replacement: Method): Method {
  const prepared = preparedHandlers.get(classOf(instance))?.get(name);
  if (!prepared || prepared.handler === replacement) return replacement;
  const restored = impersonate(withEntryOf(prepared.handler, name, replacement), replacement);
  Object.defineProperty(restored, 'name', { value: name });
  copyMessageMetadata(prepared.handler, restored);
  const restore = (kind: EnhancerKind, enhancer: object, place: 'first' | 'last'): void => {
    if (!enhancersOf(kind, prepared.handler).includes(enhancer)) return;
    bindEnhancer(kind, restored, enhancer, place);
  };
  restore('guards', prepared.enhancers.lastGuard, 'last');
  restore('interceptors', prepared.enhancers.interceptor, 'first');
  restore('filters', prepared.enhancers.filter, 'first');
  return restored;
}

function rememberHandler({ type, name, method }: Site, enhancers: Enhancers): void {
  const handlers = preparedHandlers.get(type) ?? new Map<string, PreparedHandler>();
  preparedHandlers.set(type, handlers.set(name, { handler: method, enhancers }));
}

function attachPlan(plan: Plan, enhancers: Enhancers): void {
  const { site } = plan;
  const { transport } = site;
  // Nest binds no guard to a gateway that it did not construct. The entry then decides all rules.
  if (plan.needsEntry || transport.needsOwnEnhancers) installEntry(site);
  if (!plan.guarded) return;
  if (transport.kind === 'ws') watchConnections(site.type);
  if (transport.needsOwnEnhancers) bindEnhancer('guards', site.type, enhancers.firstGuard, 'first');
  if (plan.needsLastGuard) {
    bindEnhancer('guards', site.method, enhancers.lastGuard, 'last');
    watchGuards();
  }
  if (plan.needsInterceptor) {
    bindEnhancer('interceptors', site.method, enhancers.interceptor, 'first');
    // An interceptor outside ours could answer from a cache, and the call would never end.
    if (plan.followsCall || plan.mayTakeSlots) keepOutermost(enhancers.interceptor);
  }
  // Nest takes gateway handlers and resolvers from the prototype, where nothing replaces them.
  if (transport.kind === 'http' || transport.kind === 'rpc') rememberHandler(site, enhancers);
  if (transport.kind === 'http') chooseRouteHandlers(restoreLimits);
}

/** Keeps the limits of wrapped message handlers. Await it before Nest binds the app's handlers. */
export async function watchMessageHandlers(plans: readonly Plan[]): Promise<void> {
  const hasAny = plans.some(({ site }) => site.transport.kind === 'rpc');
  if (hasAny) await chooseMessageHandlers(restoreLimits);
}

/** Tells whether the app has put guards of its own on this handler or its class. */
export function hasOwnGuards({ type, method }: Site, ours: Enhancers): boolean {
  const guards = [...enhancersOf('guards', type), ...enhancersOf('guards', method)];
  return guards.some((guard) => guard !== ours.firstGuard && guard !== ours.lastGuard);
}

/** Gives the handlers of a class what their plans need beyond the global guard, and no more. */
export function attach(sites: readonly Site[], plans: readonly Plan[], enhancers: Enhancers): void {
  const hasRoutes = sites.some(({ transport }) => transport.kind === 'http');
  for (const site of sites) {
    if (site.transport.kind !== 'provider') dropInheritedToken(site);
    if (!site.transport.needsOwnEnhancers) continue;
    // Nest asks the first filter last, so the app's own keep their say.
    bindEnhancer('filters', hasRoutes ? site.method : site.type, enhancers.filter, 'first');
  }
  for (const plan of plans) {
    if (plan.site.transport.kind !== 'provider') attachPlan(plan, enhancers);
  }
}
