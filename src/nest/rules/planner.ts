import type { Catalog } from '../../core/catalog/catalog.js';
import { quote, RateLimitConfigError, within } from '../../core/input/errors.js';
import type { Rule } from '../../core/model/rule.js';
import type { Providers } from '../internals/providers.js';
import { claimName, type ClassNames } from './class-names.js';
import { type Declared, declaredOn, prototypesOf } from './declarations.js';
import { type BoundRule, ParsedRule } from './parsed-rule.js';
import { Plan } from './plan.js';
import type { RateLimitRule } from './rule-options.js';
import { Site } from './site.js';
import { checkProvider } from './sources.js';

const MATCH_IS_GLOBAL =
  'match chooses the routes of a global rule. Remove it, or list the rule only under global in ' +
  'RateLimitModule.forRoot.';

const DROP_IS_FOR_EVENTS =
  'drop applies only to an event handler, one with @EventPattern. Everywhere else the caller is ' +
  'told of a refusal. Remove drop.';

function staticMax({ max }: ParsedRule): number {
  return typeof max === 'number' ? max : -1;
}

/** Tells like unnamed rules apart, in an order that does not depend on how they are written. */
function separate(rules: readonly ParsedRule[]): void {
  const taken = new Set<string>();
  const own = rules.filter(({ settings, fixedKey }) => settings.name === undefined && !fixedKey);
  for (const rule of own.sort((a, b) => staticMax(b) - staticMax(a))) {
    rule.name = claimName(rule.name, taken);
  }
}

function handlesEvents({ transport, method }: Site): boolean {
  return transport.isEventHandler?.(method) ?? false;
}

/** Nobody is told of a refused event, so a rule on its handler must say what becomes of it. */
function checkEventRule({ parsed, rule }: BoundRule): void {
  const { name, settings, limits, max } = parsed;
  const known = parsed.listedQuotas(rule) ?? [{ rule, max: limits ? undefined : max }];
  const losesEvents = known.some(
    ({
      rule: {
        settings: { shadow, waitMs },
      },
      max,
    }) => !shadow && waitMs === 0 && max !== Infinity,
  );
  if (settings.drop || !losesEvents) return;
  throw new RateLimitConfigError(
    `the rule "${name}" would lose the events that it refuses. Give it a wait, such as ` +
      "wait: '1m', to hold them until they may pass, or drop: true to throw them away.",
  );
}

export interface PlannerOptions {
  readonly policies: Readonly<Record<string, RateLimitRule>>;
  readonly global: readonly unknown[];
  readonly enabled: boolean;
}

/** Adds up the module's, the class's and the method's rules into the plan of a site. */
export class Planner {
  private readonly policies = new Map<string, ParsedRule>();
  private readonly globals: readonly ParsedRule[];
  /** A test may replace all options by `{ enabled: false }`, which loses the rules that names refer to. */
  private readonly ignoresNames: boolean;
  /** A module rule keeps one `Rule` at all its sites, so that its calls can be merged. */
  private readonly moduleRules = new Map<RateLimitRule, Rule>();

  constructor(
    private readonly catalog: Catalog,
    private readonly classNames: ClassNames,
    { policies, global, enabled }: PlannerOptions,
  ) {
    this.ignoresNames = !enabled && global.length === 0 && Object.keys(policies).length === 0;
    for (const [name, options] of Object.entries(policies)) {
      within(`Policy ${quote(name)}`, () => {
        if ((new ParsedRule(options, undefined, '').settings.name ?? name) !== name) {
          throw new RateLimitConfigError('a policy is named by its property. Remove name.');
        }
        const policy = new ParsedRule({ ...options, name }, undefined, '');
        this.policies.set(policy.name, policy);
        this.declareForModule(policy);
      });
    }
    this.globals = global.map((rule, index) =>
      within(`global[${index}]`, () => this.parse(rule, undefined, 'global')),
    );
    separate(this.globals);
    this.eachGlobal((rule) => {
      this.checkDrop(rule, []);
      this.declareForModule(rule);
    });
  }

  /** Gives undefined if no rule applies. */
  plan(site: Site): Plan | undefined {
    const root = site.transport.hasEnhancers(site.method);
    const classLevels = root ? prototypesOf(site.type).reverse() : [];
    const levels = classLevels.flatMap((prototype) => declaredOn(prototype, undefined) ?? []);
    const global = root && site.transport.takesGlobalRules ? this.globals : [];
    if (levels.length === 0 && global.length === 0 && !site.declared) return undefined;
    return within(site.label, () => {
      const layers = [...levels, ...(site.declared ? [site.declared] : [])].map((declared) => ({
        declared,
        groups: this.parseGroups(declared, site),
      }));
      const own = layers.flatMap(({ groups }) => groups.flat());
      separate(own);
      let groups = global
        .filter(({ match }) => match?.covers(site.routes) ?? true)
        .map((rule) => [rule]);
      for (const layer of layers) {
        groups = [...this.withoutSkipped(groups, layer.declared, own), ...layer.groups];
      }
      return this.bind(site, groups);
    });
  }

