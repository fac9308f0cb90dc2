import type { CanActivate, ExecutionContext, Type } from '@nestjs/common';
import { andThen, type MaybePromise } from '../../core/model/store.js';
import { dropInheritedLink, installEntry } from './handler-entry.js';
import { reportGuardVerdicts } from '../internals/pipeline-hooks.js';
import type { Plan } from '../rules/plan.js';
import { RateLimitExceptionFilter } from '../rate-limit.filter.js';
import { RateLimitGuard } from '../rate-limit.guard.js';
import { RateLimitInterceptor } from '../rate-limit.interceptor.js';
import type { Site } from '../rules/site.js';
import { Stage } from '../rules/sources.js';
import { callOf } from '../call/call.js';
import { watchConnections } from '../transports/websocket.js';

const GUARDS = '__guards__';
const INTERCEPTORS = '__interceptors__';
const FILTERS = '__exceptionFilters__';

// Classes are shared by all apps in a process, so what is attached to them holds no app's state.
const INTERCEPTOR = new RateLimitInterceptor();
const FILTER = new RateLimitExceptionFilter();
const LAST_GUARD: CanActivate = {
  canActivate(context: ExecutionContext): MaybePromise<boolean> {
    const call = callOf(context);
    call?.passGuards();
    // Under an interceptor, an event stream has sent its 200 before it can be refused.
    if (!call?.plan.isEventStream) return true;
    return andThen(call.advance(Stage.afterGuards), () => true);
  },
};

function enhancersOf(key: string, target: object): unknown[] {
  return (Reflect.getMetadata(key, target) ?? []) as unknown[];
}

function add(key: string, target: object, enhancer: unknown, where: 'first' | 'last'): void {
  const others = enhancersOf(key, target).filter((other) => other !== enhancer);
  Reflect.defineMetadata(
    key,
    where === 'first' ? [enhancer, ...others] : [...others, enhancer],
    target,
  );
}

/** Whether the app has put guards of its own on this handler or its class. */
export function hasOwnGuards({ type, method }: Site): boolean {
  const guards = [...enhancersOf(GUARDS, type), ...enhancersOf(GUARDS, method)];
  return guards.some((guard) => guard !== LAST_GUARD && guard !== RateLimitGuard);
}

/** Gives the handlers of a class what their plans need beyond the global guard, and no more. */
export function attach(
  type: Type,
  sites: readonly Site[],
  plans: readonly Plan[],
  foreign: boolean,
): void {
  const hasRoutes = sites.some(({ transport }) => transport.kind === 'http');
  for (const site of sites) {
    if (site.transport.kind !== 'provider') dropInheritedLink(site);
    // Of all filters the first is asked last, so the app's own keep their say.
    if (site.transport.needsOwnEnhancers)
      add(FILTERS, hasRoutes ? site.method : type, FILTER, 'first');
  }
  for (const plan of plans) {
    const { site } = plan;
    const { transport } = site;
    if (transport.kind === 'provider') continue;
    if (plan.needsEntry || (foreign && transport.needsOwnEnhancers)) installEntry(site);
    if (!plan.guarded) continue;
    if (transport.kind === 'ws') watchConnections(type);
    if (plan.followsCall && transport.kind !== 'http')
      reportGuardVerdicts((host, error) => callOf(host)?.turnAway(error));
    if (transport.needsOwnEnhancers) add(GUARDS, type, RateLimitGuard, 'first');
    if (plan.needsInterceptor || plan.uploadStages) add(GUARDS, site.method, LAST_GUARD, 'last');
    if (plan.needsInterceptor && !plan.isEventStream) {
      add(INTERCEPTORS, site.method, INTERCEPTOR, 'first');
    }
  }
}
