import type { Block, Override } from '../../core/catalog/overrides.js';
import type { Claim } from '../../core/model/claim.js';
import { isTighter, type LimitStatus } from '../../core/model/decision.js';
import { Reservation } from '../../core/settlement/reservation.js';
import type { Runtime } from '../../nest/runtime.js';
import type { KeyState, LimitUse } from '../api.js';
import { expiryOf, finite, overrideViewOf, splitName } from './override-views.js';
import { type KnownRule, sourceOf, windowOf } from './rule-views.js';
import type { ShownKeys } from './shown-keys.js';

/** One key of one rule. The key is in stored form. */
export interface RuleKey {
  readonly rule: KnownRule;
  readonly key: string;
}

/** Gives the overrides that bear on a claim, in their order of precedence. */
function overridesOf({ key, quota: { budget } }: Claim, all: readonly Override[]): Override[] {
  return [key, ''].flatMap((wanted) =>
    [budget.qualifiedName, budget.name].flatMap((name) =>
      all.filter((each) => each.key === wanted && each.name === name),
    ),
  );
}

/**
 * An override that is too low for any call refuses only until it ends. The next one in precedence
 * then takes over, and at last the limit's own `max`, so the wait ends with the first that fits.
 */
function waitForOverrides(
  { used, resetMs }: LimitStatus,
  { quota: { cost, rule } }: Claim,
  overrides: readonly Override[],
  now: number,
): number {
  let from = now;
  for (const { max, until } of [...overrides, { max: rule.traits.max, until: Infinity }]) {
    if (until <= from) continue;
    if (max !== undefined && max < cost) from = until;
    else if (from === now) return Infinity;
    else return Math.max(from - now, used + cost > (max ?? Infinity) ? resetMs : 0);
  }
  return Infinity;
}

function useOf(status: LimitStatus, { quota }: Claim, overridden: boolean, now: number): LimitUse {
  const { name, shadow, max, used, remaining, resetMs, reason } = status;
  const { window, leased, qualifiedName } = quota.budget;
  // A blocked key's `resetMs` is the end of its block, and nobody knows when a slot will be free.
  const freesUnit = resetMs > 0 && used > 0 && reason !== 'blocked' && !leased;
  const nextUnitAt = freesUnit ? now + resetMs : null;
  return {
    limit: qualifiedName === undefined ? null : name,
    ...windowOf(quota.budget),
    shadow,
    max: finite(max),
    overridden,
    used,
    // A block refuses the key, but takes none of its units.
    remaining: finite(reason === 'blocked' ? Math.max(0, quota.capacity - used) : remaining),
    resetsAt: window.isCalendar ? window.periodAt(now).end : nextUnitAt,
  };
}

/** Tells what rules would say to the next call of a key. It spends nothing. */
export class KeyStates {
  constructor(
    private readonly runtime: Runtime,
    private readonly shownKeys: ShownKeys,
  ) {}

  async read(ruleKeys: readonly RuleKey[]): Promise<KeyState[]> {
    const { administration, overrides } = this.runtime;
    const decisions = await Promise.all(
      ruleKeys.map(({ rule, key }) => administration.peek(rule.first, key)),
    );
    // The lists may be long, so they are narrowed once for all keys.
    const keys = new Set(['', ...ruleKeys.map(({ key }) => key)]);
    const maxes = overrides.list().filter(({ key }) => keys.has(key));
    const blocks = overrides.listBlocks().filter(({ key }) => keys.has(key));
    return ruleKeys.map((ruleKey, i) => {
      const block = blocks.find(
        ({ name, key }) => name === ruleKey.rule.name && key === ruleKey.key,
      );
      return this.describe(ruleKey, decisions[i]!, maxes, block);
    });
  }

  private describe(
    { rule, key }: RuleKey,
    decision: Reservation,
    maxes: readonly Override[],
    block: Block | undefined,
  ): KeyState {
    const { catalog, options } = this.runtime;
    const now = options.clock();
    const limits = Reservation.claimsOf(decision).map((claim, i) => {
      const [status, inForce] = [decision.limits[i]!, overridesOf(claim, maxes)];
      const retryAfterMs =
        status.reason === 'never-fits'
          ? Math.max(waitForOverrides(status, claim, inForce, now), (block?.until ?? now) - now)
          : status.retryAfterMs;
      const use = useOf(status, claim, inForce.length > 0, now);
      return { status: { ...status, retryAfterMs }, use };
    });
    const statuses = limits.map(({ status }) => status);
    const tightest = statuses.reduce((a, b) => (isTighter(b, a) ? b : a));
    const overrides = maxes
      .filter((each) => each.key === key && splitName(catalog, each.name).rule === rule.name)
      .map((override) => overrideViewOf(catalog, override, now));
    const hasCounts = statuses.some(
      ({ used, reason }) => reason === 'blocked' || (used > 0 && reason !== 'unavailable'),
    );
    return {
      ...tightest,
      ...this.shownKeys.rowOf(rule.name, key),
      source: sourceOf(rule),
      retryAfterMs: finite(tightest.retryAfterMs),
      degraded: decision.degraded,
      override: overrides.find(({ limit }) => limit === null) ?? null,
      overrides,
      block: block ? expiryOf(block, now) : null,
      recorded: hasCounts || overrides.length > 0 || block !== undefined,
      limits: limits.map(({ use }) => use),
    };
  }
}
