import type { Catalog } from '../../core/catalog/catalog.js';
import { quote, RateLimitConfigError, within } from '../../core/input/errors.js';
import type { Rule } from '../../core/model/rule.js';
import { claimName, type ClassNames } from './class-names.js';
import { type Declared, declaredOn, prototypesOf } from './declarations.js';
import { ParsedRule } from './parsed-rule.js';
import { type BoundRule, Plan } from './plan.js';
import type { RateLimitRule } from './rule-options.js';
import type { Site } from './site.js';

/** A rule that has its name but no budget yet. */
interface Named {
  readonly parsed: ParsedRule;
  name: string;
}

function staticMax({ parsed }: Named): number {
  return typeof parsed.max === 'number' ? parsed.max : -1;
}

/** Tells like unnamed rules apart in an order that does not depend on how they are written. */
function separate(rules: readonly Named[]): void {
  const taken = new Set<string>();
  const own = rules.filter(({ parsed }) => parsed.settings.name === undefined && !parsed.fixedKey);
  for (const rule of own.sort((a, b) => staticMax(b) - staticMax(a))) {
    rule.name = claimName(rule.name, taken);
  }
}

/** Adds up the module's, the class's and the method's rules into the plan of a site. */
export class Planner {
  private readonly policies = new Map<string, RateLimitRule>();
  private readonly globals: readonly Named[];
  /** Module rules keep one `Rule` at all their sites, so that their calls can be merged. */
  private readonly moduleRules = new Map<RateLimitRule, Rule>();

  constructor(
    private readonly catalog: Catalog,
    private readonly classNames: ClassNames,
    policies: Readonly<Record<string, RateLimitRule>>,
    global: readonly unknown[],
  ) {
    for (const [name, options] of Object.entries(policies)) {
      within(`Policy ${quote(name)}`, () => {
        if ((new ParsedRule(options, undefined).settings.name ?? name) !== name) {
          throw new RateLimitConfigError('a policy is named by its property. Remove name.');
        }
        this.policies.set(name.trim(), { ...options, name });
        this.declareForModule(this.name(name, undefined, ''));
      });
    }
    const inGlobal = <T>(index: number, work: () => T): T => within(`global[${index}]`, work);
    this.globals = global.map((rule, i) => inGlobal(i, () => this.name(rule, undefined, 'global')));
    separate(this.globals);
    this.globals.forEach((named, i) => inGlobal(i, () => this.declareForModule(named)));
  }

  /** Undefined if no rule applies. */
  plan(site: Site): Plan | undefined {
    const root = site.transport.hasEnhancers(site.method);
    const classLevels = root ? prototypesOf(site.type).reverse() : [];
    const levels = classLevels.flatMap((prototype) => declaredOn(prototype, undefined) ?? []);
    const global = root && site.transport.takesGlobalRules ? this.globals : [];
    if (levels.length === 0 && global.length === 0 && !site.declared) return undefined;
    return within(site.label, () => {
      const scope = `${this.classNames.of(site.type)}.${site.name}`;
      const read = ({ groups }: Declared, where: string): Named[][] =>
        groups.map((group) => {
          if (group.length > 0) return group.map((rule) => this.name(rule, site, where));
          throw new RateLimitConfigError(
            '@RateLimit() has no rule. Give it one, or a policy name.',
          );
        });
      const layers = levels.map((declared) => ({
        declared,
        groups: read(declared, `${scope}/class`),
      }));
      if (site.declared)
        layers.push({ declared: site.declared, groups: read(site.declared, scope) });
      const own = layers.flatMap(({ groups }) => groups.flat());
      separate(own);
      let groups: Named[][] = global.map((named) => [named]);
      for (const layer of layers) {
        groups = [...this.withoutSkipped(groups, layer.declared, own), ...layer.groups];
      }
      return this.bind(site, groups);
    });
  }

  private name(rule: unknown, site: Site | undefined, scope: string): Named {
    const options = typeof rule === 'string' ? this.policies.get(rule.trim()) : rule;
    if (typeof rule === 'string' && !options) {
      throw new RateLimitConfigError(
        `there is no policy ${quote(rule)}. Add it to policies in RateLimitModule.forRoot` +
          (this.policies.size > 0
            ? `, or use one of ${[...this.policies.keys()].join(', ')}.`
            : '.'),
      );
    }
    const parsed = new ParsedRule(options as RateLimitRule, site);
    return { parsed, name: parsed.settings.name ?? parsed.nameIn(scope) };
  }

  private declareForModule({ parsed, name }: Named): void {
    this.moduleRules.set(parsed.options, this.catalog.declare(parsed.declaration(name)));
  }

  private withoutSkipped(groups: Named[][], { skips }: Declared, own: readonly Named[]): Named[][] {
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

  private bind(site: Site, groups: readonly Named[][]): Plan | undefined {
    const all = groups.flat();
    // A policy that is named at several levels is charged once, at the innermost.
    const isLast = (named: Named): boolean =>
      !this.moduleRules.has(named.parsed.options) ||
      all.findLast(({ parsed }) => parsed.options === named.parsed.options) === named;
    const bindOne = (named: Named): BoundRule => {
      const { options } = named.parsed;
      const parsed = this.globals.includes(named) ? new ParsedRule(options, site) : named.parsed;
      const rule = this.catalog.declare(parsed.declaration(named.name));
      const shared = this.moduleRules.get(options);
      return { parsed, rule: shared?.budget === rule.budget ? shared : rule };
    };
    const bound = groups.map((group) => group.filter(isLast).map(bindOne));
    return bound.flat().length > 0 ? new Plan(site, bound) : undefined;
  }
}
