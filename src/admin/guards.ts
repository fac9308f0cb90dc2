import {
  type CanActivate,
  type OnModuleInit,
  type Provider,
  Scope,
  type Type,
} from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import { RateLimitConfigError } from '../core/input/errors.js';

export type Guard = Type<CanActivate> | CanActivate;

function canActivate(instance: unknown): boolean {
  return typeof (instance as Partial<CanActivate> | undefined)?.canActivate === 'function';
}

/** A property is not on the prototype, so until there is an instance only the source shows it. */
function mayHaveProperty(type: unknown): boolean {
  if (typeof type !== 'function' || !type.prototype) return false;
  return String(type).includes('canActivate') || mayHaveProperty(Object.getPrototypeOf(type));
}

/** Nest can silently leave out a guard that has no name or no `canActivate`. */
export function mayBeGuard(guard: unknown): boolean {
  if (typeof guard !== 'function') return canActivate(guard);
  return Boolean(guard.name) && (canActivate(guard.prototype) || mayHaveProperty(guard));
}

function checkInstance(type: Type<CanActivate>, moduleRef: ModuleRef): void {
  const isSingleton = moduleRef.introspect(type).scope === Scope.DEFAULT;
  if (isSingleton && canActivate(moduleRef.get(type))) return;
  const problem = isSingleton
    ? 'has no canActivate once it is constructed'
    : 'is request-scoped or transient, so its canActivate property cannot be checked at boot';
  throw new RateLimitConfigError(
    `RateLimitAdminModule: the guard ${type.name} ${problem}. Make canActivate a method.`,
  );
}

/** Gives a provider that stops the boot unless each class without the method has the property. */
export function guardCheck(guards: readonly Guard[]): Provider {
  return {
    provide: 'RateLimitAdminGuardCheck',
    useFactory: (moduleRef: ModuleRef): OnModuleInit => ({
      onModuleInit() {
        for (const guard of guards) {
          if (typeof guard !== 'function' || canActivate(guard.prototype)) continue;
          checkInstance(guard, moduleRef);
        }
      },
    }),
    inject: [ModuleRef],
  };
}
