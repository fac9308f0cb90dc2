import { Reservation } from './model/decision.js';
import type { Reporter } from './model/events.js';
import { Settlement } from './settlement/settlement.js';
import type { OverrideStore, Overrides } from './catalog/overrides.js';
import { MAX_UNITS } from './input/parse.js';
import type { Rule } from './model/rule.js';
import {
  type Change,
  type Claim,
  type Clock,
  type Conclusion,
  keepReadings,
  syntheticState,
  type MaybePromise,
  type CounterState,
  type Store,
} from './model/store.js';
import { WaitingRoom, waits } from './waiting/waiting-room.js';

/** A change that could not be stored, because Redis did not answer. */
export class StoreUnavailableError extends Error {
  constructor() {
    super('The rate-limit store did not confirm the change. Try again when Redis is back.');
  }
}

export interface LimiterOptions {
  readonly store: Store;
  readonly overrides: Overrides;
  /** Present if other processes share the store. */
  readonly archive: OverrideStore | undefined;
  readonly reporter: Reporter;
  readonly clock: Clock;
  readonly clockIsInjected: boolean;
  readonly enabled: boolean;
}

function takesSlot({ quota }: Claim): boolean {
  return quota.budget.algorithm === 'concurrency';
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
      shared: options.archive !== undefined,
      overrides: options.overrides,
      decide: (claims) => this.ask(claims, keepReadings),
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
    if (this.reporter.listeners.length === 0) return this.ask(claims, this.conclude);
    const startedAt = performance.now();
    return this.ask(claims, (_, states) => this.conclude(claims, states, startedAt));
  }

  /** For a call whose end may never be reported: lets its charges start a block after `delayMs`. */
  confirmLater(reservation: Reservation, delayMs: number): void {
    this.settlement.confirmLater(
      Reservation.claimsOf(reservation),
      Reservation.statesOf(reservation),
      delayMs,
    );
  }

  /** Without a `max` or an override, the one that the key was last charged under is used. */
  async peek(
    rule: Rule,
    key: string,
    given: number | undefined,
    cost: number,
  ): Promise<Reservation> {
    const unknown = { key, quota: rule.quota(MAX_UNITS, cost) };
    const max =
      this.options.overrides.maxFor(rule.budget.name, key) ??
      given ??
      ((await this.look(unknown, 'recall')).lastMax || undefined);
    const claim = max === undefined ? unknown : { key, quota: rule.quota(max, cost) };
    const state = await this.look(claim, 'peek');
    if (max !== undefined) return new Reservation([claim], [state]);
    const remaining = rule.settings.burst === undefined ? Infinity : state.remaining;
    return new Reservation([{ key, quota: rule.quota(Infinity, cost) }], [{ ...state, remaining }]);
  }

  async reset(rule: Rule, key: string): Promise<void> {
    await this.change(rule, key, { verb: 'reset' });
    this.reporter.emit({ type: 'reset', name: rule.budget.name, key });
  }

  async block(rule: Rule, key: string, ms: number): Promise<void> {
    await this.change(rule, key, { verb: 'block', ms });
    this.reporter.emit({ type: 'block', name: rule.budget.name, key, ms });
  }

  /** No `key`: the whole rule. No `forMs`: for good. `max: null` removes the override. */
  async override(
    name: string,
    key: string | undefined,
    max: number | null,
    forMs?: number,
  ): Promise<void> {
    const { overrides, archive, clock } = this.options;
    const until = clock() + (forMs ?? Infinity);
    await archive?.write(name, key ?? '', max, forMs ?? Infinity);
    if (max === null) overrides.delete(name, key ?? '');
    else overrides.set({ name, key: key ?? '', max, until });
    this.waitingRoom.notifyAll();
    this.reporter.emit({ type: 'override', name, key, max, forMs });
  }

  /** Answers all who wait, so that the server can finish their requests. */
  stopWaiting(): void {
    this.waitingRoom.close();
  }

  async close(): Promise<void> {
    this.stopWaiting();
    this.settlement.slots.close();
    this.options.archive?.stop();
    await this.store.close();
  }

  private ask<T>(claims: readonly Claim[], conclude: Conclusion<T>): MaybePromise<T> {
    if (!claims.some(takesSlot)) return this.store.decide(claims, conclude);
    this.settlement.slots.renewDue();
    return this.store.decide(claims, (_, states) => {
      this.settlement.open(claims, states);
      return conclude(claims, states);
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

  private async change(rule: Rule, key: string, change: Change): Promise<void> {
    const max = this.options.overrides.maxFor(rule.budget.name, key) ?? rule.traits.max;
    const claim = { key, quota: rule.quota(max ?? MAX_UNITS, 1) };
    if (!(await this.store.apply(claim, change))) throw new StoreUnavailableError();
    this.waitingRoom.notify(claim, 0);
  }
}

function unlimited({ quota }: Claim): CounterState {
  return syntheticState(quota.capacity, 0);
}
