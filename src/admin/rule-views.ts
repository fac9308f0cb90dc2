import { RequestMethod } from '@nestjs/common';
import type { Entry } from '../core/catalog/catalog.js';
import { formatDuration } from '../core/input/duration.js';
import type { ParsedRule } from '../nest/rules/parsed-rule.js';
import type { Plan } from '../nest/rules/plan.js';
import type { Site } from '../nest/rules/site.js';
import type { Source } from '../nest/rules/sources.js';

/** A global rule may apply to thousands. */
const MAX_SITES_SHOWN = 20;
/** By `Stage`. */
const POINT_NAMES = ['before guards', 'after guards', 'at method entry'];

interface Use {
  readonly site: Site;
  readonly parsed: ParsedRule;
  readonly point: number;
}

/** Such as `GET /users/:id`, without the app's prefix and version. */
function routeOf({ type, method, transport }: Site): string | null {
  if (transport.kind !== 'http') return null;
  const paths = [type, method].map(
    (target) => [Reflect.getMetadata('path', target)].flat()[0] as string,
  );
  const segments = paths.join('/').split('/').filter(Boolean);
  return `${RequestMethod[Reflect.getMetadata('method', method) as number]} /${segments.join('/')}`;
}

function kindOf(source: Source): 'address' | 'fixed' | 'value' {
  if (source.fixed !== undefined) return 'fixed';
  return source.part === 'ip' ? 'address' : 'value';
}

/** The parts of a rule's key. Null if it is whatever `consume` is given. */
function keyOf(entry: Entry, use: Use | undefined): object[] | null {
  if (!use) return null;
  const { key } = use.parsed;
  if (key.length > 0) return key.map((source) => ({ kind: kindOf(source), label: source.label }));
  const hasAddress = use.site.transport.parts.includes('ip');
  return hasAddress || !entry.fixedKey ? [{ kind: 'address', label: 'ip' }] : [];
}

function viewOf(entry: Entry, uses: readonly Use[]): object {
  const { budget, settings, traits } = entry.rule;
  const duration = (ms: number): string | null => (ms > 0 ? formatDuration(ms) : null);
  return {
    name: budget.name,
    algorithm: budget.algorithm,
    max: budget.lastMax ?? traits.max ?? null,
    window: budget.leased ? null : duration(budget.window.ms),
    burst: settings.burst ?? null,
    count: settings.count,
    block: duration(settings.blockMs),
    wait: duration(settings.waitMs),
    shadow: budget.shadow,
    key: keyOf(entry, uses[0]),
    siteCount: uses.length,
    sites: uses.slice(0, MAX_SITES_SHOWN).map(({ site, parsed, point }) => ({
      method: site.label,
      transport: site.transport.kind,
      route: routeOf(site),
      decided: POINT_NAMES[point],
      max: typeof parsed.max === 'number' ? parsed.max : null,
    })),
  };
}

/** What the page shows of each rule: its settings, where it applies, and when it is decided. */
export function describeRules(entries: readonly Entry[], plans: readonly Plan[]): object[] {
  const uses = new Map(entries.map(({ rule }) => [rule.budget.name, [] as Use[]]));
  for (const { site, stages } of plans) {
    stages.forEach((stage, point) => {
      for (const { rule, parsed } of stage)
        uses.get(rule.budget.name)?.push({ site, parsed, point });
    });
  }
  return entries.map((entry) => viewOf(entry, uses.get(entry.rule.budget.name)!));
}
