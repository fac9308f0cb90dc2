import type { Claim } from '../model/claim.js';
import type { Change, CounterState, MaybePromise, Store } from '../model/store.js';

/** Passes everything on to another store. A subclass overrides what its one job needs. */
export abstract class StoreWrapper implements Store {
  constructor(protected readonly inner: Store) {}

  abstract decide(claims: readonly Claim[]): MaybePromise<readonly CounterState[]>;

  apply(claim: Claim, change: Change): MaybePromise<CounterState | undefined> {
    return this.inner.apply(claim, change);
  }

  probe(): MaybePromise<void> {
    return this.inner.probe?.();
  }

  flush(): MaybePromise<void> {
    return this.inner.flush();
  }

  close(): MaybePromise<void> {
    return this.inner.close();
  }
}
