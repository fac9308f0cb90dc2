import { type ExecutionContext, Logger, type Type } from '@nestjs/common';
import type { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import { AddressKeys } from '../core/input/address.js';
import { Catalog } from '../core/catalog/catalog.js';
import { Reservation } from '../core/settlement/reservation.js';
import { Reporter } from '../core/model/events.js';
import { LimitReader } from '../core/catalog/limit-reader.js';
import type { Administration } from '../core/administration.js';
import type { Limiter } from '../core/limiter.js';
import { Overrides } from '../core/catalog/overrides.js';
import type { MaybePromise } from '../core/model/store.js';
import { registrationsOf } from './wiring/app-handle.js';
import { hasOwnGuards } from './wiring/attach.js';
import { Call } from './call/call.js';
import { ClaimReader } from './call/claims.js';
import { ClassNames } from './rules/class-names.js';
import { ClientAddresses } from './transports/client-address.js';
import { firstRuleSite } from './rules/declarations.js';
import { RateLimitException } from './transports/exceptions.js';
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
  readonly claims: ClaimReader;
  readonly limits: LimitReader;
  limiter!: Limiter;
  administration!: Administration;
  /** Undefined in memory. */
  shared: SharedData | undefined;

  private constructor(
    readonly options: ModuleSettings,
    readonly host: Host,
  ) {
    const { reporter, catalog } = this;
    if (options.onEvent) reporter.listeners.push(options.onEvent);
    const addressKeys = new AddressKeys(options.ipv6Prefix);
    this.overrides = new Overrides(options.clock);
    this.claims = new ClaimReader(
      new ClientAddresses(addressKeys, host.adapterHost, reporter),
      reporter,
    );
    this.limits = new LimitReader(catalog, addressKeys);
    const registrations = registrationsOf(host.modules);
    const classNames = new ClassNames(registrations.filter(({ type }) => firstRuleSite(type)));
    const planner = new Planner(catalog, classNames, options.policies, options.global);
    this.registry = new Registry(planner, options.enabled);
    for (const { type } of registrations) this.registry.prepare(type);
  }

  /** Checks every rule before it opens a connection. */
  static async start(options: ModuleSettings, host: Host): Promise<Runtime> {
    const runtime = new Runtime(options, host);
    return Object.assign(runtime, await openLimiter(options, runtime));
  }

  /** Starts the call that Nest's guards are looking at, unless it has no rules or has started. */
  begin(context: ExecutionContext): MaybePromise<void> {
    const plan = this.registry.planOfHandler(context);
    if (!plan) return;
    const { transport } = plan.site;
    if (!plan.guarded || transport.callOf(context)?.context === context) return;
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

  providerCall(plan: Plan, signal: AbortSignal | undefined): Call {
    // No source that reads a context gets past the boot on a provider.
    return new Call(this, plan, undefined as never, signal);
  }

  /** Whether any guard but ours runs before this handler. */
  isGuarded(site: Site): boolean {
    const { config } = this.host;
    const globalGuards = config.getGlobalGuards().length + config.getGlobalRequestGuards().length;
    return globalGuards > 1 || hasOwnGuards(site);
  }

  /** A stack trace is most of what a refusal costs, and tells something only to a method's caller. */
  refusal(reservation: Reservation, traced: boolean): RateLimitException {
    const refusing = reservation.limits.findIndex(
      ({ name, allowed }) => name === reservation.name && !allowed,
    );
    const { message } = Reservation.claimsOf(reservation)[refusing]!.quota.rule.settings;
    const { stackTraceLimit } = Error;
    if (!traced) Error.stackTraceLimit = 0;
    try {
      return new RateLimitException(reservation, message ?? this.options.message);
    } finally {
      Error.stackTraceLimit = stackTraceLimit;
    }
  }
}
