/**
 * - `'limit'`: the allowance is spent for now.
 * - `'blocked'`: the key is blocked.
 * - `'never-fits'`: the cost is above all that the rule can ever admit, or its `max` is 0.
 * - `'unavailable'`: Redis is down under `whenRedisFails: 'deny'`, or memory is full of blocked keys.
 */
export type RefusalReason = 'limit' | 'blocked' | 'never-fits' | 'unavailable';

declare global {
  // This lets the published types compile without the library `esnext.disposable`.
  interface SymbolConstructor {
    readonly asyncDispose: unique symbol;
  }
}

export interface Verdict {
  readonly allowed: boolean;
  /** The rule's name. */
  readonly name: string;
  readonly max: number;
  /** Units that could be spent right now. */
  readonly remaining: number;
  /** Units that are spent. After a charge past the limit, this exceeds `max`. */
  readonly used: number;
  /** Milliseconds until the next spent unit is free again. */
  readonly resetMs: number;
  /** Milliseconds until a retry passes: 0 if allowed, Infinity if the cost can never fit. */
  readonly retryAfterMs: number;
  /** Undefined if allowed. */
  readonly reason: RefusalReason | undefined;
  /** Redis did not answer, so `whenRedisFails` decided. */
  readonly degraded: boolean;
}

/** What one rule said. A shadow rule that would have refused has `allowed: false`. */
export interface LimitStatus extends Verdict {
  readonly shadow: boolean;
}

/** The answer to a call. Its own fields are those of the tightest rule. */
export interface Decision extends Verdict {
  /** What each rule said, in the order given. */
  readonly limits: readonly LimitStatus[];
  /**
   * Ends the call: frees its slots and, if `cost` is given, corrects the charge to it, rounded up.
   * The correction applies to the rules that were given a `cost`, or to all if none was.
   * Only the first `settle` or `refund` of a decision has an effect.
   */
  settle(cost?: number): Promise<void>;
  /** Gives the charge back, as if the call had not happened. */
  refund(): Promise<void>;
  /**
   * Keeps the call going after its method has returned, for work that the method only started. Its
   * slots and charges stay open until `settle` or `refund`.
   */
  keep(): void;

  /** Calls `settle()` unless the decision is kept, so that `await using` frees the slots. */
  [Symbol.asyncDispose](): Promise<void>;
}

/** The longest wait first, then the least left, then the latest reset. Shadows come last. */
export function isTighter(a: LimitStatus, b: LimitStatus): boolean {
  if (a.shadow !== b.shadow) return b.shadow;
  if (a.retryAfterMs !== b.retryAfterMs) return a.retryAfterMs > b.retryAfterMs;
  return a.remaining === b.remaining ? a.resetMs > b.resetMs : a.remaining < b.remaining;
}
