import { clearTimeout, setTimeout } from 'node:timers';
import type { FinalCosts, Settler } from './decision.js';
import { Slots } from './slots.js';
import { type Claim, type Clock, delayOf, NO_MARK, type Reading, type Store } from './store.js';

/** Told of units that came back; for a slot, also of how long it was held. */
export type FreedListener = (claim: Claim, heldMs: number) => void;

/** Follows admitted calls to their end: holds their slots, and corrects or confirms their charges. */
export class Ledger implements Settler {
  readonly slots: Slots;
  /** Held charges with a timer that will confirm them, or `true` once it has. */
  private readonly confirmations = new WeakMap<Reading, NodeJS.Timeout | true>();

  constructor(
    private readonly store: Store,
    clock: Clock,
    private readonly onFreed: FreedListener,
  ) {
    this.slots = new Slots(store, clock);
  }

  /** Call with every answer that may hold a slot. */
  open(claims: readonly Claim[], readings: readonly Reading[]): void {
    claims.forEach((claim, i) => {
      const reading = readings[i]!;
      if (claim.terms.budget.algorithm === 'concurrency' && reading.mark !== NO_MARK) {
        this.slots.hold(claim, reading);
      }
    });
  }

  /** For calls whose end may never be reported: after `delayMs` their charges can start a block. */
  confirmLater(claims: readonly Claim[], readings: readonly Reading[], delayMs: number): void {
    claims.forEach((claim, i) => {
      const receipt = readings[i]!;
      if (claim.terms.held === 0 || receipt.mark === NO_MARK) return;
      const timer = setTimeout(() => {
        this.confirmations.set(receipt, true);
        void this.store.apply(claim, { verb: 'amend', receipt, final: claim.terms.cost });
      }, delayMs);
      this.confirmations.set(receipt, timer.unref());
    });
  }

  async end(
    claims: readonly Claim[],
    readings: readonly Reading[],
    finalOf: FinalCosts,
  ): Promise<void> {
    await Promise.all(claims.map((claim, i) => this.endClaim(claim, readings[i]!, finalOf)));
  }

  private async endClaim(claim: Claim, receipt: Reading, finalOf: FinalCosts): Promise<void> {
    const { terms, key } = claim;
    // A shadow rule that would have refused was not charged.
    if (receipt.mark === NO_MARK && delayOf(receipt) > 0) return;
    if (terms.budget.algorithm === 'concurrency') {
      return this.onFreed(claim, await this.slots.release(receipt));
    }
    const confirmation = terms.held > 0 ? this.confirmations.get(receipt) : undefined;
    if (confirmation !== true) clearTimeout(confirmation);
    const open = confirmation === true ? { key, terms: { ...terms, held: 0 } } : claim;
    const final = finalOf(claim);
    if (final === terms.cost && open.terms.held === 0) return;
    await this.store.apply(open, { verb: 'amend', receipt, final });
    if (final < terms.cost) this.onFreed(claim, 0);
  }
}
