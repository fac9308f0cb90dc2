import type { ServerClock } from './counters/server-clock.js';
import type { KeyLayout } from './key-layout.js';
import type { Script } from './scripts.js';

/** Says why a server takes no decisions. `'full'` and `'read-only'` servers do answer. */
export type OutageCause = 'silent' | 'full' | 'read-only' | 'rejected';

export interface Outage {
  /** This is `'redis'`, or on Cluster the shard's `host:port`. */
  readonly shard: string;
  readonly cause: OutageCause;
  /** The latest error, in one line and without passwords. */
  readonly reason: string;
}

/** Maps each server that a scan has reached to its cursor there, or to null if it is through. */
export type ScanCursors = Record<string, string | null>;

/** Gives access to an app's data in Redis, for all work besides decisions. */
export interface RedisContext {
  /** Every key name must come from here, since it also holds a client's `keyPrefix`. */
  readonly layout: KeyLayout;
  /** The time that a counter script is to be sent with. */
  readonly clock: ServerClock;
  /**
   * Runs a script at most once, outside the caller's trace. It needs at least one key, and all
   * its keys must have one hash tag. It rejects on an error reply, after `timeout`, and at once
   * while the server is silent.
   */
  run(script: Script, keys: readonly string[], args: readonly string[]): Promise<unknown>;
  /** Reads one field of a hash with a plain HGET. It rejects as `run` does. */
  readField(key: string, field: string): Promise<string | null>;
  /**
   * Yields the names of the keys that match `<layout.start><pattern>`, from every shard and a page
   * at a time. A name may come twice. It throws if a shard fails or may not be scanned.
   * It starts from `cursors`, and moves them past each page before it yields that page.
   */
  scan(pattern: string, cursors?: ScanCursors): AsyncIterable<string[]>;
  /** Begins an outage of the server of the key value `key`, if `error` shows that it is away. */
  noteFailure(key: string, error: unknown): void;

  /** Lists the servers that take no decisions now. */
  outages(): Outage[];
  /** Tries a write on every server first, so that it also finds outages that no call has met. */
  checkHealth(): Promise<Outage[]>;
}
