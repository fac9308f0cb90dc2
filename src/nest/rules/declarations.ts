import type { Type } from '@nestjs/common';
import type { Method } from '../internals/methods.js';

/** What the decorators on one class or one method say. Nothing in it is checked before boot. */
export interface Declared {
  /** The arguments of each `@RateLimit`, from top to bottom. */
  readonly groups: (readonly unknown[])[];
  /** The arguments of each `@SkipRateLimit`. */
  readonly skips: (readonly unknown[])[];
  /** The positions of the parameters that have `@RateLimitDecision()`. */
  readonly decisionParameters: number[];
  /** The method as the first `@RateLimit` found it. */
  original?: Method;
}

// Declarations are kept by prototype and name, because metadata on the function is lost when
// another decorator wraps it.
const declarations = new WeakMap<object, Map<string | undefined, Declared>>();

/** Gives the record that a decorator adds to. `method` is undefined for the class itself. */
export function declare(prototype: object, method: string | undefined): Declared {
  const byMethod = declarations.get(prototype) ?? new Map<string | undefined, Declared>();
  const declared = byMethod.get(method) ?? { groups: [], skips: [], decisionParameters: [] };
  declarations.set(prototype, byMethod.set(method, declared));
  return declared;
}

export function declaredOn(prototype: object, method: string | undefined): Declared | undefined {
  return declarations.get(prototype)?.get(method);
}

/** Gives an instance's class. An instrumenting proxy may wrap its `constructor` property. */
export function classOf(instance: object): Type {
  return (Object.getPrototypeOf(instance) as object | null)?.constructor as Type;
}

/** Lists the prototypes of a class, its own first and without that of `Object`. */
export function prototypesOf(type: Type): object[] {
  const chain: object[] = [];
  let prototype = type.prototype as object | null;
  while (prototype && Reflect.getPrototypeOf(prototype)) {
    chain.push(prototype);
    prototype = Reflect.getPrototypeOf(prototype);
  }
  return chain;
}

/** Names the first place in a class that carries a rule, such as `AuthController.login`. */
export function firstRuleSite(type: Type): string | undefined {
  for (const prototype of prototypesOf(type)) {
    for (const [method, { groups }] of declarations.get(prototype) ?? []) {
      if (groups.length > 0) return method === undefined ? type.name : `${type.name}.${method}`;
    }
  }
  return undefined;
}
