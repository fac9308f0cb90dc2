import { LRUCache } from 'lru-cache';
import { RepeatedPeriod } from '../model/calendar.js';
import type { Claim } from '../model/claim.js';
import type { Reporter } from '../model/events.js';
import {
  admits,
  andThen,
  type Change,
  type Clock,
  type CounterState,
  type MaybePromise,
  type Store,
} from '../model/store.js';
import type { Window } from '../model/window.js';
import { waitsForRunningCalls } from '../settlement/limit-status.js';
import { StoreWrapper } from './store-wrapper.js';

/** A marker that this process has forgotten only costs one more round trip. */
const MARKERS_REMEMBERED = 50_000;

function hasThresholds({ quota }: Claim): boolean {
  return quota.rule.settings.notifyAt.length > 0;
}

/** Whether a decision was refused because too little of this limit is left. */
function isExhausted(claim: Claim, state: CounterState): boolean {
  const isRefused = state.waitMs > 0 && state.waitMs < Infinity;
  return isRefused && state.remaining < claim.quota.cost && !waitsForRunningCalls(claim, state);
}

/** A marker lasts as long as its counter's own period, whichever calendar the call has. */
function markerWindowOf(window: Window, { storeTime, resetMs }: CounterState): Window {
  if (!window.isCalendar || window.given) return window;
  const end = storeTime + resetMs;
  return new RepeatedPeriod({ start: end - 2 * window.ms, end });
}

/** Sends a `threshold` event when a call finds a key at or above one of the shares of `notifyAt`. */
export class ThresholdNotifier extends StoreWrapper {
  /** Maps the markers that are known to be taken to the time at which they are free again. */
  private readonly taken = new LRUCache<string, number>({
    // Unlike `max`, this allocates nothing for an app without `notifyAt`.
    maxSize: MARKERS_REMEMBERED,
    sizeCalculation: () => 1,
  });

  constructor(
    inner: Store,
    private readonly reporter: Reporter,
    private readonly clock: Clock,
  ) {
    super(inner);
  }

  decide(claims: readonly Claim[]): MaybePromise<readonly CounterState[]> {
    const answer = this.inner.decide(claims);
    if (!claims.some(hasThresholds)) return answer;
    return andThen(answer, (states) => {
      const sending = claims.flatMap((claim, i) =>
        this.notify(claim, states[i]!, isExhausted(claim, states[i]!)),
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
  noteChange(claim: Claim, { verb }: Change, state: CounterState): Promise<void>[] {
    return verb === 'charge' || verb === 'amend' ? this.notify(claim, state, false) : [];
  }

  /** A key that is `exhausted` has reached every share, though a few units may be left. */
  private notify(claim: Claim, state: CounterState, exhausted: boolean): Promise<void>[] {
    // The fallback counts for one process only. Its charges are looked at when Redis gets them.
    if (state.fallback) return [];
    const { capacity, rule } = claim.quota;
    const reached = exhausted ? 1 : (capacity - state.remaining) / capacity;
    return rule.settings.notifyAt.flatMap((share) =>
      reached >= share ? (this.sendOnce(claim, state, share) ?? []) : [],
    );
  }

  /**
   * The event needs the one unit of a marker counter, so that one process sends it once. The marker
   * lasts for a window, and is new after a reset or a change of `max`.
   */
  private sendOnce(claim: Claim, state: CounterState, share: number): Promise<void> | undefined {
    const { quota, key } = claim;
    const { budget, max } = quota;
    const suffix = `notified:${share}:${max}:${state.generation}`;
    const id = `${budget.id}:${suffix} ${key}`;
    const now = this.clock();
    if (now < (this.taken.get(id) ?? 0)) return undefined;
    this.taken.set(id, Infinity);
    const markers = budget.companion(suffix, markerWindowOf(budget.window, state));
    const once = { budget: markers, max: 1, capacity: 1, cost: 1, need: 1, held: 0, blockMs: 0 };
    const marker = [{ key, quota: { ...quota, ...once } }];
    return Promise.resolve(this.inner.decide(marker)).then((states) => {
      this.taken.set(id, now + states[0]!.resetMs);
      if (admits(marker, states) || states[0]!.fallback) this.send(claim, state, share);
    });
  }

  private send({ quota, key }: Claim, state: CounterState, threshold: number): void {
    const { budget, rule, max, capacity } = quota;
    this.reporter.emit({
      type: 'threshold',
      name: budget.name,
      ...(rule.traits.dynamic && { limit: budget.limitName }),
      key,
      threshold,
      used: capacity - state.remaining,
      max,
    });
  }
}
