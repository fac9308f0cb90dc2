import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { startContext } from '../../support/apps.js';
import { describeWithRedis, until, useRedis } from '../../support/redis.js';

describeWithRedis('two instances that wait for one counter', () => {
  const redis = useRedis();

  async function startTwo() {
    const options = { redis: redis.url, prefix: randomUUID(), timeout: '5s' };
    const [one, other] = [await startContext(options), await startContext(options)];
    const turnKeys = () => redis.admin.keys(`${options.prefix}*turn*`);
    return { one: one.limiter, other: other.limiter, turnKeys };
  }

  it.each<any>([
    { algorithm: 'sliding-window', window: '500ms' },
    { algorithm: 'token-bucket', window: '1s' },
    { algorithm: 'fixed-window', window: '500ms' },
    { algorithm: 'concurrency' },
  ])('admit a large cost beside a stream of small ones under $algorithm', async (shape) => {
    const { one, other } = await startTwo();
    const limit = { name: 'n', max: 10, wait: '3s', ...shape };
    const small = [];
    async function callSmall() {
      const decision = await one.consume(limit);
      await sleep(150);
      await decision.settle();
      return decision;
    }
    const stream = setInterval(() => small.push(callSmall()), 66);
    await sleep(300);
    const large = await other.consume({ ...limit, cost: 10 });
    await large.settle();
    clearInterval(stream);
    for (const decision of [large, ...(await Promise.all(small))]) {
      expect(decision).toMatchObject({ allowed: true, name: 'n', limits: [{ name: 'n' }] });
    }
  });

  it('share a limit that both keep full, and use nearly all of it', async () => {
    const { one, other } = await startTwo();
    const limit = { name: 'n', max: 10, window: '200ms', wait: '20s' };
    const units = [0, 0];
    const signal = AbortSignal.timeout(3000);
    const keepCalling = async (limiter, cost, i) => {
      while ((await limiter.consume({ ...limit, cost }, { signal })).allowed) units[i] += cost;
    };
    await Promise.allSettled([keepCalling(one, 1, 0), keepCalling(other, 10, 1)]);
    expect(Math.min(...units)).toBeGreaterThanOrEqual(20);
    expect(units[0] + units[1]).toBeGreaterThanOrEqual(100);
  });

  it('do not deadlock when each needs the counter that the other waits for', async () => {
    const { one, other } = await startTwo();
    const [a, b] = ['a', 'b'].map((name) => ({ name, max: 2, window: '400ms', wait: '10s' }));
    await Promise.all([a, b].map((limit) => one.consume(limit)));
    const startedAt = Date.now();
    const decisions = await Promise.all([
      one.consume([{ ...a, cost: 2 }, b]),
      other.consume([a, { ...b, cost: 2 }]),
    ]);
    expect(decisions.map(({ allowed }) => allowed)).toEqual([true, true]);
    expect(Date.now() - startedAt).toBeLessThan(5000);
  });

  it('go on when the holder of the turn never gives it back', async () => {
    const { one, other, turnKeys } = await startTwo();
    const limit = { name: 'n', max: 10, window: '10s', wait: '20s' };
    await one.consume(limit);
    const leaving = new AbortController();
    const large = other.consume({ ...limit, cost: 10 }, leaving).catch(() => {});
    await until(async () => (await turnKeys()).length > 0);
    const [key] = await turnKeys();
    const turn = await redis.admin.dumpBuffer(key);
    leaving.abort();
    await large;
    await other.flush();
    await redis.admin.restore(key, 60_000, turn, 'REPLACE');
    const startedAt = Date.now();
    expect((await one.consume(limit)).allowed).toBe(true);
    expect(Date.now() - startedAt).toBeGreaterThan(200);
    expect(Date.now() - startedAt).toBeLessThan(5000);
  });

  it('never refuse a call that fits because of a turn', async () => {
    const { one, other, turnKeys } = await startTwo();
    const limit = { name: 'n', max: 10, window: '10s', wait: '20s' };
    await one.consume(limit);
    void other.consume({ ...limit, cost: 10 });
    await until(async () => (await turnKeys()).length > 0);
    expect(await one.consume({ ...limit, wait: '30ms' })).toMatchObject({ allowed: true, used: 2 });
  });
});
