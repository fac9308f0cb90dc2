import { clearTimeout, setTimeout } from 'node:timers';
import type { FinalCosts, Settler } from './reservation.js';
import { Slots } from './slots.js';
import { type Claim } from '../model/claim.js';
import { type Clock, delayOf, NO_CHARGE, type CounterState, type Store } from '../model/store.js';

/** Told of units that came back; for a slot, also of how long it was held. */
export type FreedListener = (claim: Claim, heldMs: number) => void;

/** Follows admitted calls to their end: holds their slots, and corrects or confirms their charges. */
export class Settlement implements Settler {
  readonly slots: Slots;
  /** Held charges with a timer that will confirm them, or `true` once it has. */
  private readonly confirmations = new WeakMap<CounterState, NodeJS.Timeout | true>();

  constructor(
    private readonly store: Store,
    clock: Clock,
    private readonly onFreed: FreedListener,
  ) {
    this.slots = new Slots(store, clock);
  }

  /** Call with every answer that may hold a slot. */
  open(claims: readonly Claim[], states: readonly CounterState[]): void {
    claims.forEach((claim, i) => {
      const state = states[i]!;
      if (claim.quota.budget.leased && state.chargeId !== NO_CHARGE) {
        this.slots.hold(claim, state);
      }
    });
  }

  /** For calls whose end may never be reported: after `delayMs` their charges can start a block. */
  confirmLater(claims: readonly Claim[], states: readonly CounterState[], delayMs: number): void {
    claims.forEach((claim, i) => {
      const receipt = states[i]!;
      if (claim.quota.held === 0 || receipt.chargeId === NO_CHARGE) return;
      const timer = setTimeout(() => {
        this.confirmations.set(receipt, true);
        void this.store.apply(claim, { verb: 'amend', receipt, final: claim.quota.cost });
      }, delayMs);
      this.confirmations.set(receipt, timer.unref());
    });
  }

  async end(
    claims: readonly Claim[],
    states: readonly CounterState[],
    finalOf: FinalCosts,
  ): Promise<void> {
    await Promise.all(claims.map((claim, i) => this.endClaim(claim, states[i]!, finalOf)));
  }

  private async endClaim(claim: Claim, receipt: CounterState, finalOf: FinalCosts): Promise<void> {
    const { quota, key } = claim;
    // A shadow rule that would have refused was not charged.
    if (receipt.chargeId === NO_CHARGE && delayOf(receipt) > 0) return;
    if (quota.budget.leased) {
      return this.onFreed(claim, await this.slots.release(receipt));
    }
    const confirmation = quota.held > 0 ? this.confirmations.get(receipt) : undefined;
    if (confirmation !== true) clearTimeout(confirmation);
    const open = confirmation === true ? { key, quota: { ...quota, held: 0 } } : claim;
    const final = finalOf(claim);
    if (final === quota.cost && open.quota.held === 0) return;
    await this.store.apply(open, { verb: 'amend', receipt, final });
    if (final < quota.cost) this.onFreed(claim, 0);
  }
}
