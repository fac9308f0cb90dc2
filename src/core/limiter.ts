import type { Overrides, OverrideStore } from './catalog/overrides.js';
import { type Claim, repeatsCounter, sameCounter, takesSlot } from './model/claim.js';
import type { Reporter } from './model/events.js';
import {
  andThen,
  type Change,
  type Clock,
  type CounterState,
  type MaybePromise,
  type Store,
  syntheticState,
} from './model/store.js';
import { Reservation } from './settlement/reservation.js';
import { Settlement } from './settlement/settlement.js';
import { WaitingRoom, waits } from './waiting/waiting-room.js';

const MEMORY_FULL_RETRY_MS = 1000;

export interface LimiterOptions {
  readonly store: Store;
  readonly overrides: Overrides;
  /** It is present if other processes share the store. */
  readonly overrideStore: OverrideStore | undefined;
  readonly reporter: Reporter;
  readonly clock: Clock;
  readonly clockIsInjected: boolean;
  readonly enabled: boolean;
  /** Stops other work that uses the store. */
  readonly beforeClose?: (() => Promise<void>) | undefined;
}

/** Two claims on one counter must fit together, so each needs the sum of their costs. */
function withSharedNeeds(claims: readonly Claim[]): readonly Claim[] {
  if (!repeatsCounter(claims)) return claims;
  return claims.map((claim) => {
    const { quota, key } = claim;
    const sharing = claims.filter((other) => sameCounter(claim, other));
    const need = sharing.reduce((sum, other) => sum + other.quota.cost, 0);
    return { key, quota: quota.rule.quota(quota.max, quota.cost, need) };
  });
}

/** The state of a counter that nothing was spent from. */
function untouched({ quota }: Claim): CounterState {
  return syntheticState(quota.capacity, 0);
}

/** Turns claims into decisions, whatever the store and whoever asks. */
export class Limiter {
  private readonly store: Store;
  private readonly settlement: Settlement;
  private readonly waitingRoom: WaitingRoom;

  constructor(private readonly options: LimiterOptions) {
    const { store, reporter, clock } = options;
    this.store = store;
    this.settlement = new Settlement(store, clock, (claim, units) =>
      this.waitingRoom.notify(claim, units),
    );
    this.waitingRoom = new WaitingRoom({
      store,
      clock,
      clockIsInjected: options.clockIsInjected,
      shared: options.overrideStore !== undefined,
      overrides: options.overrides,
      decide: (claims) => this.ask(claims),
      peek: (claims) => this.read(claims),
      giveBack: (claims, states) => void this.settlement.end(claims, states, () => 0),
      onDepth: (depth) => reporter.emit({ type: 'queue', depth }),
    });
  }

  /** Charges all claims or none, and answers at once if the store does. `signal` ends a wait. */
  decide(claims: readonly Claim[], signal?: AbortSignal): MaybePromise<Reservation> {
    signal?.throwIfAborted();
    if (!this.options.enabled) return new Reservation(claims, claims.map(untouched));
    const refreshing = this.options.overrideStore?.refresh();
    if (refreshing) return refreshing.then(() => this.decideNow(claims, signal));
    return this.decideNow(claims, signal);
  }

  /** Tells whether these claims would pass, under the overrides in force. It spends nothing. */
  peek(declared: readonly Claim[]): Promise<Reservation> {
    return this.underOverrides(declared, (claims) => this.read(claims));
  }

  /** Records each claim's cost, even past its limit. */
  charge(declared: readonly Claim[]): Promise<Reservation> {
    const charge = async (claim: Claim): Promise<CounterState> =>
      (await this.store.apply(claim, { verb: 'charge', ageMs: 0 })) ??
      syntheticState(0, MEMORY_FULL_RETRY_MS, 'deny');
    return this.underOverrides(declared, (claims) => Promise.all(claims.map(charge)));
  }

