import { type Claim, counterIdOf, takesSlot } from '../../model/claim.js';
import type { LossCause } from '../../model/events.js';
import { type Losses, Tally } from '../../model/losses.js';
import { NoAnswer, type RemoteAnswer, type RemoteStore } from '../../model/remote-store.js';
import type { Change, Clock, CounterState, MaybePromise } from '../../model/store.js';

const MAX_CHANGES = 100_000;

/** The state after a change, or undefined if Redis may never have got it. */
export type Delivery = Promise<CounterState | undefined>;

/** This listener is told of each change that Redis has confirmed. */
export type DeliveryListener = (claim: Claim, change: Change, state: CounterState) => void;

interface PendingChange {
  readonly claim: Claim;
  readonly change: Change;
  readonly postedAt: number;
  /** With a `cause`, the change is lost. */
  readonly resolve: (state: CounterState | undefined, cause?: LossCause) => void;
}

/**
 * Gets changes to Redis at most once, across outages. A change is sent again only if it certainly
 * did not run.
 */
export class Outbox {
  size = 0;
  /** The changes that wait for Redis, by counter, in the order of their asking. */
  private readonly waiting = new Map<string, PendingChange[]>();

  constructor(
    private readonly remote: RemoteStore,
    private readonly clock: Clock,
    private readonly losses: Losses,
    private readonly onDelivery: DeliveryListener,
  ) {}

  /** `answer` is that of a first attempt, if one was made. `tally` is what the change stands for. */
  post(
    claim: Claim,
    change: Change,
    answer = this.remote.apply(claim, change),
    tally = tallyOf(claim, change),
  ): Delivery {
    const { promise, resolve } = Promise.withResolvers<CounterState | undefined>();
    const end: PendingChange['resolve'] = (state, cause) => {
      this.losses.settle(tally, cause);
      resolve(state);
    };
    this.losses.owe(tally);
    void this.follow({ claim, change, postedAt: this.clock(), resolve: end }, answer);
    return promise;
  }

  has(claim: Claim): boolean {
    return this.size > 0 && this.waiting.has(counterIdOf(claim));
  }

  /** Sends what waits for this counter. */
  resend(claim: Claim): void {
    for (const pending of this.take(claim)) {
      const { change, postedAt } = pending;
      const waitedMs = Math.max(0, this.clock() - postedAt);
      void this.follow(pending, this.remote.apply(pending.claim, delayed(change, waitedMs)));
    }
  }

  /** Gives one claim of each counter that has changes waiting now. */
  claims(): Claim[] {
    return [...this.waiting.values()].map(([first]) => first!.claim);
  }

  /** Gives up what waits for this counter. */
  discard(claim: Claim): void {
    for (const { resolve } of this.take(claim)) resolve(undefined);
  }

  private take(claim: Claim): PendingChange[] {
    const id = counterIdOf(claim);
    const changes = this.waiting.get(id) ?? [];
    this.waiting.delete(id);
    this.size -= changes.length;
    return changes;
  }

  private async follow(pending: PendingChange, sent: MaybePromise<RemoteAnswer>): Promise<void> {
    const answer = sent instanceof Promise ? await sent : sent;
    let outcome = answer instanceof NoAnswer ? answer.outcome : answer;
    if (outcome instanceof Promise) outcome = await outcome;
    if (typeof outcome !== 'string') {
      this.onDelivery(pending.claim, pending.change, outcome[0]!);
      return pending.resolve(outcome[0]);
    }
    if (outcome === 'unknown') return pending.resolve(undefined, 'no-reply');
    if (this.size >= MAX_CHANGES) return pending.resolve(undefined, 'overflow');
    const id = counterIdOf(pending.claim);
    const changes = this.waiting.get(id) ?? [];
    changes.push(pending);
    this.waiting.set(id, changes);
    this.size++;
  }
}

/** Gives the usage that a change adds or takes back. Slots and blocks are no usage. */
function tallyOf(claim: Claim, change: Change): Tally {
  const { cost } = claim.quota;
  if (change.verb === 'charge') return new Tally(1, cost);
  if (change.verb !== 'amend' || takesSlot(claim) || change.final === cost) return new Tally();
  return change.final > cost ? new Tally(1, change.final - cost) : new Tally(0, 0, 1);
}

/** The change that has the same effect `ms` later. */
function delayed(change: Change, ms: number): Change {
  if (change.verb === 'charge') return { verb: 'charge', ageMs: change.ageMs + ms };
  return change.verb === 'block' ? { verb: 'block', ms: Math.max(1, change.ms - ms) } : change;
}
