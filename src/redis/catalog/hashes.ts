import type { RedisContext } from '../redis-context.js';
import { scriptOf } from '../scripts.js';

const READ_HASH = scriptOf("return redis.call('HGETALL', KEYS[1])");

/** Reads a small hash whole. */
export async function readHash(context: RedisContext, key: string): Promise<Map<string, string>> {
  const flat = (await context.run(READ_HASH, [key], [])) as string[];
  const fields = new Map<string, string>();
  for (let i = 0; i < flat.length; i += 2) fields.set(flat[i]!, flat[i + 1]!);
  return fields;
}
