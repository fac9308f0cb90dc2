import { randomUUID } from 'node:crypto';
import { Cluster } from 'ioredis';
import { Runtime } from '../../src/nest/runtime.js';
import { afterTest, fakeClock, startContext, statuses } from '../support/apps.js';
import {
  describeWithRedis,
  REDIS_SERVER,
  RedisProcess,
  startCluster,
  until,
  useRedis,
} from '../support/redis.js';
import { onEveryStore } from '../support/stores.js';
import { planCall, startAdmin } from './fixture.js';

const total = ({ steps }, outcome) => steps.reduce((sum, step) => sum + step[outcome], 0);
const readUntil = (app, holds) =>
  until(async () => {
    const statistics = await app.read('statistics');
    return holds(statistics) && statistics;
  });

onEveryStore((storeOptions) => {
  test('counts each outcome in its step, and forgets it after five minutes', async () => {
    const clock = fakeClock();
    const app = await startAdmin({ options: { ...storeOptions(), clock } });
    await statuses(3, () => app.get('/hello'));
    clock.advance(65_000);
    await statuses(3, () => app.get('/search', { 'x-api-key': 'a' }));
    const { steps, rules, keys } = await readUntil(
      app,
      (read) => read.keys[0]?.count === 2 && total(read, 'shadow-refused') === 2,
    );
    expect(steps).toHaveLength(60);
    expect(steps.filter((step) => step.allowed > 0)).toEqual([
      { at: clock() - 65_000, allowed: 2, refused: 1, 'shadow-refused': 0 },
      { at: clock(), allowed: 1, refused: 0, 'shadow-refused': 2 },
    ]);
    expect(rules).toContainEqual({ name: 'hello', allowed: 2, refused: 1, 'shadow-refused': 0 });
    expect(keys[1]).toMatchObject({ name: 'hello', key: '127.0.0.1', count: 1 });
    clock.advance(360_000);
    const later = await app.read('statistics');
    expect([total(later, 'allowed'), later.rules, later.keys]).toEqual([0, [], []]);
  });

  test('finds the most refused key in a flood of others', async () => {
    const app = await startAdmin({ options: { ...storeOptions(), clock: fakeClock() } });
    const limit = { name: 'closed', max: 0, window: '1h' };
    for (let round = 0; round < 20; round++) {
      const keys = [
        ...Array.from({ length: 40 }, (_, i) => `${round}-${i}`),
        'the-heavy-one',
        'the-heavy-one',
      ];
      await Promise.all(keys.map((key) => app.limiter.consume({ ...limit, key })));
    }
    const { keys } = await readUntil(
      app,
      (read) => total(read, 'refused') === 840 && read.keys[0]?.count === 40,
    );
    expect(keys).toHaveLength(20);
    expect(keys[0].key).toBe('th••••ne');
  });
});

test("counts a call once under its rule, whatever the names of the rule's limits", async () => {
  const { limiter, read } = await startAdmin();
  await limiter.consume(planCall('acme', 50_000));
  await limiter.consume(planCall('acme'));
  const { rules, keys } = await read('statistics');
  expect(rules).toEqual([{ name: 'plan', allowed: 1, refused: 1, 'shadow-refused': 0 }]);
  expect(keys).toMatchObject([{ name: 'plan', count: 1 }]);
});

test('without the module nobody listens, so decisions build no events', async () => {
  const { app } = await startContext();
  expect(app.get(Runtime).reporter.listeners).toEqual([]);
});

