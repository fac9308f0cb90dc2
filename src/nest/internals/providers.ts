import type { ExecutionContext, InjectionToken, Type } from '@nestjs/common';
import { type ContextId, ContextIdFactory, ModuleRef, type ModulesContainer } from '@nestjs/core';
import type { InstanceWrapper } from '@nestjs/core/injector/instance-wrapper.js';
import type { Module } from '@nestjs/core/injector/module.js';

/** The scope in which one call resolves request-scoped providers. */
export class RequestScope {
  /** The object that Nest injects as `REQUEST` on this transport. */
  readonly request: object;
  readonly id: ContextId;

  constructor(context: ExecutionContext) {
    this.request = requestOf(context);
    this.id = ContextIdFactory.getByRequest(this.request, ['raw', 'req']);
  }
}

function requestOf(context: ExecutionContext): object {
  const args = context.getArgs<object[]>();
  const [first = {}, second] = args;
  switch (context.getType<string>()) {
    case 'http':
    case 'ws':
      return first;
    case 'graphql':
      return args.at(-2) ?? {};
    case 'rpc':
      return { data: first, context: second, getData: () => first, getContext: () => second };
    default:
      return {};
  }
}

/** Finds the provider that `module` would be injected with, among its own and its imports'. */
function visibleIn(
  module: Module,
  token: InjectionToken,
  seen = new Set<Module>(),
): InstanceWrapper | undefined {
  const isImported = seen.size > 0;
  seen.add(module);
  const own = module.providers.get(token);
  if (own && (!isImported || module.exports.has(token))) return own;
  for (const imported of module.imports) {
    if (seen.has(imported) || (isImported && !module.exports.has(imported.metatype))) continue;
    const found = visibleIn(imported, token, seen);
    if (found) return found;
  }
  return undefined;
}

/** Resolves an app's injection tokens for `fromProvider`, in lazily loaded modules too. */
export class Providers {
  private readonly found = new Map<Type, Map<InjectionToken, InstanceWrapper>>();

  constructor(private readonly modules: ModulesContainer) {}

  /** Tells whether any module that is loaded provides this token. */
  has(token: unknown): boolean {
    return this.search(token as InjectionToken) !== undefined;
  }

  /**
   * Gives the instance behind a token that `has` has confirmed, or a promise of it if the provider
   * is request-scoped or transient. Of several providers, the one that `user` could inject wins.
   */
  get(token: unknown, user: Type, scopeOf: () => RequestScope): unknown {
    const wrapper = this.find(token as InjectionToken, user);
    if (wrapper.isDependencyTreeStatic() && !wrapper.isTransient) return wrapper.instance;
    const moduleRef = wrapper.host!.providers.get(ModuleRef)!.instance as ModuleRef;
    const { id, request } = scopeOf();
    const isDurable = wrapper.isDependencyTreeDurable() && id.getParent !== undefined;
    moduleRef.registerRequestByContextId(isDurable ? id.payload : request, id);
    return moduleRef.resolve(wrapper.token, id, { strict: true });
  }

  private find(token: InjectionToken, user: Type): InstanceWrapper {
    let known = this.found.get(user);
    if (!known) this.found.set(user, (known = new Map<InjectionToken, InstanceWrapper>()));
    let wrapper = known.get(token);
    if (!wrapper) known.set(token, (wrapper = this.search(token, user)!));
    return wrapper;
  }

  private search(token: InjectionToken, user?: Type): InstanceWrapper | undefined {
    const modules = [...this.modules.values()];
    const home =
      user &&
      modules.find(({ controllers, providers }) => controllers.has(user) || providers.has(user));
    return (
      (home && visibleIn(home, token)) ??
      modules.find(({ providers }) => providers.has(token))?.providers.get(token)
    );
  }
}
