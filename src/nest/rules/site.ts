import type { Type } from '@nestjs/common';
import { type Declared, declaredOn, prototypesOf } from './declarations.js';
import type { Method } from '../internals/methods.js';
import type { Providers } from '../internals/providers.js';
import type { Route, RouteTable } from '../internals/routes.js';
import { type Parameters, parametersOf } from './parameters.js';
import { transportsOf } from '../transports/index.js';
import type { Transport } from '../transports/transport.js';

export const ROUTE_ARGUMENTS = '__routeArguments__';
/** Nest's number for `@Headers()`. */
const HEADERS_PARAMETER = 6;

/** What a site can look up in its app. */
export interface SiteLookups {
  readonly routes: RouteTable;
  readonly providers: Providers;
}

/** A method of a concrete class, as a place where rules can apply. */
export class Site {
  readonly declared: Declared | undefined;
  /** The transports that Nest serves it on; for any other method, the provider transport. */
  readonly transports: readonly Transport[];
  private parsed: Parameters | undefined;

  /** `owner` is the prototype that holds the method. */
  constructor(
    readonly type: Type,
    readonly owner: object,
    readonly name: string,
    private readonly lookups?: SiteLookups,
  ) {
    this.declared = declaredOn(owner, name);
    this.transports = transportsOf(this.method, type);
  }

  /** Every method of a class. An overridden one counts if `super` can limit it: as a provider's. */
  static allOf(type: Type, lookups?: SiteLookups): Site[] {
    const visible = type.prototype as Record<string, unknown>;
    const all = prototypesOf(type).flatMap((owner) =>
      Object.entries(Object.getOwnPropertyDescriptors(owner))
        .filter(([name, { value }]) => name !== 'constructor' && typeof value === 'function')
        .map(([name]) => new Site(type, owner, name, lookups)),
    );
    return all.filter(
      ({ transport, name, method }) => transport.kind === 'provider' || visible[name] === method,
    );
  }

  get transport(): Transport {
    return this.transports[0]!;
  }

  get method(): Method {
    return (this.owner as Record<string, Method>)[this.name]!;
  }

  /** Its HTTP routes as declared: with `RouterModule` paths, without global prefix or version. */
  get routes(): readonly Route[] {
    return this.lookups?.routes.declared(this.type, this.method) ?? [];
  }

  /** The providers of its app. */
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

  /** Nest's records of the method's parameter decorators. */
  get parameterMetadata(): Record<string, { index: number }> {
    const records: unknown = Reflect.getMetadata(ROUTE_ARGUMENTS, this.type, this.name);
    return (records ?? {}) as Record<string, { index: number }>;
  }

  /** Whether this argument is a request header. */
  isHeader(index: number): boolean {
    return (
      this.transport.kind === 'http' && `${HEADERS_PARAMETER}:${index}` in this.parameterMetadata
    );
  }
}

/** The method inside each wrapper that was put around a handler at boot. */
export const unwrapped = new WeakMap<Method, Method>();