describeWithRedis('a fleet on Redis', () => {
  const redis = useRedis();
  const fleet = () => ({ redis: redis.url, prefix: randomUUID(), timeout: '10s' });

  test('adds up the fleet, a closed instance included, and shares the ids of rows', async () => {
    const options = fleet();
    const [a, b, c] = [
      await startAdmin({ options }),
      await startAdmin({ options }),
      await startAdmin({ options }),
    ];
    await statuses(3, () => a.post('/sms', { phone: '+12025550142' }));
    await statuses(2, () => c.post('/sms', { phone: '+12025550142' }));
    await c.app.close();
    const read = await readUntil(
      a,
      (each) => each.keys[0]?.count === 4 && total(each, 'refused') === 4,
    );
    expect(read).toMatchObject({ scope: 'fleet', store: { kind: 'redis', healthy: true } });
    expect((await b.act('reset', { name: 'sms', id: read.keys[0].id })).body.remaining).toBe(1);
    const fixed = (await a.act('lookup', { name: 'export' })).body;
    expect((await b.act('block', { name: 'export', id: fixed.id, for: '1m' })).status).toBe(200);
    expect((await b.get('/export')).status).toBe(429);
  });

  test('keeps its Redis keys bounded and expiring', async () => {
    const options = { ...fleet(), clock: fakeClock() };
    for (let instance = 0; instance < 3; instance++) {
      const { app, limiter } = await startAdmin({ options });
      const names = Array.from({ length: 400 }, (_, i) => `rule-${instance}-${i}`);
      await Promise.all(
        names.map((name) => limiter.consume({ name, key: 'a', max: 0, window: '1h' })),
      );
      await app.close();
    }
    const start = `${options.prefix}:v1:{=statistics}:${options.clock() / 60_000}:`;
    expect(await redis.admin.keys(`${options.prefix}:*statistics*`)).toHaveLength(3);
    for (const [kind, size] of Object.entries({ calls: 1, rules: 500, keys: 200 })) {
      expect(await redis.admin.zcard(start + kind)).toBe(size);
      const life = await redis.admin.pttl(start + kind);
      expect(life > 0 && life <= 360_000).toBe(true);
    }
  });

  test('shares statistics and overrides on a Cluster', async () => {
    const { seeds, stop } = await startCluster(REDIS_SERVER);
    const client = new Cluster(seeds);
    afterTest(stop);
    afterTest(() => client.disconnect());
    const options = { ...fleet(), redis: client };
    const [a, b] = [await startAdmin({ options }), await startAdmin({ options })];
    await statuses(3, () => a.get('/hello'));
    const { keys } = await readUntil(b, (read) => read.keys.length > 0);
    await b.act('override', { name: 'hello', id: keys[0].id, max: 3 });
    await until(async () => (await a.get('/hello')).status === 200);
  }, 60_000);

  test('removes the override of a rule that no longer exists', async () => {
    const options = fleet();
    const old = await startContext({
      ...options,
      policies: { old: { key: '$user.id', max: 1, window: '1h' } },
    });
    await old.limiter.override({ name: 'old', key: 'someone' }, { max: 5 });
    const { read, act } = await startAdmin({ options });
    const [{ id }] = (await read('rules')).overrides;
    expect((await act('override', { name: 'old', id, max: null })).status).toBe(200);
    expect((await read('rules')).overrides).toEqual([]);
  });

  test("in an outage shows this instance's counts and refuses changes, then catches up", async () => {
    const server = await RedisProcess.start(REDIS_SERVER);
    afterTest(() => server.stop());
    const app = await startAdmin({ options: { redis: server.url, timeout: '1s' } });
    await server.kill();
    await readUntil(app, ({ store }) => !store.healthy);
    await statuses(3, () => app.get('/hello'));
    const during = await app.read('statistics');
    expect([during.scope, total(during, 'allowed')]).toEqual(['instance', 2]);
    expect((await app.act('lookup', { name: 'hello', ip: '127.0.0.1' })).body.degraded).toBe(true);
    for (const [route, more] of Object.entries({
      reset: {},
      block: { for: '1h' },
      override: { max: 1 },
    })) {
      const { status, body } = await app.act(route, { name: 'sms', key: 'a', ...more });
      expect([status, body.message]).toEqual([503, expect.stringMatching(/when Redis is back/)]);
    }
    await server.restart();
    const after = await readUntil(app, (read) => read.store.healthy && total(read, 'refused') > 0);
    expect([after.scope, total(after, 'allowed')]).toEqual(['fleet', 2]);
  });
});