  /** Changes one counter. It resolves to undefined if the store did not confirm the change. */
  async apply(claim: Claim, change: Change): Promise<CounterState | undefined> {
    const state = await this.store.apply(claim, change);
    this.waitingRoom.notify(claim, 0);
    return state;
  }

  /** For a call whose end may never be reported: lets its charges start a block after `delayMs`. */
  confirmLater(reservation: Reservation, delayMs: number): void {
    this.settlement.confirmLater(
      Reservation.claimsOf(reservation),
      Reservation.statesOf(reservation),
      delayMs,
    );
  }

  /** Makes `flush` wait for `work`, and for the settlements that it has begun by its end. */
  track(work: Promise<unknown>): void {
    this.settlement.track(work);
  }

  /** Resolves when the store has all that this process owes it, or cannot take it now. */
  async flush(): Promise<void> {
    await this.prepareFlush();
    await this.store.flush();
  }

  /** Makes the calls that wait ask again, after a limit has changed. */
  retryWaiting(): void {
    this.waitingRoom.notifyAll();
  }

  /** Answers all who wait, so that the server can finish their requests. */
  async stopWaiting(): Promise<void> {
    await this.waitingRoom.close();
  }

  async close(): Promise<void> {
    await this.stopWaiting();
    await this.prepareFlush();
    this.settlement.slots.close();
    await this.options.beforeClose?.();
    this.options.overrideStore?.stop();
    await this.store.close();
  }

  /** Redis may be back unnoticed. The probe runs beside the settlements, so a stall costs one wait. */
  private async prepareFlush(): Promise<void> {
    await Promise.all([this.settlement.flush(), this.store.probe?.()]);
  }

  private decideNow(given: readonly Claim[], signal?: AbortSignal): MaybePromise<Reservation> {
    const { overrides, reporter } = this.options;
    const declared = withSharedNeeds(given);
    if (declared.some(waits)) {
      return this.waitingRoom.enter(declared, signal).then((last) => this.conclude(...last));
    }
    const claims = overrides.applyTo(declared);
    const startedAt = reporter.listeners.length > 0 ? performance.now() : undefined;
    const answer = this.ask(claims);
    return answer instanceof Promise
      ? answer.then((states) => this.conclude(claims, states, startedAt))
      : this.conclude(claims, answer, startedAt);
  }

  private ask(claims: readonly Claim[]): MaybePromise<readonly CounterState[]> {
    if (!claims.some(takesSlot)) return this.store.decide(claims);
    this.settlement.slots.renewDue();
    return andThen(this.store.decide(claims), (states) => {
      this.settlement.open(claims, states);
      return states;
    });
  }

  private conclude(
    claims: readonly Claim[],
    states: readonly CounterState[],
    startedAt?: number,
  ): Reservation {
    const { reporter } = this.options;
    const decision = new Reservation(claims, states, this.settlement);
    if (reporter.listeners.length > 0) {
      reporter.emit({
        type: 'decision',
        decision,
        keys: claims.map(({ key }) => key),
        rules: claims.map(({ quota }) => quota.budget.name),
        storeMs: startedAt === undefined ? undefined : performance.now() - startedAt,
      });
    }
    return decision;
  }

  private async underOverrides(
    declared: readonly Claim[],
    ask: (claims: readonly Claim[]) => Promise<CounterState[]>,
  ): Promise<Reservation> {
    const { overrides, overrideStore, enabled } = this.options;
    const refreshing = overrideStore?.refresh();
    // Awaiting nothing would let operations that were asked later overtake this one.
    if (refreshing) await refreshing;
    const claims = overrides.applyTo(declared);
    return new Reservation(claims, enabled ? await ask(claims) : claims.map(untouched));
  }

  private read(claims: readonly Claim[]): Promise<CounterState[]> {
    if (claims.some(takesSlot)) this.settlement.slots.renewDue();
    return Promise.all(
      claims.map(async (claim) => (await this.store.apply(claim, { verb: 'peek' }))!),
    );
  }
}
