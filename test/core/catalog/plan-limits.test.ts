import { execFile } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { fromUser } from 'nestjs-ratelimit';
import { fakeClock, startContext } from '../../support/apps.js';
import { until } from '../../support/redis.js';
import { onEveryStore } from '../../support/stores.js';

const target = { name: 'plan', key: 'org' };
const minute = { max: 2, window: '1m' };
const policies = { plan: { key: '$user.org', limits: fromUser((user) => user.limits) } };

async function start(options = {}, defaults = {}) {
  const clock = fakeClock();
  const { limiter } = await startContext({ clock, policies, ...options });
  const call = (limits: any) => limiter.consume({ ...target, ...defaults, limits });
  return { limiter, clock, call };
}

describe('limits that come with a call', () => {
  onEveryStore((store) => {
    it('are decided all or nothing, each under a name of its own', async () => {
      const { call } = await start(store());
      const plan = [minute, { max: 1, period: 'day' }, { name: 'hourly', max: 9, window: '1h' }];
      await call(plan);
      expect((await call(plan)).limits).toMatchObject([
        { name: 'plan/1m', used: 1 },
        { name: 'plan/day', allowed: false, retryAfterMs: 86_400_000 },
        { name: 'hourly', used: 1 },
      ]);
    });

    it('keep what was spent through an upgrade', async () => {
      const { call } = await start(store());
      const bucket = { algorithm: 'token-bucket', window: '1h' };
      await call({ ...bucket, max: 2, shadow: true });
      await call({ ...bucket, max: 5 });
      expect((await call([minute, { ...bucket, max: 5, burst: 10 }])).limits[1].used).toBe(3);
    });

    it('are peeked at, overridden, blocked and reset by rule and key', async () => {
      const { call, limiter } = await start(store());
      const plan = [minute, { name: 'daily', max: 5, period: 'day' }];
      const maxes = async () => (await limiter.peek(target)).limits.map(({ max }) => max);
      expect(await maxes()).toEqual([Infinity]);
      await call(plan);
      expect(await maxes()).toEqual([2, 5]);
      await limiter.override(target, { max: 7 });
      await limiter.override({ ...target, limit: 'daily' }, { max: 50 });
      expect(await maxes()).toEqual([7, 50]);
      await limiter.block(target, '1h');
      for (const limits of [plan, [], { max: 1, window: '1s' }]) {
        expect(await call(limits)).toMatchObject({ reason: 'blocked', retryAfterMs: 3_600_000 });
      }
      await limiter.reset(target);
      expect((await call(plan)).limits).toMatchObject([{ used: 1 }, { used: 1 }]);
    });

    it('are charged past their max', async () => {
      const { limiter, call } = await start(store());
      const limits = [minute, { name: 'tokens', max: 100, period: 'month', cost: 1 }];
      await limiter.charge({ ...target, limits }, 250);
      expect((await call(limits)).limits).toMatchObject([
        { used: 0 },
        { used: 250, allowed: false },
      ]);
    });

    it("are charged by the rule's name, under those of the last call", async () => {
      const { limiter, call } = await start(store());
      await expect(limiter.charge(target, 5)).rejects.toThrow(/limits gave nothing/);
      await call([minute, { name: 'tokens', max: 100, period: 'month', cost: 1 }]);
      expect((await limiter.charge(target, 5)).limits).toMatchObject([{ used: 1 }, { used: 6 }]);
    });

    it('follow a billing period whose end moves, and start afresh with the next', async () => {
      const { call, clock } = await start(store());
      const now = clock();
      const billed = (from: number, to: number) =>
        call({ max: 1, period: { start: now + from, end: now + to } });
      await billed(0, 60_000);
      expect((await billed(0, 90_000)).retryAfterMs).toBe(90_000);
      clock.advance(1000);
      expect((await billed(1000, 90_000)).allowed).toBe(true);
    });
  });

  it.each([[[]], [{ max: Infinity }], [{ max: ' Infinity', window: '1s' }]])(
    'are unlimited as %j',
    async (limits) => {
      expect(await (await start()).call(limits)).toMatchObject({ allowed: true, max: Infinity });
    },
  );

  it("take the rule's own options as defaults, where they fit", async () => {
    const own = {
      algorithm: 'token-bucket',
      max: 3,
      burst: 6,
      window: '1m',
      timeZone: 'Asia/Tokyo',
    };
    const { call } = await start({}, own);
    expect(await call(undefined)).toMatchObject({ name: 'plan', max: 3, remaining: 5 });
    expect(await call({ max: 4 })).toMatchObject({ max: 4, remaining: 4 });
    expect(await call({ period: 'day' })).toMatchObject({ remaining: 2, resetMs: 15 * 3_600_000 });
    expect(await call({ algorithm: 'concurrency' })).toMatchObject({ remaining: 2 });
  });

  it('are read from the rows of a database', async () => {
    class Row {
      id = 7;
      createdAt = new Date();
      burst = null;
      window = null;
      shadow = 0;
      cost = 2n;
      notifyAt = '0.8, 1';
      period = 'MONTH';
      anchor = new Date('2029-12-02T00:00Z');
      get max() {
        return '10.00';
      }
    }
    const { call } = await start();
    expect(await call([new Row()])).toMatchObject({ max: 10, remaining: 8, resetMs: 86_400_000 });
  });

  it('are read anew after a change in place', async () => {
    const { call, limiter } = await start();
    const anchor = new Date('2029-12-02T00:00Z');
    const limits: any[] = [{ max: 5, period: 'month', anchor }];
    await call(limits);
    anchor.setUTCDate(3);
    limits[0].max = 6;
    const other = await limiter.consume({ ...target, key: 'other', limits });
    expect(other).toMatchObject({ max: 6, resetMs: 2 * 86_400_000 });
    limits.push({ max: 0, window: '1s' });
    expect((await call(limits)).allowed).toBe(false);
  });

  it('are forgotten an hour after their counters have expired', async () => {
    const { call, limiter, clock } = await start();
    await call(minute);
    expect((await limiter.peek(target)).max).toBe(2);
    clock.advance(4_000_000);
    await until(async () => (await limiter.peek(target)).max === Infinity);
  });

  it('leave no timer that reads the clock after the app has closed', async () => {
    let reads = 0;
    const { app, limiter } = await startContext({ clock: () => (reads++, 0) });
    await limiter.consume({ ...target, limits: minute });
    await app.close();
    const readsAtClose = reads;
    await sleep(1100);
    expect(reads).toBe(readsAtClose);
  });

  it('take a bounded heap, however many plans there are', async () => {
    const script = new URL('plan-heap.js', import.meta.url).pathname;
    const { stdout } = await promisify(execFile)(process.execPath, ['--expose-gc', script]);
    expect(parseInt(stdout, 10)).toBeLessThan(15_000_000);
  }, 60_000);

  it('count two like limits apart', async () => {
    const decision = await (await start()).call([minute, { ...minute, shadow: true }]);
    expect(decision.limits).toMatchObject([
      { name: 'plan/1m', used: 1 },
      { name: 'plan/1m~2', used: 1 },
    ]);
  });

  it.each<[unknown, RegExp]>([
    [undefined, /limits gave nothing/],
    [[minute, null], /limits\[1\] is null/],
    ['pro', /limits\[0\] is "pro"/],
    [[Promise.resolve(minute)], /a promise/],
    [Array(21).fill(minute), /at most 20/],
    [{ window: '1m' }, /max is undefined/],
    [{ ...minute, max: null }, /max is null/],
    [{ ...minute, max: -1 }, /max is -1/],
    [{ ...minute, max: NaN }, /max is NaN/],
    [{ ...minute, cost: 0 }, /cost is 0/],
    [{ max: 1 }, /window is undefined/],
    [{ max: 1, window: '1M' }, /window is "1M"/],
    [{ ...minute, period: 'day' }, /period takes the place of window/],
    [{ max: 1, period: 'day', time_zone: 'UTC' }, /Did you mean "timeZone"/],
    [{ ...minute, shadwo: true }, /Did you mean "shadow"/],
    [{ ...minute, notifyAt: [80] }, /notifyAt has 80/],
    [{ plan: 'pro' }, /unknown option "plan"/],
  ])('are refused as %j', async (limits, message) => {
    const { call } = await start();
    await call(minute);
    await call({ max: Infinity });
    await expect(call(limits)).rejects.toThrow(new RegExp(`"plan".*${message.source}`));
  });
});
