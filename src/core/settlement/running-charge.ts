import { type Claim, withCost } from '../model/claim.js';
import {
  andThen,
  type CounterState,
  type MaybePromise,
  NO_CHARGE,
  type Store,
} from '../model/store.js';

/** A charge that is changed several times, as that of a stream is. */
export class RunningCharge {
  /** All that the call has been charged, once the changes so far have arrived. */
  units: number;
  /** The part of `units` that has left the window. `receipt` stands for the rest. */
  private unitsGone = 0;
  private lastChange: MaybePromise<void> = undefined;

  constructor(
    private readonly store: Store,
    private readonly claim: Claim,
    private receipt: CounterState,
  ) {
    this.units = claim.quota.cost;
  }

  /** Sets the charge to `units` and confirms `held` of them, after the changes before it. */
  amend(units: number, held: number): MaybePromise<void> {
    const before = this.units;
    this.units = units;
    return (this.lastChange = andThen(this.lastChange, () => {
      const { unitsGone, receipt } = this;
      const claim = withCost(this.claim, before - unitsGone, unitsGone > 0 ? 0 : held);
      const final = Math.max(0, units - unitsGone);
      return andThen(this.store.apply(claim, { verb: 'amend', receipt, final }), (state) => {
        // A store that no longer holds the charge makes the rise a new one.
        if (!state || state.fallback || state.chargeId === NO_CHARGE) return;
        this.unitsGone = before;
        this.receipt = state;
      });
    }));
  }
}
