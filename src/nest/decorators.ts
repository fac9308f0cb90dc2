import { Inject, Optional, type Type, UseGuards } from '@nestjs/common';
import { RateLimitConfigError } from '../core/input/errors.js';
import { APP, AppHandle } from './wiring/app-handle.js';
import type { Method } from './internals/methods.js';
import { declare, type Declared } from './rules/declarations.js';
import { limitProviderMethod } from './wiring/provider-entry.js';
import { RateLimitGuard } from './rate-limit.guard.js';
import type { Exactly, LooseRule, RateLimitDecorator } from './rules/rule-options.js';

const ANCHOR = '__rateLimitAnchor';

function declarationAt(
  decorator: string,
  target: object,
  name: string | symbol | undefined,
  descriptor: PropertyDescriptor | undefined,
): Declared {
  if (name === undefined) return declare((target as Type).prototype as object, undefined);
  const isStatic = typeof target === 'function';
  if (isStatic || typeof name !== 'string' || typeof descriptor?.value !== 'function') {
    const place = `${(isStatic ? target : target.constructor).name}.${String(name)}`;
    throw new RateLimitConfigError(
      `${place}: @${decorator} cannot work here. Put it on a class, or on a named instance ` +
        'method, with experimentalDecorators on.',
    );
  }
  return declare(target, name);
}

/**
 * Lets instances find their own app. The guard on a method that is never called makes Nest create
 * that guard in the class's module, where it also notices a missing `forRoot`.
 */
function tieToApp(prototype: object): void {
  if (ANCHOR in prototype) return;
  Inject(AppHandle)(prototype, APP);
  Optional()(prototype, APP);
  const descriptor = { value: (): void => {}, configurable: true, writable: true };
  UseGuards(RateLimitGuard)(prototype, ANCHOR, descriptor);
  Object.defineProperty(prototype, ANCHOR, descriptor);
}

/**
 * Limits a handler, every handler of a class, or a method of any provider.
 * Each argument is a rule or the name of a policy. A call must pass them all, or spends nothing.
 *
 * @example
 * @RateLimit({ key: '#dto.phone', max: 1, window: '1m' })
 */
export function RateLimit<const Rules extends readonly (string | LooseRule)[]>(
  ...rules: Exactly<Rules>
): RateLimitDecorator<Rules> {
  return (target: object, name?: string | symbol, descriptor?: PropertyDescriptor): void => {
    const declared = declarationAt('RateLimit', target, name, descriptor);
    declared.groups.unshift(rules);
    tieToApp(descriptor ? target : ((target as Type).prototype as object));
    if (descriptor && !declared.original) {
      declared.original = descriptor.value as Method;
      descriptor.value = limitProviderMethod(target, name as string, declared.original);
    }
  };
}

/**
 * Gives a parameter the decision of this call, all its rules together. Its `settle` corrects the
 * cost, also after the method has returned. Without any rule, the decision is unlimited.
 *
 * @example
 * chat(@Body() dto: ChatDto, @RateLimitDecision() decision: Decision) {}
 */
export function RateLimitDecision(): ParameterDecorator {
  return (target, name, index): void => {
    const descriptor =
      name === undefined ? undefined : Object.getOwnPropertyDescriptor(target, name);
    // Nest is not told of this parameter, so no pipe sees it. The method's entry fills it in.
    const declared = declarationAt('RateLimitDecision', target, name ?? 'constructor', descriptor);
    declared.decisionParameters.push(index);
    tieToApp(target);
  };
}

/**
 * Exempts a class or method from the rules that it would inherit from the module or its class:
 * all of them, or those with the given names. Its own `@RateLimit` still applies.
 */
export function SkipRateLimit(...names: string[]): ClassDecorator & MethodDecorator {
  return (target: object, name?: string | symbol, descriptor?: PropertyDescriptor): void => {
    declarationAt('SkipRateLimit', target, name, descriptor).skips.push(names);
  };
}
