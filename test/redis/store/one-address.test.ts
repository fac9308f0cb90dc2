import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { Redis as Redis6 } from 'ioredis6';
import { RateLimitConfigError } from 'nestjs-ratelimit';
import { afterTest } from '../../support/apps.js';
import { borrow, limit, proxyTo, startOn, startRedis } from '../../support/faults.js';
import {
  describeWithRedis,
  describeWithTwemproxy,
  freePort,
  HOST,
  REDIS_SERVER,
  startCluster,
  startTwemproxy,
  until,
  useOneNodeCluster,
  useTwemproxy,
} from '../../support/redis.js';
import { openLayer } from '../open.js';

const KEYS = Array.from({ length: 20 }, (_, i) => `user${i}`);

/** Each app asks ten times for every key in one turn, in an order of its own. */
async function expectExact(apps: { limiter: any }[], name = 'calls') {
  const decisions = await Promise.all(
    apps.flatMap(({ limiter }, i) =>
      [...KEYS.slice(i), ...KEYS.slice(0, i)].flatMap((key) =>
        Array.from({ length: 10 }, () => limiter.consume(limit(key, 5, { name }))),
      ),
    ),
  );
  expect(decisions.filter(({ degraded }) => degraded)).toEqual([]);
  expect(decisions.filter(({ allowed }) => allowed)).toHaveLength(5 * KEYS.length);
}

function behindOneAddress(service: { url: string; nodes: any[] }) {
  it('is exact with every client, without an outage or a leftover key', async () => {
    const quiet = { lazyConnect: true };
    const clients = [Redis, Redis6].map((Client) => borrow(new Client(service.url, quiet)));
    const apps = [];
    for (const redis of [service.url, service.url, ...clients]) {
      apps.push(await startOn(redis, { prefix: 'exact', timeout: '5s' }));
    }
    await expectExact(apps);
    expect(apps.flatMap(({ outages, logs }) => [...outages, ...logs])).toEqual([]);
    for (const { admin } of service.nodes) expect(await admin.keys('*self-test*')).toEqual([]);
  });

  it('decides several key values all or nothing', async () => {
    const { limiter, outcomes } = await startOn(service.url);
    const limits = KEYS.slice(0, 6).map((key, i) => limit(key, 2 + i));
    expect(await outcomes(3, limits)).toEqual([true, true, false]);
    expect(await limiter.peek(limits[5])).toMatchObject({ remaining: 5, degraded: false });
  });

  it('shares overrides, and scans every shard', async () => {
    const { limiter } = await startOn(service.url, { prefix: 'scan' });
    for (const key of KEYS) await limiter.consume(limit(key));
    await limiter.override({ name: 'calls' }, { max: 9, for: '1h' });
    const { context, overrides } = await openLayer(service.url, { prefix: 'scan' });
    expect(overrides.maxFor('calls', 'a')).toBe(9);
    const found = new Set<string>();
    for await (const page of context.scan('user*')) {
      for (const name of page) found.add(context.layout.keyValueOf(name));
    }
    expect([...found].sort()).toEqual([...KEYS].sort());
  });
}

describeWithRedis('one address that answers CROSSSLOT', () => {
  const cluster = useOneNodeCluster();
  behindOneAddress(cluster);

  it('is found out when Redis was down at boot', async () => {
    const proxy = await proxyTo(cluster.nodes[0]);
    proxy.target = await freePort();
    const { limiter, recovery } = await startOn(proxy.url);
    proxy.target = cluster.nodes[0].port;
    await recovery();
    await cluster.nodes[0].admin.config('RESETSTAT');
    await expectExact([{ limiter }]);
    expect(await cluster.nodes[0].admin.info('errorstats')).not.toContain('CROSSSLOT');
  });

  it.each(['single keys', 'a decision of several'])('is no outage later, for %s', async (first) => {
    const plain = await startRedis();
    const proxy = await proxyTo(plain);
    const app = await startOn(proxy.url);
    proxy.target = cluster.nodes[0].port;
    await plain.kill();
    // The client must have seen its connection close.
    await sleep(100);
    if (first === 'single keys') await expectExact([app]);
    expect(await app.limiter.consume([limit('a'), limit('b')])).toMatchObject({
      remaining: 4,
      degraded: false,
    });
    expect(app.outages).toEqual([]);
  });

  it('stops the boot if it is one node of a larger Cluster', async () => {
    const larger = await startCluster(REDIS_SERVER, { shards: 2 });
    afterTest(larger.stop);
    for (const { port } of larger.nodes) {
      await expect(startOn({ host: HOST, port })).rejects.toThrow(/Pass an ioredis Cluster/);
    }
  });
});

describeWithTwemproxy('twemproxy', () => {
  behindOneAddress(useTwemproxy());

  it('without hash tags stops the boot, and names the setting', async () => {
    const proxy = await startTwemproxy(REDIS_SERVER, { hashTags: false });
    afterTest(proxy.stop);
    const error = await startOn(proxy.url).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(RateLimitConfigError);
    expect(error.message).toContain('hash_tag: "{}"');
  });

  it('without hash tags stays an outage if it was down at boot', async () => {
    const port = await freePort();
    const { limiter, logs } = await startOn({ host: HOST, port });
    afterTest((await startTwemproxy(REDIS_SERVER, { hashTags: false, port })).stop);
    await until(async () => {
      expect((await limiter.peek(limit('a'))).degraded).toBe(true);
      return logs.some((line) => line.includes('hash_tag'));
    });
  });
});
