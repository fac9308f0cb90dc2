import type { ArgumentsHost, ExecutionContext, Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { BaseExceptionFilterContext } from '@nestjs/core/exceptions/base-exception-filter-context.js';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import { requireInternal, requireMethods } from './check.js';
import { type Method, patch } from './methods.js';

// Nest gives an exception to one filter only, and has no public way to run code around that filter.
// Without this hook, an app's catch-all filter would leave a provider's refusal cacheable, and a
// refused event unacknowledged.

/** Runs around the filter that Nest has chosen, whoever owns that filter. */
export interface FilterWrapper {
  covers(exception: unknown): boolean;
  run(
    exception: unknown,
    context: ExecutionContext,
    filter: (exception: unknown) => unknown,
  ): unknown;
}

/** Nest's record of one filter of a handler. */
interface BoundFilter {
  func(exception: unknown, host: ArgumentsHost): unknown;
}

const wrappers = new WeakMap<object, FilterWrapper>();

function wrapFilter(
  filter: BoundFilter,
  wrapper: FilterWrapper,
  instance: object | undefined,
  handler: Method,
): BoundFilter {
  return {
    ...filter,
    func(exception, host) {
      if (!wrapper.covers(exception)) return filter.func(exception, host);
      const type = instance?.constructor as Type;
      const context = new ExecutionContextHost(host.getArgs(), type, handler);
      context.setType(host.getType());
      return wrapper.run(exception, context, (final) => filter.func(final, host));
    },
  };
}

function installHook(): void {
  requireMethods(
    BaseExceptionFilterContext.name,
    BaseExceptionFilterContext.prototype,
    'createContext',
  );
  patch(
    BaseExceptionFilterContext.prototype,
    'createContext',
    (createContext) =>
      function (...args) {
        const filters = createContext.apply(this, args) as BoundFilter[];
        const { container } = this as { container?: { getModules?(): object } };
        const modules = container?.getModules?.();
        const wrapper = modules && wrappers.get(modules);
        if (!wrapper) return filters;
        const [instance, handler] = args as [object | undefined, Method];
        return filters.map((filter) => wrapFilter(filter, wrapper, instance, handler));
      },
  );
}

/** Has Nest bind a filter for a made-up app, and checks that the wrapper is what runs. */
function checkHook(): void {
  const [modules, key, handler] = [{}, 'filters', (): void => {}];
  wrappers.set(modules, { covers: () => true, run: (_, context) => context.getHandler() });
  Reflect.defineMetadata(
    key,
    [
      new (class {
        catch(): void {}
      })(),
    ],
    handler,
  );
  const binder = new BaseExceptionFilterContext({ getModules: () => modules } as never);
  const [filter] = binder.createContext<unknown[], BoundFilter[]>({}, handler, key);
  const ran = filter?.func(undefined, new ExecutionContextHost([]));
  requireInternal(ran === handler, 'way of binding exception filters');
}

/** Puts `wrapper` around every filter that Nest binds from now on, in the app of `modules`. */
export function wrapExceptionFilters(modules: ModulesContainer, wrapper: FilterWrapper): void {
  installHook();
  checkHook();
  wrappers.set(modules, wrapper);
}
