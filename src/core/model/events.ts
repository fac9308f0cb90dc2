import type { Decision, LimitStatus } from './decision.js';
import { quote } from '../input/errors.js';

export type LossCause = 'shutdown' | 'overflow' | 'no-reply' | 'no-limits' | 'data-gone';

/** What `onEvent` is told. Keys are in stored form: escaped, and hashed if long or secret. */
export type RateLimitEvent =
  | {
      readonly type: 'decision';
      readonly decision: Decision;
      /** The key of each of `decision.limits`. */
      readonly keys: readonly string[];
      /** The rule of each of `decision.limits`. It differs from their `name` for a rule's `limits`. */
      readonly rules: readonly string[];
      /** Milliseconds that the store took; undefined for a rule with `wait`. */
      readonly storeMs: number | undefined;
    }
  /** Redis, or on Cluster one shard, stopped answering. */
  | { readonly type: 'store-down'; readonly shard: string; readonly reason: string }
  | { readonly type: 'store-up'; readonly shard: string; readonly downMs: number }
  /** The number of calls that wait in this process has changed. */
  | { readonly type: 'queue'; readonly depth: number }
  /** A key has reached one of the shares of `notifyAt`. One process gets this event. */
  | {
      readonly type: 'threshold';
      /** The rule's name. */
      readonly name: string;
      /** Present if the rule has `limits`: the name of the one that was crossed. */
      readonly limit?: string;

      readonly key: string;
      readonly threshold: number;
      readonly used: number;
      readonly max: number;
    }
  /** Usage that the store does not have, or may not have. */
  | {
      readonly type: 'loss';
      readonly cause: LossCause;
      /** The number of charges. */
      readonly count: number;
      /** The sum of their costs. */
      readonly units: number;
      /** The number of refunds and lowered costs. */
      readonly refunds: number;
    }
  | { readonly type: 'reset'; readonly name: string; readonly key: string }
  | { readonly type: 'block'; readonly name: string; readonly key: string; readonly ms: number }
  | {
      readonly type: 'override';
      readonly name: string;
      /** Undefined for the whole rule. */
      readonly key: string | undefined;
      /** Null if the override was removed. */
      readonly max: number | null;
      readonly forMs: number | undefined;
    };

export type RateLimitListener = (event: RateLimitEvent) => unknown;

export type Outcome = 'allowed' | 'refused' | 'shadow-refused';

/** What one rule said, whatever the other rules of its decision did. */
export function outcomeOf({ allowed, shadow }: LimitStatus): Outcome {
  if (allowed) return 'allowed';
  return shadow ? 'shadow-refused' : 'refused';
}

export interface Log {
  log(message: string): void;
  warn(message: string): void;
  error(message: string): void;
}

const MAX_TOPICS = 1000;

/** Tells listeners and the log what happens. Neither can fail a call. */
export class Reporter {
  readonly listeners: RateLimitListener[] = [];
  private readonly warned = new Set<string>();

  constructor(readonly log: Log) {}

  emit(event: RateLimitEvent): void {
    for (const listener of this.listeners) {
      try {
        const result = listener(event);
        // Not `instanceof`: a promise may come from another realm or a library.
        if (typeof result === 'object') Promise.resolve(result).catch(this.listenerFailed);
      } catch (error) {
        this.listenerFailed(error);
      }
    }
  }

  warnOnce(topic: string, message: string): void {
    if (this.warned.has(topic) || this.warned.size >= MAX_TOPICS) return;
    this.warned.add(topic);
    this.log.warn(message);
  }

  private readonly listenerFailed = (error: unknown): void => {
    // Unlike `String`, `quote` cannot throw in its turn.
    const cause = error instanceof Error ? JSON.stringify(error.message) : quote(error);
    this.warnOnce('listener', `onEvent threw, which is ignored: ${cause}`);
  };
}
