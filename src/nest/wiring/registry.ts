import type { ExecutionContext, Type } from '@nestjs/common';
import { attach } from './attach.js';
import type { Method } from '../internals/methods.js';
import { checkEnforceable } from './enforceability.js';
import type { Plan } from '../rules/plan.js';
import type { Planner } from '../rules/planner.js';
import { Site, type SiteLookups } from '../rules/site.js';

interface ClassPlans {
  readonly plans: readonly Plan[];
  /** By whatever function Nest has come to know a handler; null if it has no rules. */
  readonly byHandler: WeakMap<object, Plan | null>;
}

/** The plans of one app, made once for each class. */
export class Registry {
  readonly sites: Site[] = [];
  private readonly classes = new Map<Type, ClassPlans>();

  constructor(
    private readonly planner: Planner,
    private readonly enabled: boolean,
    private readonly lookups: SiteLookups,
  ) {}

  get plans(): Plan[] {
    return [...this.classes.values()].flatMap(({ plans }) => plans);
  }

  /**
   * Checks a class's rules and attaches what enforces them. Nest registers no enhancers for an
   * instance that it did not construct, so a `foreign` class needs more.
   */
  prepare(type: Type, foreign = false): ClassPlans {
    let known = this.classes.get(type);
    if (!known) {
      const sites = Site.allOf(type, this.lookups);
      this.sites.push(...sites);
      const plans = sites.flatMap((site) => this.planner.plan(site) ?? []);
      checkEnforceable(type, sites, plans);
      known = { plans: this.enabled ? plans : [], byHandler: new WeakMap() };
      attach(type, sites, known.plans, foreign);
      this.classes.set(type, known);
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
      const handlers = plans.filter(({ site }) => site.transport.kind !== 'provider');
      const name = handler.name.replace(/^(bound )+/, '');
      plan =
        handlers.find(({ site }) => site.method === handler) ??
        handlers.find(({ site }) => site.name === name) ??
        null;
      byHandler.set(handler, plan);
    }
    return plan?.site.transport.kind === context.getType<string>() ? plan : undefined;
  }
}
