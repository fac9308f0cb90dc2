import type { Type } from '@nestjs/common';
import { bindEnhancer, type EnhancerKind, enhancersOf } from '../internals/metadata.js';
import { impersonate, type Method } from '../internals/methods.js';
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

/** A limited route's handler as it was prepared, and the enhancers of ours that it was given. */
interface PreparedRoute {
  readonly handler: Method;
  readonly enhancers: Enhancers;
}

/** The limited routes of each controller, by the method's name. */
const preparedRoutes = new WeakMap<object, Map<string, PreparedRoute>>();

/**
 * A constructor or `instrument.instanceDecorator` may have put a function of its own in the place of
 * a limited handler. That function gets the handler's name, entry and enhancers.
 */
function restoreLimits(instance: object, name: string, replacement: Method): Method {
  const route = preparedRoutes.get(classOf(instance))?.get(name);
  if (!route || route.handler === replacement) return replacement;
  const restored = impersonate(withEntryOf(route.handler, replacement), replacement);
  Object.defineProperty(restored, 'name', { value: name });
  const restore = (kind: EnhancerKind, enhancer: object, place: 'first' | 'last'): void => {
    if (!enhancersOf(kind, route.handler).includes(enhancer)) return;
    bindEnhancer(kind, restored, enhancer, place);
  };
  restore('guards', route.enhancers.lastGuard, 'last');
  restore('interceptors', route.enhancers.interceptor, 'first');
  return restored;
}

function rememberRoute({ type, name, method }: Site, enhancers: Enhancers): void {
  const routes = preparedRoutes.get(type) ?? new Map<string, PreparedRoute>();
  preparedRoutes.set(type, routes.set(name, { handler: method, enhancers }));
  chooseRouteHandlers(restoreLimits);
}

function attachPlan(plan: Plan, enhancers: Enhancers): void {
  const { site } = plan;
  const { transport } = site;
  // Nest binds no guard to a gateway that it did not construct, and none of a method's own to a
  // message handler that is wrapped. The entry then decides all rules.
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
  if (transport.kind === 'http') rememberRoute(site, enhancers);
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
