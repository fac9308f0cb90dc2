import type { Partition } from '../core/model/remote-store.js';
import type { Connection } from './connection/connection.js';
import { type KeyLayout, sharedKeyValue } from './key-layout.js';

/** After this many tries, a shard of only a few of the 16,384 slots may still have been missed. */
const MAX_KEY_TRIES = 50_000;
const SLOTS = 16_384;

/**
 * Says what lies behind one address. `'checked'` shards answer CROSSSLOT to a script whose keys do
 * not belong together. `'proxied'` ones run it on the shard of its first key, without an error.
 */
export type Sharding = 'none' | 'checked' | 'proxied';

/** Knows which key values may share a script, and where they live. */
export class Partitions {
  /** It stays `'none'` with a Cluster client, which knows the slots. */
  sharding: Sharding = 'none';
  private readonly prefixHasTag: boolean;

  constructor(
    private readonly connection: Connection,
    private readonly layout: KeyLayout,
  ) {
    this.prefixHasTag = layout.prefix.includes('{');
  }

  /** Proxies hash in ways of their own, so behind one only equal key values surely meet. */
  partitionOf(key: string): Partition {
    return this.sharding === 'none' ? this.slotOf(key) : key;
  }

  slotOf(key: string): number {
    return this.connection.slotOf(this.prefixHasTag ? this.layout.scratch(key) : key);
  }

  /** Gives one key value for each server that the client knows. */
  keyOnEachShard(): string[] {
    const { connection } = this;
    const slots = connection.source.isCluster && !this.prefixHasTag ? SLOTS : 1;
    const shards = new Set(Array.from({ length: slots }, (_, slot) => connection.shardOf(slot)));
    const keys = new Map<string, string>();
    for (let i = 0; keys.size < shards.size && i < MAX_KEY_TRIES; i++) {
      const key = sharedKeyValue(`probe${i}`);
      keys.set(connection.shardOf(this.slotOf(key)), key);
    }
    return [...keys.values()];
  }
}
