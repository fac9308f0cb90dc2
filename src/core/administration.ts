import type { OverrideStore, Overrides } from './catalog/overrides.js';
import { StoreUnavailableError } from './input/errors.js';
import { MAX_UNITS } from './input/parse.js';
import type { Limiter } from './limiter.js';
import type { Reporter } from './model/events.js';
import type { Rule } from './model/rule.js';
import type { Change, Clock } from './model/store.js';
import { Reservation } from './settlement/reservation.js';

export interface AdministrationOptions {
  readonly limiter: Limiter;
  readonly overrides: Overrides;
  /** It is present if other processes share the store. */
  readonly overrideStore: OverrideStore | undefined;
  readonly reporter: Reporter;
  readonly clock: Clock;
}

/** Looks at a rule's keys and changes them by hand, for `RateLimiter` and the operator page. */
export class Administration {
  constructor(private readonly options: AdministrationOptions) {}

  /** Without a `max` or an override, the one that the key was last charged under is used. */
  async peek(
    rule: Rule,
    key: string,
    given: number | undefined,
    cost: number,
  ): Promise<Reservation> {
    const { limiter, overrides } = this.options;
    const unknown = { key, quota: rule.quota(MAX_UNITS, cost) };
    const max =
      overrides.maxFor(rule.budget.name, key) ??
      given ??
      ((await limiter.apply(unknown, { verb: 'recall' }))?.lastMax || undefined);
    if (max !== undefined) return limiter.peek([{ key, quota: rule.quota(max, cost) }]);
    const state = Reservation.statesOf(await limiter.peek([unknown]))[0]!;
    const remaining = rule.settings.burst === undefined ? Infinity : state.remaining;
    return new Reservation([{ key, quota: rule.quota(Infinity, cost) }], [{ ...state, remaining }]);
  }

  async reset(rule: Rule, key: string): Promise<void> {
    await this.change(rule, key, { verb: 'reset' });
    this.options.reporter.emit({ type: 'reset', name: rule.budget.name, key });
  }

  async block(rule: Rule, key: string, ms: number): Promise<void> {
    await this.change(rule, key, { verb: 'block', ms });
    this.options.reporter.emit({ type: 'block', name: rule.budget.name, key, ms });
  }

  /** No `key` means the whole rule, and no `forMs` for good. `max: null` removes the override. */
  async override(
    name: string,
    key: string | undefined,
    max: number | null,
    forMs?: number,
  ): Promise<void> {
    const { limiter, overrides, overrideStore, reporter, clock } = this.options;
    const until = clock() + (forMs ?? Infinity);
    await overrideStore?.write(name, key ?? '', max, forMs ?? Infinity);
    if (max === null) overrides.delete(name, key ?? '');
    else overrides.set({ name, key: key ?? '', max, until });
    limiter.retryWaiting();
    reporter.emit({ type: 'override', name, key, max, forMs });
  }

  private async change(rule: Rule, key: string, change: Change): Promise<void> {
    const { limiter, overrides } = this.options;
    const max = overrides.maxFor(rule.budget.name, key) ?? rule.traits.max;
    const claim = { key, quota: rule.quota(max ?? MAX_UNITS, 1) };
    if (!(await limiter.apply(claim, change))) throw new StoreUnavailableError();
  }
}
