import { unexpectedReply } from '../connection/call-error.js';
import { files } from '../lua.generated.js';
import type { RedisParts } from '../redis-parts.js';
import { scriptOf } from '../scripts.js';
import { findSharding, readServerInfo } from './server-probes.js';

const SELF_TEST = scriptOf(files['server/self-test.lua']);

/** Rejects unless the server of the key value `key` takes writes and can run our scripts. */
export async function selfTest(parts: RedisParts, key: string, timeoutMs: number): Promise<void> {
  const request = { script: SELF_TEST, keys: [parts.layout.scratch(key)], args: [] };
  const reply = await parts.connection.ask(request, parts.partitions.slotOf(key), timeoutMs);
  if (reply !== 1) throw unexpectedReply();
}

/**
 * Does all that must be done before decisions go to a server, at boot and after each outage, when
 * the address may lead somewhere new.
 */
export async function inspect(parts: RedisParts, key: string, timeoutMs: number): Promise<void> {
  const { connection, layout, partitions } = parts;
  await selfTest(parts, key, timeoutMs);
  if (connection.source.isMock) return;
  const info = await readServerInfo(parts, layout.scratch(key), timeoutMs);
  warnOfEviction(parts, info);
  if (connection.source.isCluster) return;
  const sharding = await findSharding(parts, info.get('cluster_enabled') === '1', timeoutMs);
  // A proxy that has dropped all shards but one looks like a single server, for a while.
  if (sharding !== 'none') partitions.sharding = sharding;
}

function warnOfEviction({ reporter }: RedisParts, info: Map<string, string>): void {
  const policy = info.get('maxmemory_policy');
  if (policy === undefined || policy === 'noeviction' || info.get('maxmemory') === '0') return;
  reporter.warnOnce(
    'eviction',
    `Redis has maxmemory-policy ${policy}, so when it is full it may evict counters and blocks, ` +
      'and their keys start afresh. Set it to noeviction, or give the limiter a Redis of its own.',
  );
}
