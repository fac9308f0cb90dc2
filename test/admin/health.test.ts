import { Cluster } from 'ioredis';
import { afterTest, statuses } from '../support/apps.js';
import { borrow, startRedis } from '../support/faults.js';
import {
  describeWithRedis,
  describeWithTwemproxy,
  HOST,
  REDIS_SERVER,
  startCluster,
  until,
  useOneNodeCluster,
  useTwemproxy,
} from '../support/redis.js';
import { PHONE, startAdmin } from './fixture.js';

const storeWhen = (app, healthy: boolean) =>
  until(async () => {
    const { store } = await app.read('statistics');
    return store.healthy === healthy && store;
  }, 30_000);

async function expectFleetToWork(redis: string) {
  const app = await startAdmin({ options: { redis, timeout: '5s' } });
  await statuses(3, () => app.post('/sms', { phone: PHONE }));
  const { name, id } = await until(async () => (await app.read('statistics')).keys[0]);
  expect(await app.read('statistics')).toMatchObject({ scope: 'fleet', store: { healthy: true } });
  expect((await app.act('lookup', { key: PHONE })).body).toMatchObject({ id, degraded: false });
  expect((await app.act('block', { name, id, for: '1h' })).body.reason).toBe('blocked');
}

describeWithRedis('health', () => {
  test('names each Cluster shard that fails, though the app is idle', async () => {
    const { seeds, masters, stop } = await startCluster(REDIS_SERVER);
    afterTest(stop);
    const app = await startAdmin({ options: { redis: borrow(new Cluster(seeds)), timeout: '1s' } });
    expect(await storeWhen(app, true)).toMatchObject({ cause: null, shardsDown: [] });
    for (const [index, cause] of ['silent', 'full'].entries()) {
      const shard = masters[index];
      if (cause === 'silent') shard.freeze();
      else await shard.admin.config('SET', 'maxmemory', '1');
      expect(await storeWhen(app, false)).toMatchObject({
        cause,
        shardsDown: [`${HOST}:${shard.port}`],
      });
      shard.thaw();
      await shard.admin.config('SET', 'maxmemory', '0');
      await storeWhen(app, true);
    }
  }, 90_000);

  test('follows a Sentinel failover, and keeps the blocks', async () => {
    const master = await startRedis(['repl-diskless-sync-delay 0']);
    const replica = await startRedis([`replicaof ${HOST} ${master.port}`]);
    await until(async () => (await replica.admin.info()).includes('master_link_status:up'));
    const { admin, port } = await startRedis(
      [
        `sentinel monitor main ${HOST} ${master.port} 1`,
        'sentinel down-after-milliseconds main 2000',
      ],
      ['--sentinel'],
    );
    await until(async () =>
      /master-link-status,ok/.test(await admin.call('SENTINEL', 'REPLICAS', 'main')),
    );
    const redis = { sentinels: [{ host: HOST, port }], name: 'main' };
    const app = await startAdmin({ options: { redis, timeout: '1s' } });
    await app.act('block', { name: 'sms', key: PHONE, for: '1h' });
    await master.admin.set('replicated', 'yes');
    await until(() => replica.admin.get('replicated'));

    await master.kill();
    expect((await storeWhen(app, false)).cause).toBe('silent');
    await storeWhen(app, true);
    const [{ name, id }] = (await app.read('rules')).blocks;
    expect((await app.act('unblock', { name, id })).body).toMatchObject({
      allowed: true,
      degraded: false,
    });
  }, 90_000);

  describe('behind one address with slots', () => {
    const server = useOneNodeCluster();
    test('statistics and changes work', () => expectFleetToWork(server.url));
  });
});

describeWithTwemproxy('behind twemproxy', () => {
  const proxy = useTwemproxy();
  test('statistics and changes work', () => expectFleetToWork(proxy.url));
});
