import type { Type } from '@nestjs/common';
import { isHeadersParameter, parameterRecordsOf } from '../internals/metadata.js';
import type { Method } from '../internals/methods.js';
import type { Providers } from '../internals/providers.js';
import { type Route, type RouteTable, tsRestRouteKeyOf } from '../internals/routes.js';
import { transportsOf } from '../transports/index.js';
import type { Transport } from '../transports/transport.js';
import { type Declared, declaredOn, prototypesOf } from './declarations.js';
import { type Parameters, parametersOf } from './parameters.js';

/** Maps each entry that was put around a handler at boot to the handler inside it. */
export const unwrapped = new WeakMap<Method, Method>();

/** What a site can look up in its app. */
export interface SiteLookups {
  readonly routes: RouteTable;
  readonly providers: Providers;
}

/** A site is a method of a concrete class, seen as a place where rules can apply. */
export class Site {
  readonly declared: Declared | undefined;
  /** The transports that Nest serves the method on, or else the provider transport. */
  readonly transports: readonly Transport[];
  /** The method whose decorators count. ts-rest serves `handler` as `handler_<route key>`. */
  private readonly declaredAs: string;
  private parsed: Parameters | undefined;

  /** `owner` is the prototype that holds the method. */
  constructor(
    readonly type: Type,
    readonly owner: object,
    readonly name: string,
    private readonly lookups?: SiteLookups,
  ) {
    const routeKey = tsRestRouteKeyOf(this.method);
    this.declaredAs = routeKey ? name.slice(0, -`_${routeKey}`.length) : name;
    this.declared = declaredOn(owner, this.declaredAs);
    this.transports = transportsOf(this.method, type);
  }

  /** Lists the sites of a class. An overridden provider method counts, since `super` can call it. */
  static allOf(type: Type, lookups?: SiteLookups): Site[] {
    const visible = type.prototype as Record<string, unknown>;
    return prototypesOf(type).flatMap((owner) => {
      const sites = Object.entries(Object.getOwnPropertyDescriptors(owner))
        .filter(([name, { value }]) => name !== 'constructor' && typeof value === 'function')
        .map(([name]) => new Site(type, owner, name, lookups));
      const copied = sites.flatMap(({ name, declaredAs }) =>
        name === declaredAs ? [] : declaredAs,
      );
      return sites.filter(({ transport, name, method }) =>
        transport.kind === 'provider' ? !copied.includes(name) : visible[name] === method,
      );
    });
  }

  get transport(): Transport {
    return this.transports[0]!;
  }

  get method(): Method {
    return (this.owner as Record<string, Method>)[this.name]!;
  }

  /** The HTTP routes as declared: with `RouterModule` paths, without global prefix or version. */
  get routes(): readonly Route[] {
    return this.lookups?.routes.declared(this.type, this.method) ?? [];
  }

  /** The providers of the site's app. */
  get providers(): Providers {
    return this.lookups!.providers;
  }

  get label(): string {
    return `${this.type.name}.${this.name}`;
  }

  get parameters(): Parameters {
    const types = Reflect.getOwnMetadata('design:paramtypes', this.owner, this.name) as unknown[];
    const method = this.declared?.original ?? unwrapped.get(this.method) ?? this.method;
    return (this.parsed ??= parametersOf(method, types?.length));
  }

  /** Tells whether this argument is a request header. */
  isHeader(index: number): boolean {
    return (
      this.transport.kind === 'http' &&
      isHeadersParameter(parameterRecordsOf(this.type, this.name), index)
    );
  }
}
