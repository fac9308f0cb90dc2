import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { fromUser } from 'nestjs-ratelimit';
import { startContext } from '../../support/apps.js';
import { describeWithRedis, useRedis } from '../../support/redis.js';

describeWithRedis('processes that share a Redis', () => {
  const redis = useRedis();
  let prefix: string;
  beforeEach(() => void (prefix = randomUUID().slice(0, 8)));
  const boot = (policies = {}) =>
    startContext({ redis: redis.url, prefix, policies, timeout: '5s' });

  describe('a worker without the declaration', () => {
    const limit = { name: 'api', max: 5, window: '1h' };
    const api = (more = {}) =>
      boot({ api: { key: '$headers.x-key', max: 5, window: '1h', ...more } });

    it.each([
      ['after', '$headers.x-key'],
      ['before', '$headers.x-key'],
      ['after', '$body.name'],
      ['before', '$body.name'],
    ])('that boots %s the API follows its key %s', async (order, source) => {
      const early = order === 'before' ? await boot() : undefined;
      const server = await api({ key: source });
      const worker = early ?? (await boot());
      const allowed = [];
      for (let i = 0; i < 10; i++) {
        const { limiter } = i % 2 ? server : worker;
        allowed.push((await limiter.consume({ ...limit, key: 'Key1' })).allowed);
      }
      expect(allowed.filter(Boolean)).toHaveLength(5);
      await worker.limiter.block({ ...limit, key: 'Key2' }, '1h');
      expect((await server.limiter.peek({ name: 'api', key: 'Key2' })).reason).toBe('blocked');
      expect(await redis.admin.keys(`${prefix}*Key*`)).toEqual([]);
    });

    it('follows within a second, if it used the name before anyone declared it', async () => {
      const worker = await boot();
      await worker.limiter.consume({ ...limit, key: 'early' });
      const server = await api();
      await sleep(1000);
      await worker.limiter.consume({ ...limit, key: 'Key1' });
      expect((await server.limiter.peek({ name: 'api', key: 'Key1' })).used).toBe(1);
    });

    it('fails loudly until it has the normalize function', async () => {
      const normalize = (text: string) => text.slice(0, 3);
      const server = await api({ normalize });
      const { limiter } = await boot();
      await expect(limiter.consume({ ...limit, key: 'abc1' })).rejects.toThrow(/same normalize/);
      await limiter.consume({ ...limit, key: 'abc1', normalize });
      expect((await server.limiter.peek({ name: 'api', key: 'abc2' })).used).toBe(1);
    });
  });

  it('keeps the order of calls while it asks about a new name', async () => {
    const { limiter } = await boot();
    const limit = { name: 'new', key: 'a', max: 5, window: '1h' };
    const [before, , after] = await Promise.all([
      limiter.consume(limit),
      limiter.block(limit, '1h'),
      limiter.consume(limit),
    ]);
    expect([before.allowed, after.allowed]).toEqual([true, false]);
  });

  it('warns when two processes declare one name with different keys', async () => {
    await boot({ api: { key: '$headers.x-key', max: 5, window: '1h' } });
    const { logs } = await boot({ api: { key: '#p0', max: 5, window: '1h' } });
    expect(logs).toEqual([expect.stringMatching(/"api" folds or hashes its keys in another way/)]);
  });

  it("peeks under the key's own max, which another process gave", async () => {
    const [one, other] = [(await boot()).limiter, (await boot()).limiter];
    await one.consume({ name: 'n', key: 'a', max: 2, window: '1h', cost: 2 });
    await other.consume({ name: 'n', key: 'b', max: 1000, window: '1h' });
    expect(await other.peek({ name: 'n', key: 'a' })).toMatchObject({ max: 2, allowed: false });
  });

  describe('a rule with limits', () => {
    const policies = { plan: { key: '$user.org', limits: fromUser((user) => user.limits) } };
    const target = { name: 'plan', key: 'org' };
    const limits = [
      { name: 'burst', max: 5, window: '1h', algorithm: 'token-bucket', burst: 7 },
      { max: 100, period: 'month', timeZone: 'Asia/Kolkata', anchor: new Date(1.7e12) },
      { name: 'billed', max: 9, period: { start: 1.7e9, end: 4e9 } },
    ];

    it('is peeked at and reset by an instance that never saw the key', async () => {
      const [one, other] = [(await boot(policies)).limiter, (await boot(policies)).limiter];
      const earlier = { ...target, limits: { max: 1, window: '1d' } };
      await one.consume(earlier);
      await one.consume({ ...target, limits, cost: 3 });
      await one.flush();
      expect((await other.peek(target)).limits).toMatchObject([
        { name: 'burst', max: 5, remaining: 4 },
        { name: 'plan', max: 100, used: 3 },
        { name: 'billed', max: 9, used: 3 },
      ]);
      await other.reset(target);
      expect((await one.peek({ ...target, limits })).limits.map(({ used }) => used)).toEqual([
        0, 0, 0,
      ]);
      expect((await one.peek(earlier)).used).toBe(0);
    });

    it('writes its index once for like calls, and lets it expire an hour after the counters', async () => {
      const { limiter } = await boot(policies);
      const call = { ...target, limits: [{ max: 100, window: '1m' }] };
      await redis.admin.config('RESETSTAT');
      for (let i = 0; i < 20; i++)
        await limiter.consume({ ...call, limits: [{ ...call.limits[0] }] });
      await limiter.flush();
      expect(await redis.admin.info('commandstats')).toContain('cmdstat_hset:calls=1,');
      const lifeMs = await redis.admin.pttl(`${prefix}:v1:{org}:plan:limits`);
      expect(lifeMs).toBeGreaterThan(3_660_000);
      expect(lifeMs).toBeLessThan(4_000_000);
    });
  });
});
