// Copies a Redis's data into JSON, and back under another prefix.
import { randomUUID } from 'node:crypto';

const hex = (bytes) => bytes.toString('hex');

export async function dump(client) {
  const data = {};
  for (const key of (await client.keys('*')).sort()) {
    const type = await client.type(key);
    const read = {
      string: async () => hex(await client.getBuffer(key)),
      hash: () => client.hgetall(key),
      zset: async () =>
        (await client.zrangeBuffer(key, 0, -1, 'WITHSCORES'))
          .map((bytes, i) => (i % 2 ? String(bytes) : hex(bytes)))
          .join(' '),
    };
    data[key] = { type, lifeMs: await client.pttl(key), value: await read[type]() };
  }
  return data;
}

/** Stores data that was written under the prefix `old` under a new one, and gives that. */
export async function restore(client, data) {
  const prefix = randomUUID().slice(0, 8);
  for (const [name, { type, lifeMs, value }] of Object.entries(data)) {
    const key = name.replace('old', prefix);
    if (type === 'hash') await client.hset(key, value);
    else if (type === 'string') await client.set(key, Buffer.from(value, 'hex'));
    else {
      const pairs = [...value.matchAll(/(\S+) (\S+)/g)];
      await client.zadd(
        key,
        ...pairs.flatMap(([, bytes, score]) => [score, Buffer.from(bytes, 'hex')]),
      );
    }
    if (lifeMs > 0) await client.pexpire(key, lifeMs);
  }
  return prefix;
}
