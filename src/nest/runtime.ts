import { Logger } from '@nestjs/common';
import type { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import type { Administration } from '../core/administration.js';
import { Catalog } from '../core/catalog/catalog.js';
import { LimitReader } from '../core/catalog/limit-reader.js';
import { Overrides } from '../core/catalog/overrides.js';
import type { Charges } from '../core/charges.js';
import { AddressKeys } from '../core/input/address.js';
import type { Limiter } from '../core/limiter.js';
import { Reporter } from '../core/model/events.js';
import type { Consumer } from './call/call.js';
import { ClaimReader } from './call/claims.js';
import { nextTurn } from './call/next-turn.js';
import { countGlobalGuards, registrationsOf } from './internals/container.js';
import { Providers } from './internals/providers.js';
import { RouteTable } from './internals/routes.js';
import type { ModuleSettings } from './module-options.js';
import { openLimiter, type SharedData } from './open-store.js';
import { RateLimitExceptionFilter } from './rate-limit.filter.js';
import { lastGuard, RateLimitGuard } from './rate-limit.guard.js';
import { RateLimitInterceptor } from './rate-limit.interceptor.js';
import { ClassNames } from './rules/class-names.js';
import { firstRuleSite } from './rules/declarations.js';
import { Planner } from './rules/planner.js';
import type { Site } from './rules/site.js';
import { ClientAddresses } from './transports/client-address.js';
import { Responder } from './transports/responder.js';
import type { App } from './wiring/app-handle.js';
import { hasOwnGuards, watchMessageHandlers } from './wiring/attach.js';
import { Registry } from './wiring/registry.js';

const ENHANCERS = {
  firstGuard: RateLimitGuard,
  lastGuard,
  interceptor: new RateLimitInterceptor(),
  filter: new RateLimitExceptionFilter(),
};

/** The parts of a Nest app that the runtime works with. */
export interface Host {
  readonly modules: ModulesContainer;
  readonly config: ApplicationConfig;
  readonly adapterHost: HttpAdapterHost;
}

/** The runtime holds all the rate-limiting state of one app. */
export class Runtime implements App {
  readonly reporter = new Reporter(new Logger('RateLimit'));
  readonly catalog = new Catalog();
  readonly interceptor = ENHANCERS.interceptor;
  readonly overrides: Overrides;
  readonly registry: Registry;
  readonly responder: Responder;
  readonly claims: ClaimReader;
  readonly limits: LimitReader;
  limiter!: Limiter;
  administration!: Administration;
  charges!: Charges;
  /** There is no shared data in memory. */
  shared: SharedData | undefined;
  /** The module sets this once Nest has made the provider, which itself needs the runtime. */
  rateLimiter!: Consumer;
  private readonly guarded = new Map<Site, boolean>();

  private constructor(
    readonly options: ModuleSettings,
    readonly host: Host,
    readonly routes: RouteTable,
  ) {
    const { reporter, catalog } = this;
    if (options.onEvent) reporter.listeners.push(options.onEvent);
    const addressKeys = new AddressKeys(options.ipv6Prefix);
    this.overrides = new Overrides(options.clock);
    this.limits = new LimitReader(catalog, addressKeys);
    this.responder = new Responder(options, reporter);
    this.claims = new ClaimReader(
      new ClientAddresses(addressKeys, host.adapterHost, reporter, options.clientAddress),
      reporter,
      options.skip,
    );
    this.registry = this.planAll();
  }

  /** Checks every rule before it opens a connection. */
  static async start(options: ModuleSettings, host: Host): Promise<Runtime> {
    const runtime = new Runtime(options, host, await RouteTable.of(host.modules, host.config));
    await runtime.responder.start(host.modules);
    await watchMessageHandlers(runtime.registry.plans);
    return Object.assign(runtime, await openLimiter(options, runtime));
  }

  /** The answer is found at the first call, since an app adds global guards after the boot. */
  isGuarded(site: Site): boolean {
    let isGuarded = this.guarded.get(site);
    if (isGuarded === undefined) {
      isGuarded = countGlobalGuards(this.host.config) > 1 || hasOwnGuards(site, ENHANCERS);
      this.guarded.set(site, isGuarded);
    }
    return isGuarded;
  }

  track(work: Promise<unknown>): void {
    this.limiter.track(work);
  }

  /** Resolves when the store has all that this app owes it. */
  async flush(): Promise<void> {
    // A response that was just sent reports its end, and so settles its call, within this turn.
    await nextTurn();
    await this.charges.flush();
    await Promise.all([this.limiter.flush(), this.administration.index.flush()]);
  }

  async close(): Promise<void> {
    await this.charges.close();
    await this.administration.index.close();
    await this.limiter.close();
    await this.responder.close();
  }

  private planAll(): Registry {
    const { options, host, routes, claims } = this;
    const providers = new Providers(host.modules);
    const registrations = registrationsOf(host.modules);
    const classNames = new ClassNames(registrations.filter(({ type }) => firstRuleSite(type)));
    const planner = new Planner(this.catalog, classNames, options);
    const registry = new Registry({
      planner,
      routes,
      providers,
      enhancers: ENHANCERS,
      enabled: options.enabled,
      postponesAll: claims.postponesAll,
    });
    for (const { type } of registrations) registry.prepare(type);
    planner.finish(registry.sites, providers);
    claims.checkProviders(providers);
    return registry;
  }
}
