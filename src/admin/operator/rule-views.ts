import { formatDuration } from '../../core/input/duration.js';
import type { Budget } from '../../core/model/budget.js';
import type { Rule } from '../../core/model/rule.js';
import type { ParsedRule } from '../../nest/rules/parsed-rule.js';
import type { Site } from '../../nest/rules/site.js';
import type { Source } from '../../nest/rules/sources.js';
import type { Runtime } from '../../nest/runtime.js';
import type { KeyPart, RuleView, SiteView } from '../api.js';

/** A global rule may apply at thousands of sites. */
const MAX_SITES_SHOWN = 20;
/** The index of each name is its `Stage`. */
const STAGE_NAMES = ['before guards', 'after guards', 'at method entry'];

/** One place where a rule applies. */
interface Use {
  readonly site: Site;
  readonly parsed: ParsedRule;
  readonly stage: number;
}

/** A rule's name, with all that this instance knows of it. */
export interface KnownRule {
  readonly name: string;
  /** The first rule of this name, which gives the settings that the name brings. */
  readonly first: Rule;
  readonly uses: readonly Use[];
  /** These are the parts of its key. It is null if the key is whatever `consume` is given. */
  readonly keyParts: readonly KeyPart[] | null;
}

function partOf({ fixed, part, label }: Source): KeyPart {
  if (fixed !== undefined) return { kind: 'fixed', label };
  return { kind: part === 'ip' ? 'address' : 'value', label };
}

function keyPartsOf({ traits }: Rule, use: Use | undefined): KeyPart[] | null {
  if (!use) return null;
  if (use.parsed.key.length > 0) return use.parsed.key.map(partOf);
  const hasAddress = use.site.transport.parts.includes('ip');
  return hasAddress || !traits.fixedKey ? [{ kind: 'address', label: 'ip' }] : [];
}

/** Lists the declared rules first, and then those that this instance has seen in `consume`. */
export function knownRules({ catalog, registry }: Runtime): KnownRule[] {
  const firsts = catalog.list();
  const usesByName = new Map(firsts.map(({ budget }) => [budget.name, [] as Use[]]));
  for (const { site, stages } of registry.plans) {
    stages.forEach((rules, stage) => {
      for (const { rule, parsed } of rules) {
        usesByName.get(rule.budget.name)?.push({ site, parsed, stage });
      }
    });
  }
  return firsts.map((first) => {
    const { name } = first.budget;
    const uses = usesByName.get(name)!;
    return { name, first, uses, keyParts: keyPartsOf(first, uses[0]) };
  });
}

/** Names where a rule reads its key. Two rules with one source count the same callers. */
export function sourceOf({ keyParts }: KnownRule): string | null {
  return keyParts && keyParts.map(({ label }) => label).join(' + ');
}

export function windowOf({ leased, window }: Budget): { window: string | null; calendar: boolean } {
  return { window: leased ? null : window.label, calendar: window.isCalendar };
}

function describeSite({ site, parsed, stage }: Use): SiteView {
  const [route] = site.routes;
  return {
    method: site.label,
    transport: site.transport.kind,
    route: route ? `${route.method} ${route.path}` : null,
    decided: STAGE_NAMES[stage]!,
    max: typeof parsed.max === 'number' ? parsed.max : null,
  };
}

/** Tells a rule's settings, where it applies, and when it is decided. */
export function describeRule({ name, first, uses, keyParts }: KnownRule): RuleView {
  const { budget, settings, traits } = first;
  const duration = (ms: number): string | null => (ms > 0 ? formatDuration(ms) : null);
  const dynamic = traits.dynamic ?? false;
  return {
    name,
    algorithm: budget.algorithm,
    max: dynamic ? null : (traits.max ?? null),
    ...(dynamic ? { window: null, calendar: false } : windowOf(budget)),
    dynamic,
    burst: settings.burst ?? null,
    count: typeof settings.count === 'string' ? settings.count : 'by outcome',
    block: duration(settings.blockMs),
    wait: duration(settings.waitMs),
    shadow: budget.shadow,
    key: keyParts,
    siteCount: uses.length,
    sites: uses.slice(0, MAX_SITES_SHOWN).map(describeSite),
  };
}
