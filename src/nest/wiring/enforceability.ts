import { types } from 'node:util';
import type { Type } from '@nestjs/common';
import { RateLimitConfigError } from '../../core/input/errors.js';
import { isController } from '../internals/handler-metadata.js';
import { declaredOn, prototypesOf } from '../rules/declarations.js';
import type { Plan } from '../rules/plan.js';
import type { Site } from '../rules/site.js';
import { isGatewayHook } from '../transports/websocket.js';

function refuse(place: string, problem: string): never {
  throw new RateLimitConfigError(`${place}: ${problem}`);
}

function isKnownSynchronous({ owner, name, declared }: Site): boolean {
  const method = declared?.original;
  if (types.isAsyncFunction(method)) return false;
  if (types.isGeneratorFunction(method)) return true;
  const returned: unknown = Reflect.getOwnMetadata('design:returntype', owner, name);
  // The compiler records Object or Function for a type that it cannot name.
  if (typeof returned !== 'function' || /^(Object|Function)$/.test(returned.name)) return false;
  const prototype = returned.prototype as object;
  return !('then' in prototype || 'subscribe' in prototype);
}

/** Throws if the rules of a class are in a place where they would limit nothing. */
export function checkEnforceable(type: Type, sites: readonly Site[], plans: readonly Plan[]): void {
  const hasClassRules = prototypesOf(type).some(
    (each) => declaredOn(each, undefined)?.groups.length,
  );
  const hasHandlers = sites.some(({ transport, method }) => transport.hasEnhancers(method));
  if (hasClassRules && !hasHandlers && !isController(type)) {
    refuse(
      type.name,
      '@RateLimit on a class covers its routes, root resolvers and message handlers, and this ' +
        'class has none. Put it on the methods to limit.',
    );
  }
  for (const { site } of plans) {
    if (site.transports.length > 1 && (site.declared?.groups.length || hasClassRules)) {
      refuse(site.label, 'it is a handler on two transports. Give each a method of its own.');
    }
    if (site.transport.kind !== 'provider') continue;
    if (!site.declared?.groups.length) {
      refuse(site.label, 'it has @RateLimitDecision() but no rule. Add @RateLimit to the method.');
    }
    if (isGatewayHook(type, site.name)) {
      refuse(
        site.label,
        'Nest cannot refuse a connection from here. Call RateLimiter.consume in it and close the ' +
          'socket, or limit the @SubscribeMessage handlers.',
      );
    }
    if (isKnownSynchronous(site)) {
      refuse(site.label, 'a synchronous method cannot wait for a decision. Make it async.');
    }
  }
}
