import type { Catalog } from '../../core/catalog/catalog.js';
import { quote, RateLimitConfigError, within } from '../../core/input/errors.js';
import type { Rule } from '../../core/model/rule.js';
import type { Providers } from '../internals/providers.js';
import { claimName, type ClassNames } from './class-names.js';
import { type Declared, declaredOn, prototypesOf } from './declarations.js';
import { type BoundRule, ParsedRule } from './parsed-rule.js';
import { Plan } from './plan.js';
import type { RateLimitRule } from './rule-options.js';
import type { Site } from './site.js';
import { checkProvider } from './sources.js';

const MATCH_IS_GLOBAL =
  'match chooses the routes of a global rule. Remove it, or list the rule only under global in ' +
  'RateLimitModule.forRoot.';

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

/** Adds up the module's, the class's and the method's rules into the plan of a site. */
export class Planner {
  private readonly policies = new Map<string, ParsedRule>();
  private readonly globals: readonly ParsedRule[];
  /** A module rule keeps one `Rule` at all its sites, so that its calls can be merged. */
  private readonly moduleRules = new Map<RateLimitRule, Rule>();

  constructor(
    private readonly catalog: Catalog,
    private readonly classNames: ClassNames,
    policies: Readonly<Record<string, RateLimitRule>>,
    global: readonly unknown[],
  ) {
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
    this.eachGlobal((rule) => this.declareForModule(rule));
  }

  /** Gives undefined if no rule applies. */
  plan(site: Site): Plan | undefined {
    const root = site.transport.hasEnhancers(site.method);
    const classLevels = root ? prototypesOf(site.type).reverse() : [];
    const levels = classLevels.flatMap((prototype) => declaredOn(prototype, undefined) ?? []);
    const global = root && site.transport.takesGlobalRules ? this.globals : [];
    if (levels.length === 0 && global.length === 0 && !site.declared) return undefined;
    return within(site.label, () => {
      const scope = `${this.classNames.of(site.type)}.${site.name}`;
      const layers = [...levels, ...(site.declared ? [site.declared] : [])].map((declared) => ({
        declared,
        groups: this.parseGroups(declared, site, declared === site.declared ? scope : `${scope}/class`),
      }));
      const own = layers.flatMap(({ groups }) => groups.flat());
      separate(own);
      let groups = global.filter(({ match }) => match?.covers(site.routes) ?? true).map((rule) => [rule]);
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
  private parseGroups({ groups }: Declared, site: Site, scope: string): ParsedRule[][] {
    return groups.map((group) => {
      if (group.length === 0) {
        throw new RateLimitConfigError('@RateLimit() has no rule. Give it one, or a policy name.');
      }
      const rules = group.map((rule) => this.parse(rule, site, scope));
      if (rules.some(({ match }) => match)) throw new RateLimitConfigError(MATCH_IS_GLOBAL);
      return rules;
    });
  }

  private declareForModule({ options, declaration }: ParsedRule): void {
    this.moduleRules.set(options, this.catalog.declare(declaration));
  }

  private withoutSkipped(
    groups: ParsedRule[][],
    { skips }: Declared,
    own: readonly ParsedRule[],
  ): ParsedRule[][] {
    const skipped = skips.flat().map((name) => (typeof name === 'string' ? name.trim() : name));
    const known = [...this.policies.keys(), ...[...this.globals, ...own].map(({ name }) => name)];
    const unknown = skipped.filter((name) => !known.includes(name as string));
    if (unknown.length > 0) {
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
    return bound.flat().length > 0 ? new Plan(site, bound) : undefined;
  }

  private bindRule(given: ParsedRule, site: Site, group: number): BoundRule {
    // A global rule was parsed without a site, and its sources depend on the method.
    const parsed = given.site ? given : new ParsedRule(given.options, site, '');
    parsed.name = given.name;
    const rule = this.catalog.declare(parsed.declaration);
    const shared = this.moduleRules.get(parsed.options);
    return { parsed, rule: shared?.budget === rule.budget ? shared : rule, group };
  }
}
