import { setTimeout as sleep } from 'node:timers/promises';
import { Cluster } from 'ioredis';
import { afterTest } from '../../support/apps.js';
import { borrow, limit, SLACK_MS, startOn, startRedis, timed } from '../../support/faults.js';
import { describeWithRedis, REDIS_SERVER, startCluster, until } from '../../support/redis.js';
import { commandCount } from '../open.js';

const TIMEOUT_MS = 2000;

async function startBusy(redis: any) {
  const app = await startOn(redis, { prefix: 'app', timeout: TIMEOUT_MS });
  await app.limiter.consume(limit('a'));
  return app;
}

/** Each case begins, is left alone for ten seconds, and goes on. They share that time. */
const CASES: Record<string, () => Promise<() => Promise<void>>> = {
  async "sends nothing, and its next call knows others' changes"() {
    const server = await startRedis();
    const { limiter } = await startBusy(server.url);
    return async () => {
      await expectSilence([server]);
      const other = await startBusy(server.url);
      await other.limiter.override({ name: 'calls', key: 'vip' }, { max: 50 });
      await other.limiter.block({ name: 'calls', key: 'bad' }, '1h');
      const next = await Promise.all(['vip', 'bad'].map((key) => limiter.consume(limit(key))));
      expect(next).toMatchObject([{ max: 50, degraded: false }, { reason: 'blocked' }]);
    };
  },

  async 'sends nothing to a Cluster'() {
    const cluster = await startCluster(REDIS_SERVER, { shards: 2 });
    afterTest(cluster.stop);
    const options = { lazyConnect: true, slotsRefreshInterval: 500 };
    await startBusy(borrow(new Cluster(cluster.seeds, options)));
    return () => expectSilence(cluster.nodes);
  },

  async 'does not reconnect until it is needed, which is no outage'() {
    const server = await startRedis();
    const { limiter, outages } = await startBusy(server.url);
    return async () => {
      await server.admin.client('KILL', 'TYPE', 'normal');
      await expectSilence([server]);
      expect(await limiter.consume(limit('a'))).toMatchObject({ remaining: 3, degraded: false });
      expect(outages).toEqual([]);
    };
  },

  async 'stops probing in an outage, and its next call finds Redis back'() {
    const server = await startRedis();
    const { limiter } = await startBusy(server.url);
    await server.admin.config('SET', 'maxmemory', '1');
    expect((await limiter.consume(limit('b'))).degraded).toBe(true);
    return async () => {
      await expectSilence([server]);
      await server.admin.config('SET', 'maxmemory', '0');
      expect(await limiter.consume(limit('a'))).toMatchObject({ remaining: 3, degraded: false });
    };
  },

  async 'notices by itself when a killed or frozen Redis is back'() {
    const [killed, frozen] = [await startRedis(), await startRedis()];
    const apps = [await startBusy(killed.url), await startBusy(frozen.url)];
    await killed.kill();
    frozen.freeze();
    for (const { limiter } of apps) void limiter.consume(limit('a'));
    return async () => {
      await killed.restart();
      frozen.thaw();
      await until(() => apps.every(({ outageTypes }) => outageTypes().includes('store-up')), 5000);
    };
  },

  async 'waits for a frozen Redis no longer than the timeout in all'() {
    const server = await startRedis();
    const { limiter } = await startBusy(server.url);
    return async () => {
      server.freeze();
      const [decision, ms] = await timed(() => limiter.consume(limit('a')));
      expect(decision.degraded).toBe(true);
      expect(ms).toBeLessThan(TIMEOUT_MS + SLACK_MS);
    };
  },
};

async function expectSilence(servers: any[]) {
  const counts = () => Promise.all(servers.map(({ admin }) => commandCount(admin)));
  const before = await counts();
  await sleep(1200);
  expect(await counts()).toEqual(before);
}

describeWithRedis('an idle process', () => {
  it('keeps its promises', async () => {
    const runs = Object.entries(CASES).map(async ([title, begin]) => {
      const goOn = await begin();
      await sleep(10_000);
      await goOn().catch((error) => {
        error.message = `${title}: ${error.message}`;
        throw error;
      });
    });
    await Promise.all(runs);
  }, 60_000);
});
