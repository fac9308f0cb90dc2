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

/** Gives access to an app's data in Redis, for all work besides decisions. */
export interface RedisContext {
  /** Every key name must come from here, since it also holds a client's `keyPrefix`. */
  readonly layout: KeyLayout;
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
   */
  scan(pattern: string): AsyncIterable<string[]>;
  /** Lists the servers that take no decisions now. */
  outages(): Outage[];
  /** Tries a write on every server first, so that it also finds outages that no call has met. */
  checkHealth(): Promise<Outage[]>;
}
