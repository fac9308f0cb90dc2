import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Overrides } from '../../catalog/overrides.js';
import { type Claim, takesSlot } from '../../model/claim.js';
import { type Losses, Tally } from '../../model/losses.js';
import { NoAnswer, type RemoteAnswer, type RemoteStore } from '../../model/remote-store.js';
import type { FailureMode } from '../../model/settings.js';
import {
  andThen,
  type Change,
  type Clock,
  type CounterState,
  type LocalStore,
  type MaybePromise,
  NO_CHARGE,
  type Store,
} from '../../model/store.js';
import { type Debt, Journal } from './journal.js';
import { LastSeen } from './last-seen.js';
import { LocalAnswers } from './local-answers.js';
import { type Delivery, type DeliveryListener, Outbox } from './outbox.js';
import { WriteBack } from './write-back.js';

export interface FallbackOptions {
  readonly whenRedisFails: FailureMode;
  readonly maxMemoryKeys: number;
  readonly clock: Clock;
  readonly overrides: Overrides;
  readonly losses: Losses;
  /** This listener is told of each change that reaches Redis after its caller was answered. */
  readonly onDelivery: DeliveryListener;
  /** A server may show that it has shards only by turning a decision down. This then takes over. */
  readonly decideIfApart: (
    claims: readonly Claim[],
  ) => Promise<readonly CounterState[]> | undefined;
}

/** The state of a charge that the fallback made, with the way on which it reaches Redis. */
interface LocalReceipt extends CounterState {
  readonly debt?: Debt;
  /** This takes the place of `debt` if Redis was asked and may have charged the call itself. */
  readonly delivery?: Delivery;
}

type Amendment = Extract<Change, { receipt: CounterState }>;

/** Asks Redis, answers in its place when it fails, and tells it afterwards what it missed. */
export class FallbackStore implements Store {
  private readonly lastSeen: LastSeen;
  private readonly outbox: Outbox;
  private readonly journal: Journal;
  private readonly answers: LocalAnswers;
  private readonly writeBack: WriteBack;

  constructor(
    private readonly remote: RemoteStore,
    private readonly local: LocalStore,
    private readonly options: FallbackOptions,
  ) {
    const { clock, overrides, losses, maxMemoryKeys: maxKeys } = options;
    const onDelivery: DeliveryListener = (claim, change, state) => {
      this.observe(claim, state);
      options.onDelivery(claim, change, state);
    };
    const lastSeen = (this.lastSeen = new LastSeen(clock));
    const outbox = (this.outbox = new Outbox(remote, clock, losses, onDelivery));
    const journal = (this.journal = new Journal({
      remote,
      local,
      lastSeen,
      outbox,
      losses,
      clock,
      maxKeys,
    }));
    this.answers = new LocalAnswers(local, journal, overrides, options.whenRedisFails);
    this.writeBack = new WriteBack({ remote, journal, outbox, losses, clock, onDelivery });
  }

  decide(claims: readonly Claim[]): MaybePromise<readonly CounterState[]> {
    if (this.writeBack.isDue) for (const claim of claims) this.writeBack.counter(claim);
    return andThen(this.remote.decide(claims), (answer) => {
      if (answer instanceof NoAnswer) return this.decideWithoutRedis(claims, answer);
      for (let i = 0; i < claims.length; i++) this.observe(claims[i]!, answer[i]!);
      return answer;
    });
  }

  apply(claim: Claim, change: Change): MaybePromise<CounterState | undefined> {
    if ('receipt' in change && change.receipt.fallback) {
      return takesSlot(claim)
        ? this.changeLocalLease(claim, change)
        : this.amendLocalCharge(claim, change);
    }
    if (this.writeBack.isDue) this.writeBack.counter(claim);
    return andThen(this.remote.apply(claim, change), (answer: RemoteAnswer) => {
      if (answer instanceof NoAnswer) return this.applyWithoutRedis(claim, change, answer);
      if (change.verb === 'reset') {
        this.outbox.discard(claim);
        this.journal.discard(claim);
      }
      // The quota of a recall has a made-up `max`.
      if (change.verb !== 'recall') this.observe(claim, answer[0]!);
      return answer[0];
    });
  }

  async probe(): Promise<void> {
    if (this.writeBack.isDue) await this.remote.probe();
  }

