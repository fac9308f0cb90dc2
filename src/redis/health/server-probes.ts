import { randomBytes } from 'node:crypto';
import { CallError } from '../connection/call-error.js';
import { type KeyLayout, sharedKeyValue } from '../key-layout.js';
import { files } from '../lua.generated.js';
import type { Sharding } from '../partitions.js';
import type { RedisParts } from '../redis-parts.js';

/** Two shards hold all of this many random keys on one side once in two billion times. */
const PROBE_KEYS = 32;

export const NO_HASH_TAGS = 'the proxy in front of Redis ignores hash tags';

export function isCrossSlot(error: unknown): boolean {
  return error instanceof CallError && error.message.includes('CROSSSLOT');
}

/** Without a `tag`, each key gets a hash tag of its own. */
export function randomScratchKeys(layout: KeyLayout, count: number, tag?: string): string[] {
  // The two parts must differ: a text that comes twice cancels itself in some bits of an FNV hash.
  const random = (): string => randomBytes(8).toString('base64url');
  return Array.from(
    { length: count },
    () => `${layout.scratch(sharedKeyValue(tag ?? random()))}:${random()}`,
  );
}

/** Sends the script's source, since a proxy hides which of its shards know the digest. */
function evaluate(
  { connection }: RedisParts,
  source: string,
  keys: string[],
  timeoutMs: number,
  ...args: string[]
): Promise<unknown> {
  const request = { command: 'eval', args: [source, String(keys.length), ...keys, ...args] };
  return connection.ask(request, connection.slotOf(keys[0]!), timeoutMs);
}

/** Gives the fields of INFO that the server of the Redis key `key` is willing to tell. */
export async function readServerInfo(
  parts: RedisParts,
  key: string,
  timeoutMs: number,
): Promise<Map<string, string>> {
  const text = String(await evaluate(parts, files['server/info.lua'], [key], timeoutMs));
  return new Map([...text.matchAll(/^(\w+):(\S*)/gm)].map((field) => [field[1]!, field[2]!]));
}

/** Finds out whether one address has shards behind it. It throws if they cannot be used. */
export async function findSharding(
  parts: RedisParts,
  isClusterNode: boolean,
  timeoutMs: number,
): Promise<Sharding> {
  const probe = (verb: 'write' | 'delete', keys: string[]): Promise<unknown> =>
    evaluate(parts, files['server/shard-probe.lua'], keys, timeoutMs, verb);
  const deleteEach = (keys: string[]): Promise<unknown[]> =>
    Promise.all(keys.map((key) => probe('delete', [key])));
  /** Keys stay together if what one script wrote is found where each key is routed alone. */
  const stayTogether = async (keys: string[]): Promise<boolean> => {
    await probe('write', keys);
    if ((await deleteEach(keys)).every((deleted) => deleted === 1)) return true;
    await probe('delete', keys);
    return false;
  };

  const scattered = randomScratchKeys(parts.layout, PROBE_KEYS);
  if (isClusterNode) {
    // A node that does not own every slot answers MOVED to some of these.
    await deleteEach(scattered);
    return 'checked';
  }
  try {
    if (await stayTogether(scattered)) return 'none';
  } catch (error) {
    if (isCrossSlot(error)) return 'checked';
    throw error;
  }
  if (await stayTogether(randomScratchKeys(parts.layout, PROBE_KEYS, 'probe'))) return 'proxied';
  throw new CallError(NO_HASH_TAGS, 'not-run', 'error-reply');
}
