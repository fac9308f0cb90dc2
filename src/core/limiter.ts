import { Reservation } from './settlement/reservation.js';
import type { Reporter } from './model/events.js';
import { Settlement } from './settlement/settlement.js';
import type { OverrideStore, Overrides } from './catalog/overrides.js';
import {
  type Change,
  type Clock,
  syntheticState,
  type MaybePromise,
  type CounterState,
  type Store,
  andThen,
} from './model/store.js';
import { type Claim, takesSlot } from './model/claim.js';
import { WaitingRoom, waits } from './waiting/waiting-room.js';

export interface LimiterOptions {
  readonly store: Store;
  readonly overrides: Overrides;
  /** Present if other processes share the store. */
  readonly overrideStore: OverrideStore | undefined;
  readonly reporter: Reporter;
  readonly clock: Clock;
  readonly clockIsInjected: boolean;
  readonly enabled: boolean;
}

/** Two claims on one counter must fit together. */
function withSharedNeeds(claims: readonly Claim[]): readonly Claim[] {
  let shared: Claim[] | undefined;
  for (let i = 0; i < claims.length; i++) {
    const { quota, key } = claims[i]!;
    let need = 0;
    for (const other of claims) {
      if (other.key === key && other.quota.budget.id === quota.budget.id) need += other.quota.cost;
    }
    if (need === quota.cost) continue;
    shared ??= [...claims];
    shared[i] = { key, quota: quota.rule.quota(quota.max, quota.cost, need) };
  }
  return shared ?? claims;
}

/** Turns claims into decisions, whatever the store and whoever asks. */
export class Limiter {
  private readonly store: Store;
  private readonly reporter: Reporter;
  private readonly settlement: Settlement;
  private readonly waitingRoom: WaitingRoom;

  constructor(private readonly options: LimiterOptions) {
    const { store, reporter, clock } = options;
    this.store = store;
    this.reporter = reporter;
    this.settlement = new Settlement(store, clock, (claim, heldMs) =>
      this.waitingRoom.notify(claim, heldMs),
    );
    this.waitingRoom = new WaitingRoom({
      clock,
      clockIsInjected: options.clockIsInjected,
      shared: options.overrideStore !== undefined,
      overrides: options.overrides,
      decide: (claims) => this.ask(claims),
      peek: (claims) => Promise.all(claims.map((claim) => this.look(claim, 'peek'))),
      giveBack: (claims, states) => void this.settlement.end(claims, states, () => 0),
      onDepth: (depth) => reporter.emit({ type: 'queue', depth }),
    });
  }

  /** All or nothing. `signal` ends a wait. Answers at once if the store does. */
  decide(given: readonly Claim[], signal?: AbortSignal): MaybePromise<Reservation> {
    signal?.throwIfAborted();
    const declared = given.length > 1 ? withSharedNeeds(given) : given;
    if (!this.options.enabled) return new Reservation(declared, declared.map(unlimited));
    if (declared.some(waits)) {
      return this.waitingRoom.enter(declared, signal).then((last) => this.conclude(...last));
    }
    const claims = this.options.overrides.applyTo(declared);

    const startedAt = this.reporter.listeners.length > 0 ? performance.now() : undefined;
    return andThen(this.ask(claims), (states) => this.conclude(claims, states, startedAt));
  }

  /** For a call whose end may never be reported: lets its charges start a block after `delayMs`. */
  confirmLater(reservation: Reservation, delayMs: number): void {
    this.settlement.confirmLater(
      Reservation.claimsOf(reservation),
      Reservation.statesOf(reservation),
      delayMs,
    );
  }

  /** Tells whether these claims would pass, under the overrides in force. It spends nothing. */
  async peek(given: readonly Claim[]): Promise<Reservation> {
    const claims = this.options.overrides.applyTo(given);
    return new Reservation(
      claims,
      await Promise.all(claims.map((claim) => this.look(claim, 'peek'))),
    );
  }

  /** Records each claim's cost, even past its limit. */
  async charge(given: readonly Claim[]): Promise<Reservation> {
    const claims = this.options.overrides.applyTo(given);
    const charging = claims.map(
      async (claim) => (await this.apply(claim, { verb: 'charge', ageMs: 0 })) ?? unlimited(claim),
    );
    return new Reservation(claims, await Promise.all(charging));
  }

  /** Changes one counter. Resolves to undefined if the store did not confirm it. */
  async apply(claim: Claim, change: Change): Promise<CounterState | undefined> {
    const state = await this.store.apply(claim, change);
    this.waitingRoom.notify(claim, 0);
    return state;
  }

  /** Makes the calls that wait ask again, after a limit has changed. */
  retryWaiting(): void {
    this.waitingRoom.notifyAll();
  }

  /** Resolves when the store has all that this process owes it. */
  async flush(): Promise<void> {
    await this.store.flush();
  }

  /** Answers all who wait, so that the server can finish their requests. */
  stopWaiting(): void {
    this.waitingRoom.close();
  }

  async close(): Promise<void> {
    this.stopWaiting();
    this.settlement.slots.close();
    this.options.overrideStore?.stop();
    await this.store.close();
  }

  private ask(claims: readonly Claim[]): MaybePromise<readonly CounterState[]> {
    if (!claims.some(takesSlot)) return this.store.decide(claims);
    this.settlement.slots.renewDue();
    return andThen(this.store.decide(claims), (states) => {
      this.settlement.open(claims, states);
      return states;
    });
  }

  private readonly conclude = (
    claims: readonly Claim[],
    states: readonly CounterState[],
    startedAt?: number,
  ): Reservation => {
    const decision = new Reservation(claims, states, this.settlement);
    if (this.reporter.listeners.length > 0) {
      const storeMs = startedAt === undefined ? undefined : performance.now() - startedAt;
      this.reporter.emit({
        type: 'decision',
        decision,
        keys: claims.map(({ key }) => key),
        rules: claims.map(({ quota }) => quota.budget.name),
        storeMs,
      });
    }
    return decision;
  };

  private async look(claim: Claim, verb: 'peek' | 'recall'): Promise<CounterState> {
    if (!this.options.enabled) return unlimited(claim);
    if (takesSlot(claim)) this.settlement.slots.renewDue();
    return (await this.store.apply(claim, { verb }))!;
  }
}

function unlimited({ quota }: Claim): CounterState {
  return syntheticState(quota.capacity, 0);
}
