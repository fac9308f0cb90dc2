import { Redis } from 'ioredis';
import { Redis as Redis6 } from 'ioredis6';
import { borrow, limit, startOn, startRedis } from '../../support/faults.js';
import { describeWithRedis, until, useRedis } from '../../support/redis.js';

describeWithRedis.each([
  ['ioredis 5', Redis],
  ['ioredis 6', Redis6],
] as const)('a client of the app (%s)', (_, Client) => {
  const redis = useRedis();
  const keysIn = async (client: any) => (await client.keys('*:calls:*')).length;
  beforeEach(() => redis.admin.flushall());

  it('lends its keyPrefix and the database that it selects, then or later', async () => {
    const client = borrow(new Client(redis.url, { keyPrefix: 'shop:' }));
    await client.select(2);
    const { limiter } = await startOn(client, { prefix: 'app' });
    await limiter.consume(limit('a'));
    expect(await client.keys('*:calls:*')).toEqual(['shop:app:v1:{a}:calls:s3600000']);
    await client.select(3);
    await limiter.consume(limit('b'));
    expect([await keysIn(client), await keysIn(redis.admin)]).toEqual([1, 0]);
  });

  it('is not connected for us, and may be busy or have options that would harm us', async () => {
    const lazy = borrow(new Client(redis.url, { lazyConnect: true }));
    const busy = borrow(new Client(redis.url, { stringNumbers: true, commandTimeout: 60_000 }));
    busy.blpop('queue', 0).catch(() => {});
    for (const client of [lazy, busy]) {
      const { limiter } = await startOn(client);
      expect(await limiter.consume(limit('a'))).toMatchObject({ remaining: 4, degraded: false });
    }
    expect(lazy.status).toBe('wait');
  });

  it('takes our connection with it when it ends, until it is connected again', async () => {
    const server = await startRedis();
    const client = borrow(new Client(server.url));
    const { limiter, recovery } = await startOn(client);
    await client.quit();
    await until(async () => (await server.admin.info('clients')).includes('connected_clients:1'));
    expect((await limiter.consume(limit('a'))).degraded).toBe(true);
    await client.connect();
    await recovery();
  });

  it('stops the boot if it lacks a private name that we read', async () => {
    const client = borrow(new Client(redis.url));
    await client.ping();
    const changed = Object.create(client, { condition: { value: undefined } });
    await expect(startOn(changed)).rejects.toThrow(/no condition\.select/);

    const copy = client.duplicate({ lazyConnect: true, retryStrategy: null });
    copy.on('ready', () => (copy.stream.cork = undefined));
    const withoutSocket = Object.create(client, { duplicate: { value: () => copy } });
    await expect(startOn(withoutSocket)).rejects.toThrow(/no Redis\.stream/);
  });
});
