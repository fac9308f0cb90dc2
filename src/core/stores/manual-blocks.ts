import type { Overrides } from '../catalog/overrides.js';
import { type Claim, isUnlimited } from '../model/claim.js';
import {
  andThen,
  type Change,
  type CounterState,
  type MaybePromise,
  type Store,
} from '../model/store.js';
import { StoreWrapper } from './store-wrapper.js';

/** A claim that no store admits. It makes a decision report on its other claims and charge none. */
function vetoBeside({ quota, key }: Claim): Claim {
  const budget = quota.budget.companion('veto');
  return {
    key,
    quota: { ...quota, budget, max: 0, capacity: 0, cost: 1, need: 1, held: 0, blockMs: 0 },
  };
}

/**
 * Enforces the blocks made by hand that no counter holds: those of a rule that is unlimited, or
 * whose limits come with each call.
 */
export class ManualBlocks extends StoreWrapper {
  constructor(
    inner: Store,
    private readonly overrides: Overrides,
  ) {
    super(inner);
  }

  decide(claims: readonly Claim[]): MaybePromise<readonly CounterState[]> {
    const blocked = claims.find(this.isStopped);
    if (!blocked) return this.inner.decide(claims);
    // The block is read before asking, since it may end before the answer comes.
    const blocks = claims.map((claim) => this.blockedMs(claim));
    const answer = claims.every(isUnlimited)
      ? this.inner.decide(claims)
      : this.inner.decide([...claims, vetoBeside(blocked)]);
    return andThen(answer, (states) => blocks.map((ms, i) => withBlock(states[i]!, ms)));
  }

  override apply(claim: Claim, change: Change): MaybePromise<CounterState | undefined> {
    const ms = change.verb === 'peek' ? this.blockedMs(claim) : 0;
    const answer = this.inner.apply(claim, change);
    return ms === 0 ? answer : andThen(answer, (state) => state && withBlock(state, ms));
  }

  private readonly isStopped = (claim: Claim): boolean =>
    !claim.quota.budget.shadow && this.blockedMs(claim) > 0;

  private blockedMs(claim: Claim): number {
    const { rule, budget } = claim.quota;
    const inCounter = !rule.traits.dynamic && !isUnlimited(claim);
    return inCounter ? 0 : this.overrides.blockedMs(budget.name, claim.key);
  }
}

function withBlock(state: CounterState, blockedMs: number): CounterState {
  return blockedMs > state.blockedMs ? { ...state, blockedMs } : state;
}
