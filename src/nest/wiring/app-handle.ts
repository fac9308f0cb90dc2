import { types } from 'node:util';
import type { Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { STATIC_CONTEXT } from '@nestjs/core/injector/constants.js';
import type { InstanceWrapper } from '@nestjs/core/injector/instance-wrapper.js';
import type { Registration } from '../rules/class-names.js';
import { firstRuleSite } from '../rules/declarations.js';
import type { Runtime } from '../runtime.js';

/** The property by which an instance of a decorated class knows its app. */
export const APP = Symbol('RateLimitApp');

export function handleOf(instance: unknown): AppHandle | undefined {
  return (instance as { [APP]?: AppHandle } | undefined)?.[APP];
}

export function runtimeOf(instance: unknown): Runtime | undefined {
  return handleOf(instance)?.runtime;
}

/** Everything that Nest creates or holds for an app. */
export function wrappersOf(modules: ModulesContainer): InstanceWrapper[] {
  return [...modules.values()].flatMap(({ controllers, providers, injectables }) => [
    ...controllers.values(),
    ...providers.values(),
    ...injectables.values(),
  ]);
}

/** The classes that Nest constructs for an app. */
export function registrationsOf(modules: ModulesContainer): Registration[] {
  return wrappersOf(modules)
    .filter(({ metatype, inject }) => typeof metatype === 'function' && !inject)
    .map(({ metatype, host }) => ({ type: metatype as Type, module: host?.name ?? '' }));
}

/**
 * Leads from an app's objects to its runtime. It depends on no provider, so that any provider can
 * have it injected, even one that `forRootAsync` needs.
 */
export class AppHandle {
  runtime: Runtime | undefined;
  readonly ready: Promise<Runtime>;
  /** The classes of factory and value providers. */
  private readonly foreign = new Set<Type>();
  private announce!: (runtime: Runtime) => void;

  constructor(modules: ModulesContainer) {
    this.ready = new Promise((resolve) => (this.announce = resolve));
    for (const wrapper of wrappersOf(modules)) {
      if (wrapper.isAlias || (wrapper.metatype && !wrapper.inject)) continue;
      if (wrapper.metatype) this.watchFactory(wrapper);
      const host = wrapper.getInstanceByContextId(STATIC_CONTEXT);
      // Nest 10 overflows the stack on `wrapper.instance` once the provider has failed.
      if (!host.isResolved) void host.donePromise?.then(() => this.adopt(host.instance));
      else if (!types.isPromise(host.instance)) this.adopt(host.instance);
      else host.instance.then((value) => this.adopt(value)).catch(() => {});
    }
  }

  start(runtime: Runtime): void {
    this.runtime = runtime;
    this.announce(runtime);
    this.prepareForeign();
  }

  /** Throws if a rule of a factory or value provider is bad. */
  prepareForeign(): void {
    for (const type of this.foreign) this.runtime?.registry.prepare(type, true);
  }

  private watchFactory(wrapper: InstanceWrapper): void {
    const factory = wrapper.metatype as (...dependencies: unknown[]) => unknown;
    const watched = async (...dependencies: unknown[]): Promise<unknown> =>
      this.adopt(await factory.apply(wrapper, dependencies));
    wrapper.metatype = Object.defineProperty(watched, 'name', { value: factory.name });
  }

  private adopt(instance: unknown): unknown {
    if (typeof instance !== 'object' || instance === null) return instance;
    const type = (Object.getPrototypeOf(instance) as object | null)?.constructor as
      Type | undefined;
    if (typeof type !== 'function') return instance;
    if (firstRuleSite(type)) {
      Object.defineProperty(instance, APP, { value: this, configurable: true, writable: true });
    }
    if (this.foreign.has(type)) return instance;
    this.foreign.add(type);
    try {
      this.runtime?.registry.prepare(type, true);
    } catch {
      // Nothing was kept, so `prepareForeign` meets the error again where it can stop the boot.
    }
    return instance;
  }
}
