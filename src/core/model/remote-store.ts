import type { Claim } from './claim.js';
import type { Change, CounterState, MaybePromise } from './store.js';

/**
 * What became of an operation that got no answer in time: the states of its late reply, `'not-run'`
 * if it certainly changed nothing, or `'unknown'` if it was sent and its reply is lost.
 */
export type LateOutcome = readonly CounterState[] | 'not-run' | 'unknown';

/** A remote store gives this instead of failing or hanging. */
export class NoAnswer {
  /** `outcome` always resolves, within a bounded time. */
  constructor(readonly outcome: MaybePromise<LateOutcome>) {}
}

/** The answer to an operation that was never sent, or that the server turned down. */
export const NOT_RUN = new NoAnswer('not-run');

/** One state for each claim. */
export type RemoteAnswer = readonly CounterState[] | NoAnswer;

/** Names the keys that can share a script call: a Cluster slot, or behind a proxy a key value. */
export type Partition = number | string;

/** A store across a network. It runs each operation at most once, in the order they were asked. */
export interface RemoteStore {
  /** Only claims of one partition can be decided together. */
  partitionOf(claim: Claim): Partition;
  /** Gives `NOT_RUN` at once, without a promise, while the claims' server is down. */
  decide(claims: readonly Claim[]): MaybePromise<RemoteAnswer>;
  apply(claim: Claim, change: Change): MaybePromise<RemoteAnswer>;
  /** Whether the claim's server is in an outage, so that nothing is sent to it. */
  isDown(claim: Claim): boolean;
  /** Looks at once whether the servers that are down are back. It takes at most about `timeout`. */
  probe(): Promise<void>;
  /** Calls `listener` when a server takes operations again, before any other operation is sent. */
  onRecovery(listener: () => void): void;
  /** Sends what is gathered, and resolves when every operation so far is answered or timed out. */
  flush(): Promise<void>;
  close(): Promise<void>;
}
