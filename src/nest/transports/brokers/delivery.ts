import type { HandlerRuns } from './handler-runs.js';

/** One message that its broker can still deliver again. */
export interface Delivery {
  /** Whether the app has acknowledged the message, so that it will not come again. */
  readonly isAcknowledged: boolean;
  /** The handlers that have had the message. A message that is put back keeps them. */
  readonly runs: HandlerRuns;
  /**
   * Keeps the message with this consumer while it waits for its turn. `onRecalled` is called if the
   * message has to go back to the broker first. The result ends the watch.
   */
  watch(onRecalled: () => void): () => void;
  /** Tells the broker that the message is done with. */
  acknowledge(): void;
  /** Tells the broker that the message can never be handled. */
  discard(): void;
  /**
   * Has the message delivered again, after a pause. It throws if an error from the handler is what
   * makes this broker do so.
   */
  putBack(refusal: Error, retryAfterMs: number): void;
}

/** A shorter pause before a message comes again would be a hot loop. */
export const MIN_PAUSE_MS = 250;
