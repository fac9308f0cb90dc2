import type { Overrides, OverrideStore } from '../core/catalog/overrides.js';
import type { RemoteStore } from '../core/model/remote-store.js';
import { RedisContext as Link, type RedisContextOptions } from './link.js';
import { OverrideSync } from './override-sync.js';
import type { RedisContext } from './redis-context.js';
import { RedisStore } from './redis-store.js';

export { checkRedisSource, type RedisSource } from './client/connection.js';

export interface OpenRedis {
  /** Closing the store closes the connection. */
  readonly store: RemoteStore;
  readonly overrideStore: OverrideStore;
  readonly context: RedisContext;
}

/** Connects and loads the overrides. It throws if Redis turns us away, but not if Redis is down. */
export async function openRedis(
  options: RedisContextOptions,
  overrides: Overrides,
): Promise<OpenRedis> {
  const link = new Link(options);
  const store = new RedisStore(link);
  const overrideStore = new OverrideSync(link, overrides);
  try {
    await store.start();
  } catch (error) {
    await store.close();
    throw error;
  }
  await overrideStore.poll();
  const context: RedisContext = {
    layout: link.layout,
    run: (script, keys, args) => link.run(script, [...keys], [...args]),
    async *scan(pattern) {
      const { cluster, client } = link.connection;
      for (const node of cluster?.nodes('master') ?? [client]) {
        let cursor = '0';
        do {
          const page = await node.scan(cursor, 'MATCH', link.layout.start + pattern, 'COUNT', 1000);
          cursor = page[0];
          yield page[1];
        } while (cursor !== '0');
      }
    },
    outages: () => store.shardsDown.map((shard) => ({ shard, cause: 'silent', reason: '' })),
  };
  return { store, overrideStore, context };
}
