import { randomScratchKeys, readServerInfo } from './health/server-probes.js';
import { files } from './lua.generated.js';
import type { ScanCursors } from './redis-context.js';
import type { RedisParts } from './redis-parts.js';
import { scriptOf } from './scripts.js';

const SCAN = scriptOf(files['server/scan.lua']);
const KEYS_PER_PAGE = '1000';
/** This many random keys miss one of 16 shards about once in a million times. */
const KEYS_TO_FIND_SHARDS = 256;
const TIMEOUT_MS = 2000;

/** A proxy does not list its shards, so we ask for the server behind each of many random keys. */
async function keyOnEachProxiedShard(parts: RedisParts): Promise<string[]> {
  const keys = randomScratchKeys(parts.layout, KEYS_TO_FIND_SHARDS);
  const infos = await Promise.all(keys.map((key) => readServerInfo(parts, key, TIMEOUT_MS)));
  if (infos.some((info) => !info.has('run_id'))) {
    throw new Error('the shards behind this proxy cannot be listed, since they refuse INFO');
  }
  return [...new Map(infos.map((info, i) => [info.get('run_id'), keys[i]!])).values()];
}

/** A cursor means something only to the server process that gave it. */
async function serverIdOf(parts: RedisParts, key: string): Promise<string> {
  if (parts.connection.source.isMock) return key;
  return (await readServerInfo(parts, key, TIMEOUT_MS)).get('run_id') ?? key;
}

/** Implements `RedisContext.scan`. */
export async function* scanKeys(
  parts: RedisParts,
  pattern: string,
  cursors: ScanCursors,
): AsyncIterable<string[]> {
  const { connection, layout, partitions } = parts;
  const match = layout.start.replace(/[\\*?[\]]/g, '\\$&') + pattern;
  const proxied = partitions.sharding === 'proxied';
  const shardKeys = proxied
    ? await keyOnEachProxiedShard(parts)
    : partitions.keyOnEachShard().map((key) => layout.scratch(key));
  for (const key of shardKeys) {
    const server = await serverIdOf(parts, key);
    while (cursors[server] !== null) {
      const args = [cursors[server] ?? '0', 'MATCH', match, 'COUNT', KEYS_PER_PAGE];
      // A proxy knows no SCAN, but sends a script to the shard of its key.
      const request = proxied ? { script: SCAN, keys: [key], args } : { command: 'scan', args };
      const timeoutMs = Math.max(TIMEOUT_MS, connection.timeoutMs);
      const page = await connection.ask(request, connection.slotOf(key), timeoutMs);
      if (!Array.isArray(page) || !Array.isArray(page[1])) throw new Error('an unexpected reply');
      const cursor = String(page[0]);
      cursors[server] = cursor === '0' ? null : cursor;
      yield page[1] as string[];
    }
  }
}
