import type { ExecutionContext, Type } from '@nestjs/common';
import type { CallServices } from '../call/call.js';
import { type Modules, registrationsOf, watchForeignInstances } from '../internals/container.js';
import { classOf, firstRuleSite } from '../rules/declarations.js';
import type { Plan } from '../rules/plan.js';

/** The property by which an instance of a decorated class knows its app. */
export const APP = Symbol('RateLimitApp');

/** The part of an app's runtime that guards and entries use. */
export interface App extends CallServices {
  readonly registry: {
    prepare(type: Type): unknown;
    planOfHandler(context: ExecutionContext): Plan | undefined;
    planOfMethod(type: Type, owner: object, name: string): Plan | undefined;
  };
}

export function handleOf(instance: unknown): AppHandle | undefined {
  return AppHandle.ifReal((instance as { [APP]?: unknown } | undefined)?.[APP]);
}

/**
 * A handle leads from an app's objects to its runtime. It depends on none of the app's providers, so
 * any of them can have it injected, even one that `forRootAsync` needs.
 */
export class AppHandle {
  runtime: App | undefined;
  readonly ready: Promise<App>;
  /** The classes of factory and value providers, whose instances Nest injects nothing into. */
  private readonly foreign = new Set<Type>();
  private announce!: (runtime: App) => void;

  constructor(modules: Modules) {
    this.ready = new Promise((resolve) => (this.announce = resolve));
    watchForeignInstances(modules, (instance) => this.adopt(instance));
  }

  /** Sorts out the mocks that `useMocker` injects in an app without the module. */
  static ifReal(value: unknown): AppHandle | undefined {
    return value instanceof AppHandle && Object.hasOwn(value, 'ready') ? value : undefined;
  }

  start(runtime: App): void {
    this.runtime = runtime;
    this.announce(runtime);
    this.prepareForeign();
  }

  /** Throws if a rule of a factory or value provider is bad. */
  prepareForeign(): void {
    for (const type of this.foreign) this.runtime?.registry.prepare(type);
  }

  /** Brings lazily loaded modules under the app's limits. A bad rule makes the load fail. */
  async load(modules: Modules, instantiate: () => unknown): Promise<void> {
    for (const { type } of registrationsOf(modules)) this.runtime?.registry.prepare(type);
    const known = this.foreign.size;
    watchForeignInstances(modules, (instance) => this.adopt(instance));
    await instantiate();
    for (const type of [...this.foreign].slice(known)) this.runtime?.registry.prepare(type);
  }

  private adopt(instance: unknown): void {
    if (typeof instance !== 'object' || instance === null) return;
    const type = classOf(instance);
    if (typeof type !== 'function') return;
    if (firstRuleSite(type)) {
      Object.defineProperty(instance, APP, { value: this, configurable: true, writable: true });
    }
    if (this.foreign.has(type)) return;
    this.foreign.add(type);
    try {
      this.runtime?.registry.prepare(type);
    } catch {
      // The registry kept nothing, so the error comes again where it can stop the boot or the load.
    }
  }
}
