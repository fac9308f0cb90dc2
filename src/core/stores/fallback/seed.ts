import { type Claim, withCost } from '../../model/claim.js';
import type { Quota } from '../../model/rule.js';
import { type CounterState, type LocalStore, NO_CHARGE } from '../../model/store.js';

interface LocalCharge {
  readonly receipt: CounterState;
  units: number;
  held: number;
}

/** The charges by which a local counter starts from a count that Redis gave. */
export class Seed {
  /** The newest charge comes first. */
  private readonly charges: LocalCharge[] = [];

  /** `generation` and `storeTime` are those of Redis's answer. */
  constructor(
    private readonly generation: number,
    private readonly storeTime: number,
  ) {}

  charge(local: LocalStore, claim: Claim, ageMs: number): void {
    const receipt = local.apply(claim, { verb: 'charge', ageMs });
    if (!receipt || receipt.chargeId === NO_CHARGE) return;
    this.charges.unshift({ receipt, units: claim.quota.cost, held: claim.quota.held });
  }

  /** Confirms a charge of Redis's that the count includes, and takes off what it gives back. */
  amend(local: LocalStore, { quota, key }: Claim, receipt: CounterState, final: number): void {
    const counted = this.unitsCounted(quota, receipt);
    if (counted === 0) return;
    let refund = Math.min(counted, Math.max(0, quota.cost - final));
    let confirmed = quota.held;
    for (const charge of this.charges) {
      const cost = Math.min(refund, charge.units);
      const held = Math.min(confirmed, charge.held);
      if (cost === 0 && held === 0) continue;
      const claim = withCost({ quota, key }, cost, held);
      local.apply(claim, { verb: 'amend', receipt: charge.receipt, final: 0 });
      charge.units -= cost;
      charge.held -= held;
      refund -= cost;
      confirmed -= held;
    }
  }

  /** The units of a charge that had not left or refilled when Redis gave the count. */
  private unitsCounted({ budget, cost, max }: Quota, receipt: CounterState): number {
    const { kind, window } = budget;
    if (receipt.chargeId === NO_CHARGE || receipt.generation !== this.generation) return 0;
    if (kind === 's') return receipt.chargeId + window.ms > this.storeTime ? cost : 0;
    if (kind !== 't') return cost;
    const refilled = (Math.max(0, this.storeTime - receipt.storeTime) * max) / window.ms;
    return Math.max(0, cost - Math.floor(refilled));
  }
}
