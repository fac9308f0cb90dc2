import type { ExecutionContext, Type } from '@nestjs/common';
import type { Method } from '../internals/methods.js';
import { Plan } from '../rules/plan.js';
import type { Planner } from '../rules/planner.js';
import { Site, type SiteLookups } from '../rules/site.js';
import { hasHadEvent } from '../transports/brokers/refused-message.js';
import { attach, type Enhancers } from './attach.js';
import { checkEnforceable } from './enforceability.js';
import { EventHandlers } from './event-handlers.js';

interface ClassPlans {
  readonly plans: readonly Plan[];
  /** Caches the plan of each function that Nest calls a handler. Null stands for no rules. */
  readonly byHandler: WeakMap<object, Plan | null>;
}

export interface RegistryOptions extends SiteLookups {
  readonly planner: Planner;
  readonly enhancers: Enhancers;
  readonly enabled: boolean;
  /** The module's `skip` may read what a guard sets, so any rule may have to wait for the guards. */
  readonly postponesAll: boolean;
}

/** Nest may know a handler through a wrapper that has kept only its name. */
function isWrapperOf({ site }: Plan, handler: Method): boolean {
  const { transport, name, type } = site;
  if (transport.kind === 'provider' || handler.name.replace(/^(bound )+/, '') !== name)
    return false;
  // A message handler that has lost its metadata has lost our enhancers, and is left to its entry.
  return !transport.needsOwnEnhancers || transport.handles(handler, type);
}

/** The registry holds the plans of one app, which it makes once for each class. */
export class Registry {
  readonly sites: Site[] = [];
  private readonly classes = new Map<Type, ClassPlans>();
  private readonly eventHandlers = new EventHandlers();

  constructor(private readonly options: RegistryOptions) {}

  get plans(): Plan[] {
    const all = [...this.classes.values()].flatMap(({ plans }) => plans);
    return all.filter(({ rules }) => rules.length > 0);
  }

  /** Checks a class's rules, and attaches what enforces them. */
  prepare(type: Type): ClassPlans {
    let known = this.classes.get(type);
    if (!known) {
      const { planner, enabled, enhancers, postponesAll } = this.options;
      const sites = Site.allOf(type, this.options);
      const declared = sites.flatMap((site) => planner.plan(site) ?? Plan.withoutRules(site) ?? []);
      checkEnforceable(type, sites, declared);
      const plans = enabled ? declared : sites.flatMap((site) => Plan.withoutRules(site) ?? []);
      for (const plan of plans) plan.mayPostpone ||= postponesAll;
      attach(sites, plans, enhancers);
      if (enabled) this.eventHandlers.add(sites);
      this.sites.push(...sites);
      this.classes.set(type, (known = { plans, byHandler: new WeakMap() }));
    }
    return known;
  }

  planOfMethod(type: Type, owner: object, name: string): Plan | undefined {
    return this.prepare(type).plans.find(({ site }) => site.name === name && site.owner === owner);
  }

  planOfHandler(context: ExecutionContext): Plan | undefined {
    const type = context.getClass<object>() as Type | undefined;
    if (!type) return undefined;
    const { plans, byHandler } = this.prepare(type);
    if (plans.length === 0) return undefined;
    const handler = context.getHandler() as Method;
    let plan = byHandler.get(handler);
    if (plan === undefined) {
      plan =
        plans.find(({ site }) => site.method === handler) ??
        plans.find((each) => isWrapperOf(each, handler)) ??
        null;
      byHandler.set(handler, plan);
    }
    const kind = context.getType<string>();
    if (plan?.site.transport.kind !== kind) return undefined;
    // The entry will skip this handler, so its rules are not charged again.
    return kind === 'rpc' && hasHadEvent(context, plan.site.name) ? undefined : plan;
  }
}
