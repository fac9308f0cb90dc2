import { type ExecutionContext, Logger, type Type } from '@nestjs/common';
import type { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import { AddressKeys } from '../core/input/address.js';
import { Catalog } from '../core/catalog/catalog.js';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import { Reporter } from '../core/model/events.js';
import { LimitReader } from '../core/catalog/limit-reader.js';
import type { Administration } from '../core/administration.js';
import type { Limiter } from '../core/limiter.js';
import { Overrides } from '../core/catalog/overrides.js';
import type { MaybePromise } from '../core/model/store.js';
import { registrationsOf } from './wiring/app-handle.js';
import { hasOwnGuards } from './wiring/attach.js';
import { Call, callOf } from './call/call.js';
import { ClaimReader } from './call/claims.js';
import { ClassNames } from './rules/class-names.js';
import { ClientAddresses } from './transports/client-address.js';
import { firstRuleSite } from './rules/declarations.js';
import { Responder } from './transports/responder.js';
import { Providers } from './internals/providers.js';
import { RouteTable } from './internals/routes.js';
import type { ModuleSettings } from './module-options.js';
import { openLimiter, type SharedData } from './open-store.js';
import type { Plan } from './rules/plan.js';
import { Planner } from './rules/planner.js';
import { Registry } from './wiring/registry.js';
import type { Site } from './rules/site.js';

/** The parts of a Nest app that the runtime works with. */
export interface Host {
  readonly modules: ModulesContainer;
  readonly config: ApplicationConfig;
  readonly adapterHost: HttpAdapterHost;
}

/** All the rate-limiting state of one app. */
export class Runtime {
  readonly reporter = new Reporter(new Logger('RateLimit'));
  readonly catalog = new Catalog();
  readonly overrides: Overrides;
  readonly registry: Registry;
  readonly responder: Responder;
  readonly claims: ClaimReader;
  readonly limits: LimitReader;
  limiter!: Limiter;
  administration!: Administration;
  /** Undefined in memory. */
  shared: SharedData | undefined;

  private constructor(
    readonly options: ModuleSettings,
    readonly host: Host,
    readonly routes: RouteTable,
  ) {
    const { reporter, catalog } = this;
    if (options.onEvent) reporter.listeners.push(options.onEvent);
    const addressKeys = new AddressKeys(options.ipv6Prefix);
    this.overrides = new Overrides(options.clock);
    this.claims = new ClaimReader(
      new ClientAddresses(addressKeys, host.adapterHost, reporter, options.clientAddress),
      reporter,
    );
    this.limits = new LimitReader(catalog, addressKeys);
    this.responder = new Responder(options, reporter);
    const providers = new Providers(host.modules);
    const registrations = registrationsOf(host.modules);
    const classNames = new ClassNames(registrations.filter(({ type }) => firstRuleSite(type)));
    const planner = new Planner(catalog, classNames, options.policies, options.global);
    this.registry = new Registry(planner, options.enabled, { routes, providers });
    for (const { type } of registrations) this.registry.prepare(type);
    (planner as { finish?(sites: readonly Site[], providers: Providers): void }).finish?.(
      this.registry.sites,
      providers,
    );
  }

  /** Checks every rule before it opens a connection. */
  static async start(options: ModuleSettings, host: Host): Promise<Runtime> {
    const runtime = new Runtime(options, host, await RouteTable.of(host.modules, host.config));
    await runtime.responder.start(host.modules);
    return Object.assign(runtime, await openLimiter(options, runtime));
  }

  /** Starts the call that Nest's guards are looking at, unless it has no rules or has started. */
  begin(context: ExecutionContext): MaybePromise<void> {
    const plan = this.registry.planOfHandler(context);
    if (!plan) return;
    const { transport } = plan.site;
    if (!plan.guarded || callOf(context)?.context === context) return;
    const call = new Call(this, plan, context);
    transport.keep(context, call);
    return call.begin();
  }

  /** The call of a handler that our guard has not seen. */
  enterLate(owner: object, name: string, context: ExecutionContext): Call | undefined {
    const plan = this.registry.planOfMethod(context.getClass(), owner, name);
    return plan && new Call(this, plan, context);
  }

  providerPlan(type: Type, owner: object, name: string): Plan | undefined {
    const plan = this.registry.planOfMethod(type, owner, name);
    return plan?.site.transport.kind === 'provider' ? plan : undefined;
  }

  providerCall(plan: Plan, args: unknown[], signal: AbortSignal | undefined): Call {
    const context = new ExecutionContextHost(args, plan.site.type, plan.site.method);
    context.setType('provider');
    return new Call(this, plan, context, signal);
  }

  /** Whether any guard but ours runs before this handler. */
  isGuarded(site: Site): boolean {
    const { config } = this.host;
    const globalGuards = config.getGlobalGuards().length + config.getGlobalRequestGuards().length;
    return globalGuards > 1 || hasOwnGuards(site);
  }

  /** Resolves when the store has all that this app owes it. */
  flush(): Promise<void> {
    return this.limiter.flush();
  }
}
