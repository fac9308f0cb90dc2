import { LimitIndex, type LimitIndexStore } from './catalog/limit-index.js';
import type { OverrideStore, Overrides } from './catalog/overrides.js';
import { StoreUnavailableError } from './input/errors.js';
import { MAX_UNITS } from './input/parse.js';
import type { Limiter } from './limiter.js';
import type { Claim } from './model/claim.js';
import type { Reporter } from './model/events.js';
import type { Rule } from './model/rule.js';
import type { Change, Clock } from './model/store.js';
import { Reservation } from './settlement/reservation.js';

export interface AdministrationOptions {
  readonly limiter: Limiter;
  readonly overrides: Overrides;
  /** The two stores are present if other processes share the counters. */
  readonly overrideStore: OverrideStore | undefined;
  readonly limitIndexStore?: LimitIndexStore | undefined;
  readonly reporter: Reporter;
  readonly clock: Clock;
  readonly maxMemoryKeys: number;
}

/**
 * Looks at a rule's keys and changes them by hand, for `RateLimiter` and the operator page.
 * Keys are in stored form.
 */
export class Administration {
  readonly index: LimitIndex;

  constructor(private readonly options: AdministrationOptions) {
    this.index = new LimitIndex(options.limitIndexStore, options.clock, options.maxMemoryKeys);
  }

  /**
   * Where the rule does not tell a key's `max` or limits, those of its last charge are used.
   * A key that has none is shown as unlimited.
   */
  async peek(rule: Rule, key: string, cost?: number): Promise<Reservation> {
    const { limiter, overrides } = this.options;
    const { traits } = rule;
    const claimOf = (max: number): Claim => ({
      key,
      quota: rule.quota(max, cost ?? traits.cost ?? 1),
    });
    const last = traits.dynamic ? await this.lastLimits(rule, key) : undefined;
    if (last)
      return limiter.peek(cost === undefined ? last : last.map((each) => costing(each, cost)));
    if (rule.settings.hasLimits) return limiter.peek([claimOf(traits.max ?? Infinity)]);
    const known =
      overrides.maxFor(rule.budget.name, key) ??
      (traits.undeclared ? undefined : traits.max) ??
      ((await limiter.apply(claimOf(MAX_UNITS), { verb: 'recall' }))?.lastMax || traits.max);
    if (known !== undefined) return limiter.peek([claimOf(known)]);
    // Nothing is spent, but the counter may still hold a block.
    const state = Reservation.statesOf(await limiter.peek([claimOf(MAX_UNITS)]))[0]!;
    return new Reservation([claimOf(Infinity)], [{ ...state, remaining: Infinity }]);
  }

  /** Forgets what the key has spent under all limits of the rule, also `given`, and lifts its block. */
  async reset(rule: Rule, key: string, given: readonly Claim[] = []): Promise<void> {
    const { name } = rule.budget;
    await Promise.all([
      this.changeAll(name, key, rule, { verb: 'reset' }, given),
      this.writeBlock(name, key, null),
    ]);
    this.options.limiter.retryWaiting();
    this.options.reporter.emit({ type: 'reset', name, key });
  }

  /** The block is listed on every instance. A rule with one counter also holds it in that counter. */
  async block(rule: Rule, key: string, ms: number): Promise<void> {
    const { name } = rule.budget;
    const counters = rule.settings.hasLimits ? [] : this.ownCounter(rule, key);
    await Promise.all([
      this.change(counters, { verb: 'block', ms }),
      this.writeBlock(name, key, ms),
      rule.traits.undeclared && counters[0] && stored(this.index.record(counters[0], ms)),
    ]);
    this.options.limiter.retryWaiting();
    this.options.reporter.emit({ type: 'block', name, key, ms });
  }

  /** Lifts a key's block and keeps what it has spent. `rule` is undefined if this process lacks it. */
  async unblock(name: string, key: string, rule: Rule | undefined): Promise<void> {
    await Promise.all([
      this.changeAll(name, key, rule, { verb: 'block', ms: 0 }, []),
      this.writeBlock(name, key, null),
    ]);
    this.options.limiter.retryWaiting();
    this.options.reporter.emit({ type: 'block', name, key, ms: 0 });
  }

  /**
   * No `key` means the whole rule, and no `forMs` means for good. `max: null` removes the override.
   * `name` is a rule's name, or the `qualifiedName` of one of its limits.
   */
  async override(
    name: string,
    key: string | undefined,
    max: number | null,
    forMs?: number,
  ): Promise<void> {
    const { limiter, overrides, overrideStore, reporter, clock } = this.options;
    const lifeMs = forMs ?? Infinity;
    if (overrideStore) await overrideStore.write(name, key ?? '', max, lifeMs);
    else if (max === null) overrides.delete(name, key ?? '');
    else overrides.set({ name, key: key ?? '', max, until: clock() + lifeMs });
    limiter.retryWaiting();
    reporter.emit({ type: 'override', name, key, max, forMs });
  }

  /** Gives the limits of the key's last call. While Redis is away, this process's own memory answers. */
  private async lastLimits(rule: Rule, key: string): Promise<Claim[] | undefined> {
    const { name } = rule.budget;
    const lists = await this.index
      .read(name, key, rule)
      .catch(() => this.index.readLocal(name, key, rule));
    return lists[0];
  }

  private async writeBlock(name: string, key: string, ms: number | null): Promise<void> {
    const { overrides, overrideStore, clock } = this.options;
    if (overrideStore) await overrideStore.writeBlock(name, key, ms);
    else if (ms === null) overrides.liftBlock(name, key);
    else overrides.setBlock({ name, key, until: clock() + ms });
  }

  private ownCounter(rule: Rule, key: string): Claim[] {
    const max = this.options.overrides.maxFor(rule.budget.name, key) ?? rule.traits.max;
    return rule.settings.hasWindow ? [{ key, quota: rule.quota(max ?? MAX_UNITS, 1) }] : [];
  }

  /** Changes the known counters at once, in order with other calls, and then those of the index. */
  private async changeAll(
    name: string,
    key: string,
    rule: Rule | undefined,
    change: Change,
    given: readonly Claim[],
  ): Promise<void> {
    const known = [...(rule ? this.ownCounter(rule, key) : []), ...given];
    const [, lists] = await Promise.all([
      this.change(known, change),
      stored(this.index.read(name, key, rule)),
    ]);
    const others = new Map(lists.flat().map((claim) => [claim.quota.budget.id, claim]));
    for (const { quota } of known) others.delete(quota.budget.id);
    await this.change([...others.values()], change);
  }

  private async change(claims: readonly Claim[], change: Change): Promise<void> {
    const states = await Promise.all(
      claims.map(({ key, quota }) => {
        // A key that is unlimited now may have spent units under an earlier `max`.
        const counted = quota.rule.quota(Math.min(quota.max, MAX_UNITS), 1);
        return this.options.limiter.apply({ key, quota: counted }, change);
      }),
    );
    if (states.includes(undefined)) throw new StoreUnavailableError();
  }
}

function costing({ key, quota }: Claim, cost: number): Claim {
  return { key, quota: quota.rule.quota(quota.max, cost) };
}

function stored<T>(work: Promise<T>): Promise<T> {
  return work.catch(() => Promise.reject(new StoreUnavailableError()));
}