  /** Checks the module's rules against the whole app, once all its classes are planned. */
  finish(sites: readonly Site[], providers: Providers): void {
    const routes = sites.flatMap((site) => (site.transport.kind === 'http' ? site.routes : []));
    for (const { name, options, match, sources } of this.policies.values()) {
      within(`Policy ${quote(name)}`, () => {
        for (const source of sources) checkProvider(source, providers);
        if (match && !this.globals.some((rule) => rule.options === options)) {
          throw new RateLimitConfigError(MATCH_IS_GLOBAL);
        }
      });
    }
    this.eachGlobal(({ match, sources }) => {
      for (const source of sources) checkProvider(source, providers);
      // A worker may share its options with the API, and has no route that could go unlimited.
      if (routes.length > 0) within('match', () => match?.check(routes));
    });
  }

  private eachGlobal(work: (rule: ParsedRule) => void): void {
    this.globals.forEach((rule, index) => within(`global[${index}]`, () => work(rule)));
  }

  /** `rule` is a rule's options or the name of a policy. */
  private parse(rule: unknown, site: Site | undefined, scope: string): ParsedRule {
    if (typeof rule !== 'string') return new ParsedRule(rule as RateLimitRule, site, scope);
    const policy = this.policies.get(rule.trim());
    if (policy) return new ParsedRule(policy.options, site, scope);
    const known = [...this.policies.keys()].join(', ');
    throw new RateLimitConfigError(
      `there is no policy ${quote(rule)}. Add it to policies in RateLimitModule.forRoot` +
        (known ? `, or use one of ${known}.` : '.'),
    );
  }

  /** Gives one group of rules for each `@RateLimit` on a class or method. */
  private parseGroups(declared: Declared, site: Site): ParsedRule[][] {
    const ofMethod = declared === site.declared;
    const scope = `${this.classNames.of(site.type)}.${site.name}${ofMethod ? '' : '/class'}`;
    const reach = ofMethod ? [site] : Site.allOf(site.type);
    return declared.groups.map((group) => {
      if (group.length === 0) {
        throw new RateLimitConfigError('@RateLimit() has no rule. Give it one, or a policy name.');
      }
      const rules = group
        .filter((rule) => !(this.ignoresNames && typeof rule === 'string'))
        .map((rule) => this.parse(rule, site, scope));
      if (rules.some(({ match }) => match)) throw new RateLimitConfigError(MATCH_IS_GLOBAL);
      for (const rule of rules) this.checkDrop(rule, reach);
      return rules;
    });
  }

  /** A policy may serve handlers of any kind. Another rule needs an event handler in its `reach`. */
  private checkDrop({ name, settings, options }: ParsedRule, reach: readonly Site[]): void {
    const isPolicy = this.policies.get(name)?.options === options;
    if (!settings.drop || isPolicy || reach.some(handlesEvents)) return;
    throw new RateLimitConfigError(DROP_IS_FOR_EVENTS);
  }

  private declare(parsed: ParsedRule): Rule {
    const rule = this.catalog.declare(parsed.declaration);
    // A bad limit in a list stops the boot here, rather than failing each call.
    parsed.listedQuotas(rule);
    return rule;
  }

  private declareForModule(parsed: ParsedRule): void {
    this.moduleRules.set(parsed.options, this.declare(parsed));
  }

  private withoutSkipped(
    groups: ParsedRule[][],
    { skips }: Declared,
    own: readonly ParsedRule[],
  ): ParsedRule[][] {
    const skipped = skips.flat().map((name) => (typeof name === 'string' ? name.trim() : name));
    const known = [...this.policies.keys(), ...[...this.globals, ...own].map(({ name }) => name)];
    const unknown = skipped.filter((name) => !known.includes(name as string));
    if (unknown.length > 0 && !this.ignoresNames) {
      throw new RateLimitConfigError(
        `@SkipRateLimit names ${quote(unknown[0])}, which is no policy, global rule or rule of ` +
          `this class. ${known.length > 0 ? `Use one of ${known.join(', ')}.` : 'Remove the name.'}`,
      );
    }
    if (skips.some((names) => names.length === 0)) return [];
    return groups.map((group) => group.filter(({ name }) => !skipped.includes(name)));
  }

  private bind(site: Site, groups: readonly ParsedRule[][]): Plan | undefined {
    const all = groups.flat();
    // A policy that is named at several levels is charged once, at the innermost.
    const isLast = (rule: ParsedRule): boolean =>
      !this.moduleRules.has(rule.options) ||
      all.findLast(({ options }) => options === rule.options) === rule;
    const bound = groups.map((rules, group) =>
      rules.filter(isLast).map((rule) => this.bindRule(rule, site, group)),
    );
    if (handlesEvents(site)) bound.flat().forEach(checkEventRule);
    return bound.flat().length > 0 ? new Plan(site, bound) : undefined;
  }

  private bindRule(given: ParsedRule, site: Site, group: number): BoundRule {
    // A global rule was parsed without a site, and its sources depend on the method.
    const parsed = given.site ? given : new ParsedRule(given.options, site, '');
    parsed.name = given.name;
    const rule = this.declare(parsed);
    return { parsed, rule: this.moduleRules.get(parsed.options) ?? rule, group };
  }
}
