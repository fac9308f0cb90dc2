import { type Claim, isUnlimited, takesSlot } from '../model/claim.js';
import {
  type Clock,
  type CounterState,
  delayOf,
  type MaybePromise,
  NO_CHARGE,
  type Store,
} from '../model/store.js';
import type { FinalCosts, Settler } from './reservation.js';
import { RunningCharge } from './running-charge.js';
import { type FreedListener, Slots } from './slots.js';

/** Follows admitted calls to their end: holds their slots, and corrects or confirms their charges. */
export class Settlement implements Settler {
  readonly slots: Slots;
  /** Maps a held charge to the timer that will confirm it, or to `true` once the timer has. */
  private readonly confirmations = new WeakMap<CounterState, NodeJS.Timeout | true>();
  /** Maps the receipt of a charge that was raised while its call ran to that charge. */
  private readonly running = new WeakMap<CounterState, RunningCharge>();
  private readonly underWay = new Set<Promise<unknown>>();

  constructor(
    private readonly store: Store,
    clock: Clock,
    private readonly onFreed: FreedListener,
  ) {
    this.slots = new Slots(store, clock, onFreed);
  }

  /** Starts to renew the slots that a store's answer has granted. */
  open(claims: readonly Claim[], states: readonly CounterState[]): void {
    claims.forEach((claim, i) => {
      const state = states[i]!;
      if (takesSlot(claim) && state.chargeId !== NO_CHARGE) this.slots.hold(claim, state);
    });
  }

  /** Makes held charges final after `delayMs`, for a call whose end may never be reported. */
  confirmLater(claims: readonly Claim[], states: readonly CounterState[], delayMs: number): void {
    claims.forEach((claim, i) => {
      const receipt = states[i]!;
      if (claim.quota.held === 0 || !wasCharged(claim, receipt)) return;
      const timer = setTimeout(() => {
        this.confirmations.set(receipt, true);
        this.track(this.store.apply(claim, { verb: 'amend', receipt, final: claim.quota.cost }));
      }, delayMs);
      this.confirmations.set(receipt, timer.unref());
    });
  }

  end(
    claims: readonly Claim[],
    states: readonly CounterState[],
    finalOf: FinalCosts,
  ): Promise<void> {
    return this.trackAll(claims.map((claim, i) => this.endClaim(claim, states[i]!, finalOf)));
  }

  raise(claims: readonly Claim[], states: readonly CounterState[], costOf: FinalCosts): void {
    claims.forEach((claim, i) => {
      const receipt = states[i]!;
      if (takesSlot(claim) || !wasCharged(claim, receipt)) return;
      const charge = this.running.get(receipt) ?? new RunningCharge(this.store, claim, receipt);
      const cost = costOf(claim, charge.units) ?? 0;
      if (cost <= charge.units) return;
      this.running.set(receipt, charge);
      this.track(charge.amend(cost, 0));
    });
  }

  freeSlots(states: readonly CounterState[]): Promise<void> {
    return this.trackAll(states.map((state) => this.slots.release(state)));
  }

  /** Makes `flush` wait for `work`, and for the settlements that have begun when `work` ends. */
  track(work: MaybePromise<unknown>): void {
    if (!(work instanceof Promise)) return;
    const forget = (): boolean => this.underWay.delete(work);
    this.underWay.add(work);
    work.then(forget, forget);
  }

  /** Resolves when the store has answered every release, correction and confirmation under way. */
  async flush(): Promise<void> {
    await Promise.allSettled(this.underWay);
    // Tracked work may have begun settlements. A loop would never end in a busy process.
    await Promise.allSettled(this.underWay);
  }

  private async trackAll(changes: readonly MaybePromise<unknown>[]): Promise<void> {
    for (const change of changes) this.track(change);
    for (const change of changes) if (change instanceof Promise) await change;
  }

  private endClaim(
    claim: Claim,
    receipt: CounterState,
    finalOf: FinalCosts,
  ): MaybePromise<unknown> {
    if (takesSlot(claim)) return this.slots.release(receipt);
    if (!wasCharged(claim, receipt)) return;
    const { quota } = claim;
    const running = this.running.get(receipt);
    const charged = running?.units ?? quota.cost;
    const final = finalOf(claim, charged);
    if (final === undefined) return;
    const confirmation = quota.held > 0 ? this.confirmations.get(receipt) : undefined;
    if (confirmation !== true) clearTimeout(confirmation);
    const held = confirmation === true ? 0 : quota.held;
    if (final === charged && held === 0) return;
    const amended = (running ?? new RunningCharge(this.store, claim, receipt)).amend(final, held);
    if (final < charged) this.onFreed(claim, charged - final);
    return amended;
  }
}

/** An admitted call is not charged by an unlimited rule, nor by a shadow rule that would refuse. */
function wasCharged(claim: Claim, receipt: CounterState): boolean {
  return !isUnlimited(claim) && (receipt.chargeId !== NO_CHARGE || delayOf(receipt) === 0);
}
