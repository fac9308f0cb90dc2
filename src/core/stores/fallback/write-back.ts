import { setImmediate as nextTurn } from 'node:timers/promises';
import { detached } from '../../detached.js';
import { type Claim, withCost } from '../../model/claim.js';
import { type Losses, Tally } from '../../model/losses.js';
import { type LateOutcome, type RemoteStore } from '../../model/remote-store.js';
import { type Clock, type CounterState, type MaybePromise, NO_CHARGE } from '../../model/store.js';
import type { Journal } from './journal.js';
import type { Delivery, DeliveryListener, Outbox } from './outbox.js';

/** Counters are written back this many at a time, so that calls get their turn in between. */
const COUNTERS_PER_ROUND = 1000;
const RETRY_MS = 1000;

export interface WriteBackParts {
  readonly remote: RemoteStore;
  readonly journal: Journal;
  readonly outbox: Outbox;
  readonly losses: Losses;
  readonly clock: Clock;
  readonly onDelivery: DeliveryListener;
}

/** Brings Redis up to date with what happened while it did not answer. */
export class WriteBack {
  private running: Promise<void> | undefined;
  private startedAt = 0;

  constructor(private readonly parts: WriteBackParts) {
    parts.remote.onRecovery(() => void this.all());
  }

  get isDue(): boolean {
    return this.parts.journal.size > 0 || this.parts.outbox.size > 0;
  }

  /** Call before any operation on this counter, so that Redis hears of the outage first. */
  counter(claim: Claim): void {
    if (this.parts.remote.isDown(claim)) return;
    this.parts.outbox.resend(claim);
    this.parts.journal.writeBack(claim);
  }

  /** Resolves when every counter has been tried once. With `release`, those that owe nothing are dropped. */
  async all(release = false): Promise<void> {
    while (this.running) await this.running;
    if (!this.isDue) return;
    this.startedAt = performance.now();
    this.running = detached(() => this.run(release)).finally(() => (this.running = undefined));
    await this.running;
  }

  /** Call when Redis has answered. Not every failure is an outage that ends in a recovery. */
  retry(): void {
    if (!this.running && performance.now() - this.startedAt > RETRY_MS) void this.all(true);
  }

  /**
   * Follows an admitted claim that Redis did not answer in time. A late reply that charged it
   * is the receipt. If Redis certainly did not charge it, the charge is sent now.
   */
  async adopt(claim: Claim, index: number, pending: MaybePromise<LateOutcome>): Delivery {
    const { outbox, losses, clock, onDelivery } = this.parts;
    const admittedAt = clock();
    const tally = new Tally(1, claim.quota.cost);
    losses.owe(tally);
    const outcome = await pending;
    losses.settle(tally, outcome === 'unknown' ? 'no-reply' : undefined);
    if (outcome === 'unknown') return undefined;
    const receipt = receiptIn(outcome, index);
    const charge = { verb: 'charge', ageMs: Math.max(0, clock() - admittedAt) } as const;
    if (!receipt) return outbox.post(claim, charge);
    onDelivery(claim, charge, receipt);
    return receipt;
  }

  /** Refunds a claim that must not stay charged, if a late reply shows that Redis charged it. */
  async refundLate(claim: Claim, index: number, pending: MaybePromise<LateOutcome>): Promise<void> {
    const receipt = receiptIn(await pending, index);
    if (receipt) await this.parts.outbox.post(claim, { verb: 'amend', receipt, final: 0 });
  }

  /** Corrects a charge once Redis has it. If it never gets it, a rise is charged on its own. */
  async amend(claim: Claim, delivery: Delivery | undefined, final: number): Promise<void> {
    const { outbox } = this.parts;
    const receipt = await delivery;
    const cost = final - claim.quota.cost;
    if (receipt) await outbox.post(claim, { verb: 'amend', receipt, final });
    else if (cost > 0) await outbox.post(withCost(claim, cost), { verb: 'charge', ageMs: 0 });
  }

  private async run(release: boolean): Promise<void> {
    const { remote, journal, outbox } = this.parts;
    let count = 0;
    for (const claims of [outbox.claims(), journal.claims()]) {
      for (const claim of claims) {
        if (release) journal.release(claim);
        this.counter(claim);
        if (++count % COUNTERS_PER_ROUND === 0) await Promise.all([remote.flush(), nextTurn()]);
      }
    }
  }
}

function receiptIn(outcome: LateOutcome, index: number): CounterState | undefined {
  const state = typeof outcome === 'string' ? undefined : outcome[index];
  return state?.chargeId === NO_CHARGE ? undefined : state;
}