  async flush(): Promise<void> {
    await this.remote.flush();
    if (!this.writeBack.isDue) return;
    await this.writeBack.all();
    await this.remote.flush();
    // The receipts that have just arrived let the corrections of their charges go out.
    await this.flushNextTurn();
  }

  async close(): Promise<void> {
    await this.flush();
    this.journal.close();
    this.options.losses.close();
    await this.remote.close();
    await this.local.close();
    this.lastSeen.clear();
  }

  private observe(claim: Claim, state: CounterState): void {
    if (state.chargeId !== NO_CHARGE && !takesSlot(claim)) {
      this.options.losses.noteStored(claim.quota.cost);
    }
    this.lastSeen.observe(claim, state);
    if (!this.writeBack.isDue) return;
    this.journal.release(claim);
    this.writeBack.retry();
  }

  /** Makes sure that Redis ends up charged once if the fallback charged the claim, else not at all. */
  private owe(
    claim: Claim,
    index: number,
    state: CounterState,
    { outcome }: NoAnswer,
  ): LocalReceipt {
    // A slot moves to Redis with its next renewal.
    if (state.chargeId === NO_CHARGE || takesSlot(claim)) {
      if (outcome !== 'not-run') void this.writeBack.refundLate(claim, index, outcome);
      return state;
    }
    const debt = this.journal.noteCharge(claim);
    if (outcome !== 'not-run')
      return { ...state, delivery: this.writeBack.adopt(claim, index, outcome) };
    if (debt) debt.add(claim.quota);
    else this.options.losses.add(new Tally(1, claim.quota.cost), 'overflow');
    return { ...state, debt };
  }

  private decideWithoutRedis(
    claims: readonly Claim[],
    answer: NoAnswer,
  ): MaybePromise<readonly CounterState[]> {
    const apart = answer.outcome === 'not-run' ? this.options.decideIfApart(claims) : undefined;
    return (
      apart ?? this.answers.decide(claims).map((state, i) => this.owe(claims[i]!, i, state, answer))
    );
  }

  private applyWithoutRedis(
    claim: Claim,
    change: Change,
    answer: NoAnswer,
  ): CounterState | undefined {
    switch (change.verb) {
      case 'peek':
      case 'recall':
        return this.answers.peek(claim);
      case 'charge': {
        const state = this.answers.inMemory(claim, change);
        return state && this.owe(claim, 0, state, answer);
      }
      case 'amend':
        void this.outbox.post(claim, change, answer);
        this.journal.amendSeed(claim, change.receipt, change.final);
        // The local counter cannot know Redis's receipt, so a rise is a charge of its own there.
        if (change.final > claim.quota.cost) {
          this.answers.inMemory(claim, {
            ...change,
            receipt: { ...change.receipt, chargeId: NO_CHARGE },
          });
        }
        return undefined;
      case 'renew':
        // Its holder will take a new lease, since it cannot tell whether this one has moved.
        void this.writeBack.refundLate(claim, 0, answer.outcome);
        return undefined;
      default:
        return undefined;
    }
  }

  private amendLocalCharge(
    claim: Claim,
    change: Amendment,
  ): MaybePromise<CounterState | undefined> {
    const { debt, delivery = debt?.delivery }: LocalReceipt = change.receipt;
    const state = this.journal.has(claim) ? this.answers.inMemory(claim, change) : undefined;
    if (debt && !delivery) {
      debt.amend(claim.quota, change.final);
      return state;
    }
    void this.writeBack.amend(claim, delivery, change.final);
    // The caller waits for a correction that can go out now, but not for a reply that is late.
    return this.flushNextTurn().then(() => state);
  }

  /** This must stay async: under Jest, a promise of Node's own fails `instanceof Promise`. */
  private async flushNextTurn(): Promise<void> {
    await nextTurn();
    await this.remote.flush();
  }

  /** Frees a slot that was taken during an outage, or renews it: in Redis, once that is back. */
  private changeLocalLease(
    claim: Claim,
    change: Amendment,
  ): MaybePromise<CounterState | undefined> {
    if (change.receipt.fallback !== 'memory') return undefined;
    if (change.verb === 'amend') return this.answers.inMemory(claim, change);
    const lapsed = { ...change.receipt, chargeId: NO_CHARGE, fallback: undefined };
    return andThen(this.apply(claim, { ...change, receipt: lapsed }), (moved) => {
      const kept = this.answers.inMemory(claim, { ...change, verb: moved ? 'amend' : 'renew' });
      return moved ?? kept;
    });
  }
}
