import type { Claim } from '../model/claim.js';
import type { Reporter } from '../model/events.js';
import {
  admits,
  andThen,
  type Change,
  type CounterState,
  type MaybePromise,
  NO_CHARGE,
  type Store,
} from '../model/store.js';
import { StoreWrapper } from './store-wrapper.js';

function hasThresholds({ quota }: Claim): boolean {
  return quota.rule.settings.notifyAt.length > 0;
}

/** The units by which a change raises its counter. */
function riseOf({ quota }: Claim, change: Change): number {
  if (change.verb === 'charge') return quota.cost;
  return change.verb === 'amend' ? change.final - quota.cost : 0;
}

/** Sends a `threshold` event when a charge takes a key across one of the shares of `notifyAt`. */
export class ThresholdNotifier extends StoreWrapper {
  constructor(
    inner: Store,
    private readonly reporter: Reporter,
  ) {
    super(inner);
  }

  decide(claims: readonly Claim[]): MaybePromise<readonly CounterState[]> {
    const answer = this.inner.decide(claims);
    if (!claims.some(hasThresholds)) return answer;
    return andThen(answer, (states) => {
      const sending = claims.flatMap((claim, i) =>
        states[i]!.chargeId === NO_CHARGE ? [] : this.notify(claim, states[i]!, claim.quota.cost),
      );
      return sending.length === 0 ? states : Promise.all(sending).then(() => states);
    });
  }

  override apply(claim: Claim, change: Change): MaybePromise<CounterState | undefined> {
    const answer = this.inner.apply(claim, change);
    if (!hasThresholds(claim)) return answer;
    return andThen(answer, async (state) => {
      if (state) await Promise.all(this.noteChange(claim, change, state));
      return state;
    });
  }

  /** Takes note of a change that reached the store, also one that was put off by an outage. */
  noteChange(claim: Claim, change: Change, state: CounterState): Promise<void>[] {
    return this.notify(claim, state, riseOf(claim, change));
  }

  /** `state` is the counter just after it rose by `units`. */
  private notify(claim: Claim, state: CounterState, units: number): Promise<void>[] {
    // The fallback counts for one process only. Its charges are looked at when Redis gets them.
    if (state.fallback) return [];
    const { capacity, rule } = claim.quota;
    const used = capacity - state.remaining;
    return rule.settings.notifyAt
      .filter((share) => (used - units) / capacity < share && used / capacity >= share)
      .map((share) => this.sendOnce(claim, state, share));
  }

  /**
   * A refund can take a key back across a threshold. So the event also needs the one unit of a
   * marker counter, which lasts for a window and is new after a reset or a change of `max`.
   */
  private async sendOnce(
    { quota, key }: Claim,
    state: CounterState,
    threshold: number,
  ): Promise<void> {
    const { budget, max, capacity } = quota;
    const markers = budget.companion(`notified:${threshold}:${max}:${state.generation}`);
    const once = { budget: markers, max: 1, capacity: 1, cost: 1, need: 1, held: 0, blockMs: 0 };
    const marker = [{ key, quota: { ...quota, ...once } }];
    const states = await this.inner.decide(marker);
    if (!admits(marker, states) && !states[0]!.fallback) return;
    const used = capacity - state.remaining;
    this.reporter.emit({
      type: 'threshold',
      name: budget.name,
      ...(quota.rule.traits.dynamic && { limit: budget.limitName }),
      key,
      threshold,
      used,
      max,
    });
  }
}
