import { type Claim, isUnlimited } from '../model/claim.js';
import {
  andThen,
  type Change,
  type CounterState,
  type MaybePromise,
  syntheticState,
} from '../model/store.js';
import { StoreWrapper } from './store-wrapper.js';

const UNLIMITED = syntheticState(Infinity, 0);

/** Admits the claims with `max: Infinity` without asking the store. */
export class UnlimitedFilter extends StoreWrapper {
  decide(claims: readonly Claim[]): MaybePromise<readonly CounterState[]> {
    if (!claims.some(isUnlimited)) return this.inner.decide(claims);
    const limited = claims.filter((claim) => !isUnlimited(claim));
    return andThen(limited.length > 0 ? this.inner.decide(limited) : [], (states) =>
      claims.map((claim) => states[limited.indexOf(claim)] ?? UNLIMITED),
    );
  }

  override apply(claim: Claim, change: Change): MaybePromise<CounterState | undefined> {
    return isUnlimited(claim) ? UNLIMITED : this.inner.apply(claim, change);
  }
}
