import { types } from 'node:util';
import type { CanActivate, ExceptionFilter, Type } from '@nestjs/common';
import type { ApplicationConfig, LazyModuleLoader, ModulesContainer } from '@nestjs/core';
import { STATIC_CONTEXT } from '@nestjs/core/injector/constants.js';
import type { InstanceWrapper } from '@nestjs/core/injector/instance-wrapper.js';
import type { Module } from '@nestjs/core/injector/module.js';
import { requireInternal, requireMethods } from './check.js';
import { patch } from './methods.js';

/** All modules of an app, or those that one lazy load adds. */
export type Modules = ReadonlyMap<unknown, Module>;

/** A class that Nest constructs. */
export interface Registration {
  readonly type: Type;
  /** The name of the module that it is registered in. */
  readonly module: string;
}

function wrappersOf(modules: Modules): InstanceWrapper[] {
  return [...modules.values()].flatMap(({ controllers, providers, injectables }) => [
    ...controllers.values(),
    ...providers.values(),
    ...injectables.values(),
  ]);
}

function isConstructed({ metatype, inject }: InstanceWrapper): boolean {
  return typeof metatype === 'function' && !inject;
}

/** Lists the controllers, providers and enhancers that Nest constructs from a class. */
export function registrationsOf(modules: Modules): Registration[] {
  return wrappersOf(modules)
    .filter(isConstructed)
    .map((wrapper) => ({
      type: wrapper.metatype as Type,
      module: wrapper.host?.name ?? '',
    }));
}

function watchFactory(wrapper: InstanceWrapper, listener: (instance: unknown) => void): void {
  const factory = wrapper.metatype as (...dependencies: unknown[]) => unknown;
  const watched = async (...dependencies: unknown[]): Promise<unknown> => {
    const instance = await factory.apply(wrapper, dependencies);
    listener(instance);
    return instance;
  };
  wrapper.metatype = Object.defineProperty(watched, 'name', { value: factory.name });
}

/** Tells `listener` of each instance of a factory or value provider, now and in every later scope. */
export function watchForeignInstances(
  modules: Modules,
  listener: (instance: unknown) => void,
): void {
  for (const wrapper of wrappersOf(modules)) {
    if (wrapper.isAlias || isConstructed(wrapper)) continue;
    if (wrapper.metatype) watchFactory(wrapper, listener);
    const host = wrapper.getInstanceByContextId(STATIC_CONTEXT);
    // Nest 10 overflows the stack on `wrapper.instance` once the provider has failed.
    if (!host.isResolved) void host.donePromise?.then(() => listener(host.instance));
    else if (!types.isPromise(host.instance)) listener(host.instance);
    else host.instance.then(listener).catch(() => {});
  }
}

/** Wraps each lazy load. `around` gets the new modules, and a function that creates their instances. */
export function watchLazyLoads(
  loader: LazyModuleLoader,
  around: (modules: Modules, instantiate: () => unknown) => Promise<void>,
): void {
  const instanceLoader = Reflect.get(loader, 'instanceLoader') as object;
  const name = 'createInstancesOfDependencies';
  requireMethods('LazyModuleLoader.instanceLoader', instanceLoader, name);
  patch(
    instanceLoader,
    name,
    (instantiate) =>
      function (...args) {
        return around(args[0] as Modules, () => instantiate.apply(this, args));
      },
  );
}

/**
 * Binds a guard that runs before the app's global guards, and a filter that yields to its filters.
 * `APP_GUARD` would come after the app's guards, and `APP_FILTER` could outrank its filters.
 */
export function bindGlobally(
  config: ApplicationConfig,
  guard: CanActivate,
  filter: ExceptionFilter,
): void {
  requireMethods('ApplicationConfig', config, 'getGlobalGuards', 'getGlobalRequestGuards');
  requireMethods('ApplicationConfig', config, 'getGlobalFilters');
  config.getGlobalGuards().unshift(guard);
  config.getGlobalFilters().unshift(filter);
  requireInternal(config.getGlobalGuards()[0] === guard, 'list of global guards');
  requireInternal(config.getGlobalFilters()[0] === filter, 'list of global filters');
}

export function countGlobalGuards(config: ApplicationConfig): number {
  return config.getGlobalGuards().length + config.getGlobalRequestGuards().length;
}

/** Checks the container on the factory provider `token`, whose factory must be running right now. */
export function checkContainer(modules: ModulesContainer, token: Type): void {
  for (const module of modules.values()) {
    const maps = [module.controllers, module.providers, module.injectables];
    requireInternal(
      maps.every((map) => typeof map?.get === 'function') &&
        [module.imports, module.exports].every((set) => typeof set?.has === 'function'),
      'Module collections',
    );
  }
  const wrappers = wrappersOf(modules).filter((wrapper) => wrapper.token === token);
  requireInternal(wrappers.length > 0, 'InstanceWrapper.token');
  const methods = ['getInstanceByContextId', 'isDependencyTreeStatic', 'isDependencyTreeDurable'];
  requireMethods('InstanceWrapper', wrappers[0], 'metatype', ...methods);
  requireInternal(Array.isArray(wrappers[0]!.inject), 'InstanceWrapper.inject');
  requireInternal(
    wrappers.some(
      (wrapper) => wrapper.getInstanceByContextId(STATIC_CONTEXT).donePromise !== undefined,
    ),
    'InstancePerContext.donePromise',
  );
}
