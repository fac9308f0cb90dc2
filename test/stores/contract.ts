// What every store must do, whatever the server and the client.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { jest } from '@jest/globals';
import type { Decision, Limit, RateLimiter } from 'nestjs-ratelimit';
import { afterTest, fakeClock, startContext } from '../support/apps.js';
import { until, type useRedis } from '../support/redis.js';
import { ALGORITHMS, RATES } from './scenario.js';

const HOUR = 3_600_000;
const DAY = 24 * HOUR;
const key = 'alice';
const realNow = Date.now;

/** A limiter whose every answer must come from its store, never from the fallback. */
async function startStrict(options: object) {
  const { limiter } = await startContext({ timeout: '20s', ...options });
  const fromStore = (decision: Decision) => {
    if (decision.degraded !== false) throw new Error('The fallback answered.');
    return decision;
  };
  const consume = (limits: any) => limiter.consume(limits).then(fromStore);
  const peek = (limit: any) => limiter.peek(limit).then(fromStore);
  /** How many of `count` calls at once pass. */
  const burst = async (count: number, limits: any) => {
    const decisions = await Promise.all(Array.from({ length: count }, () => consume(limits)));
    return decisions.filter(({ allowed }) => allowed).length;
  };
  return { limiter: limiter as RateLimiter, consume, peek, burst };
}

function shiftProcessClock(ms: number) {
  const shifted = jest.spyOn(Date, 'now').mockImplementation(() => realNow() + ms);
  afterTest(() => shifted.mockRestore());
}

function limitOf(algorithm: string, more: object): any {
  const window = algorithm === 'concurrency' ? {} : { window: '1m' };
  return { name: algorithm, key, algorithm, ...window, ...more };
}

export function behavesAsAStore(options: () => object) {
  async function start() {
    const clock = fakeClock();
    return { clock, ...(await startStrict({ clock, ...options() })) };
  }

  it('admits no second burst across the edge of a window', async () => {
    const { burst, clock } = await start();
    const limit = { name: 'calls', key, max: 100, window: '1s' };
    expect(await burst(1, limit)).toBe(1);
    clock.advance(950);
    expect(await burst(99, limit)).toBe(99);
    clock.advance(100);
    expect(await burst(150, limit)).toBe(1);
  });

  it('admits the full rate to a caller who is steadily over it', async () => {
    const { burst, clock } = await start();
    let admitted = 0;
    for (let tenth = 0; tenth < 60; tenth++, clock.advance(100)) {
      admitted += await burst(11, { name: 'calls', key, max: 100, window: '1s' });
    }
    expect(admitted).toBe(600);
  });

  it('admits the retry at the time it named, however often it was asked before', async () => {
    const { consume, burst, clock } = await start();
    for (const algorithm of RATES) {
      const limit = limitOf(algorithm, { max: 2 });
      await burst(2, limit);
      const retryAt = clock() + (await consume(limit)).retryAfterMs;
      for (const early of [20_000, 500, 1]) {
        clock.advance(retryAt - early - clock());
        expect(await consume(limit)).toMatchObject({ reason: 'limit', retryAfterMs: early });
      }
      clock.advance(1);
      expect((await consume(limit)).allowed).toBe(true);
    }
  });

  it('spends from no rule when one refuses', async () => {
    const { burst, peek } = await start();
    const minute = { name: 'minute', key, max: 100, window: '1m' };
    expect(await burst(50, [minute, { name: 'second', key, max: 10, window: '1s' }])).toBe(10);
    expect((await peek(minute)).remaining).toBe(90);
  });

  it('holds two rules on one counter to the lower max, in either order', async () => {
    const { burst } = await start();
    const pair = (key: string, maxes: number[]) =>
      maxes.map((max) => ({ name: 'calls', key, max, window: '1m' }));
    expect(await burst(3, pair('low first', [3, 10]))).toBe(1);
    expect(await burst(3, pair('low last', [10, 3]))).toBe(1);
  });

  it('refunds a shadow charge whose neighbour on the counter started a block', async () => {
    const { consume, peek, clock } = await start();
    const [low, high] = [2, 5].map((max) =>
      limitOf('sliding-window', { max, shadow: true, block: '1s' }),
    );
    await consume(low);
    await (await consume([low, high])).refund();
    clock.advance(1000);
    expect((await peek(high)).remaining).toBe(4);
  });

  it('refuses a cost that does not fit, and admits a smaller one', async () => {
    const { consume } = await start();
    for (const algorithm of ALGORITHMS) {
      const spend = (cost: number) => consume(limitOf(algorithm, { max: 10, cost }));
      await spend(8);
      expect(await spend(5)).toMatchObject({ reason: 'limit', remaining: 2 });
      expect(await spend(11)).toMatchObject({ reason: 'never-fits', retryAfterMs: Infinity });
      expect(await spend(2)).toMatchObject({ allowed: true, remaining: 0 });
    }
  });

  it('refills a bucket however it is polled, up to its burst', async () => {
    const { burst, peek, clock } = await start();
    const limit = {
      name: 'calls',
      key,
      algorithm: 'token-bucket',
      max: 1,
      window: '1s',
      burst: 10,
    };
    expect(await burst(15, limit)).toBe(10);
    const passed = [];
    for (let poll = 0; poll < 10; poll++) {
      clock.advance(400);
      passed.push(await burst(1, limit));
    }
    expect(passed).toEqual([0, 0, 1, 0, 1, 0, 0, 1, 0, 1]);
    clock.advance(DAY);
    expect((await peek(limit)).remaining).toBe(10);
  });

  it('keeps a drained bucket waiting for no longer than a window after a downgrade', async () => {
    const { consume, burst, clock } = await start();
    const plan = (max: number) => limitOf('token-bucket', { max, window: '1m' });
    await consume({ ...plan(6000), cost: 6000 });
    expect(await consume(plan(10))).toMatchObject({ allowed: false, retryAfterMs: 59_910 });
    // The smaller plan has forgiven nothing, and asking again does not move the time.
    expect((await consume(plan(6000))).allowed).toBe(false);
    clock.advance(59_905);
    expect((await consume(plan(10))).retryAfterMs).toBe(5);
    clock.advance(5);
    expect(await burst(2, plan(10))).toBe(1);
    expect((await consume(plan(10))).retryAfterMs).toBe(6000);
  });

  it('rounds usage up', async () => {
    const { consume, peek, limiter } = await start();
    const limit = { name: 'tokens', key, max: 1000, window: '1h' };
    const usedAfter = async (work: unknown) => (await work, (await peek(limit)).used);
    expect(await usedAfter(consume({ ...limit, cost: 0.2 }))).toBe(1);
    expect(await usedAfter((await consume({ ...limit, cost: ' 9.5 ' })).settle(42.5))).toBe(44);
    expect(await usedAfter(limiter.charge(limit, 312.4))).toBe(357);
    expect(await usedAfter(limiter.charge(limit, 1.1 * 100))).toBe(467);
    await expect(limiter.charge(limit, -0.5)).rejects.toThrow('Give a number from 0');
  });

  it('holds a window of a year', async () => {
    const { consume, clock } = await start();
    const limit = { name: 'calls', key, max: 1, window: '365d' };
    await consume(limit);
    clock.advance(364 * DAY);
    expect(await consume(limit)).toMatchObject({ allowed: false, retryAfterMs: DAY });
    clock.advance(DAY);
    expect((await consume(limit)).allowed).toBe(true);
  });

  it('gives no credit for a refund after its window, or from before a reset', async () => {
    const { consume, burst, limiter, clock } = await start();
    for (const algorithm of RATES) {
      const limit = limitOf(algorithm, { max: 2 });
      for (const forget of [() => clock.advance(60_000), () => limiter.reset(limit)]) {
        await limiter.reset(limit);
        const old = await consume(limit);
        await forget();
        expect(await burst(2, limit)).toBe(2);
        await old.refund();
        expect(await burst(1, limit)).toBe(0);
      }
    }
  });

  it('refunds once, and settles up and down', async () => {
    const { consume, peek } = await start();
    for (const algorithm of RATES) {
      const limit = limitOf(algorithm, { max: 100, cost: 10 });
      const [a, b, c] = await Promise.all([consume(limit), consume(limit), consume(limit)]);
      await Promise.all([a.refund(), a.refund(), a.settle(50), b.settle(3), c.settle(25)]);
      expect((await peek(limit)).remaining).toBe(72);
    }
  });

  it('refunds to a bucket of a trillion units that is never full', async () => {
    const { consume, peek, clock } = await start();
    const limit = { name: 'calls', key, algorithm: 'token-bucket', max: 1e12, window: '1d' };
    await consume({ ...limit, cost: 1e12 });
    clock.advance(DAY / 2);
    await (await consume({ ...limit, cost: 1e11 })).refund();
    expect((await peek(limit)).remaining).toBe(5e11);
  });

  it('names a time, not never, to a bucket that is deep in debt', async () => {
    const { consume } = await start();
    const limit = { name: 'calls', key, algorithm: 'token-bucket', max: 1, window: '1d' };
    await (await consume(limit)).settle(1e12);
    expect(await consume(limit)).toMatchObject({ reason: 'limit', retryAfterMs: 1e12 * DAY });
  });

  it("keeps a slot for as long as its call runs, and frees nobody else's", async () => {
    const { consume, burst, limiter, clock } = await start();
    const limit = limitOf('concurrency', { max: 2 });
    const [long, forgotten] = await Promise.all([consume(limit), consume(limit)]);
    clock.advance(60_000);
    expect(await burst(1, limit)).toBe(0);
    await Promise.all([long.settle(), long.settle()]);
    expect(await burst(2, limit)).toBe(1);
    await limiter.reset(limit);
    expect(await burst(3, limit)).toBe(2);
    await forgotten.settle();
    expect(await burst(1, limit)).toBe(0);
  });

  it('does not extend a block for calls during it', async () => {
    const { consume, burst, clock } = await start();
    for (const algorithm of RATES) {
      const limit = limitOf(algorithm, { max: 1, block: '5m' });
      expect(await burst(2, limit)).toBe(1);
      for (let left = 4; left > 0; left--) {
        clock.advance(60_000);
        expect(await consume(limit)).toMatchObject({
          reason: 'blocked',
          retryAfterMs: left * 60_000,
        });
      }
      clock.advance(60_000);
      expect((await consume(limit)).allowed).toBe(true);
    }
  });

  it('blocks a caller who wants a slot too many, also once the slots are free', async () => {
    const { consume, clock } = await start();
    const limit = limitOf('concurrency', { max: 1, block: '1m' });
    const running = await consume(limit);
    expect(await consume(limit)).toMatchObject({ reason: 'blocked', retryAfterMs: 60_000 });
    await running.settle();
    clock.advance(59_999);
    expect(await consume(limit)).toMatchObject({ reason: 'blocked', retryAfterMs: 1 });
    clock.advance(1);
    expect((await consume(limit)).allowed).toBe(true);
  });

  it('starts a block only from charges that can no longer be given back', async () => {
    const { consume, clock } = await start();
    const limit = limitOf('sliding-window', { max: 2, count: 'failures', block: '1h' });
    await consume(limit);
    clock.advance(30_000);
    await (await consume(limit)).settle();
    expect((await consume(limit)).reason).toBe('limit');
    // The call that never ended leaves the window.
    clock.advance(30_000);
    await (await consume(limit)).settle();
    expect((await consume(limit)).reason).toBe('blocked');
  });

  it('starts no block from an open charge on a bucket that has refilled in part', async () => {
    const { consume, clock } = await start();
    const limit = limitOf('token-bucket', { max: 1, burst: 2, count: 'failures', block: '1h' });
    const early = await consume({ ...limit, cost: 2 });
    clock.advance(60_000);
    await consume(limit);
    await early.settle();
    expect((await consume(limit)).reason).toBe('limit');
  });

  it('counts a call that is still on its way when it repeats a refusal', async () => {
    const { consume } = await start();
    const [small, large] = [1, 3].map((cost) => limitOf('token-bucket', { max: 3, cost }));
    await consume(small);
    expect((await consume(large)).retryAfterMs).toBe(20_000);
    const [, refused] = await Promise.all([consume(small), consume(large)]);
    expect(refused.retryAfterMs).toBe(40_000);
  });

  it('blocks by hand, until a reset', async () => {
    const { consume, limiter } = await start();
    for (const algorithm of ALGORITHMS) {
      const limit: Limit = limitOf(algorithm, { max: 3 });
      await limiter.block(limit, '1h');
      expect(await consume(limit)).toMatchObject({ reason: 'blocked', retryAfterMs: 3_600_000 });
      await limiter.reset(limit);
      expect(await consume(limit)).toMatchObject({ allowed: true, remaining: 2 });
    }
  });

  it('records a charge past the limit', async () => {
    const { consume, limiter } = await start();
    for (const algorithm of RATES) {
      const limit = limitOf(algorithm, { max: 10 });
      await consume(limit);
      await limiter.charge(limit, 14);
      expect(await consume(limit)).toMatchObject({ reason: 'limit', used: 15, remaining: 0 });
    }
  });

  it('frees the units of a large limit exactly while its log is short', async () => {
    const { consume, peek, clock } = await start();
    const limit = { name: 'tokens', key, max: 100_000, window: '1h', cost: 5000 };
    for (let call = 0; call < 20; call++) {
      clock.advance(7);
      await consume(limit);
    }
    expect((await peek(limit)).retryAfterMs).toBe(HOUR - 19 * 7);
    expect((await peek({ ...limit, cost: 100_000 })).retryAfterMs).toBe(HOUR);
  });

  it('frees every unit of a max of 100 at its own millisecond', async () => {
    const { consume, clock } = await start();
    const limit = { name: 'calls', key, max: 100, window: '1h' };
    for (let call = 0; call < 100; call++, clock.advance(7)) await consume(limit);
    clock.advance(HOUR - 700);
    for (let call = 0; call < 100; call += 33, clock.advance(33 * 7)) {
      expect((await consume({ ...limit, cost: 0 })).remaining).toBe(call + 1);
    }
  });

  it('frees the units of a long log at most a hundredth of a window late', async () => {
    const { consume, peek, clock } = await start();
    const limit = { name: 'calls', key, max: 999, window: '100s' };
    const first = await consume(limit);
    for (let call = 1; call < 140; call++) {
      clock.advance(call <= 100 ? 10 : 1000);
      await consume(limit);
    }
    await first.refund();
    clock.advance(60_000);
    expect(await peek(limit)).toMatchObject({ used: 139, resetMs: 1000 });
    clock.advance(1000);
    expect((await peek(limit)).used).toBe(39);
  });

  it('starts a calendar quota afresh at its boundary, and not before', async () => {
    const { consume, burst, clock } = await start();
    const quota = { name: 'quota', key, max: 2, period: 'month' };
    clock.advance(30 * DAY);
    expect(await burst(3, quota)).toBe(2);
    clock.advance(DAY - 1);
    expect(await consume(quota)).toMatchObject({ allowed: false, retryAfterMs: 1 });
    clock.advance(1);
    expect(await consume(quota)).toMatchObject({ remaining: 1, resetMs: 28 * DAY });
  });

  it('keeps the end of a period in use when its anchor moves', async () => {
    const { consume, clock } = await start();
    const from = (anchor: string) => ({ name: 'quota', key, max: 1, period: 'month', anchor });
    await consume(from('2029-06-10T00:00:00Z'));
    const moved = from('2029-06-02T00:00:00Z');
    expect((await consume(moved)).retryAfterMs).toBe(9 * DAY);
    clock.advance(9 * DAY);
    expect(await consume(moved)).toMatchObject({ allowed: true, resetMs: 23 * DAY });
  });

  it('follows a billing period whose end moves, and keeps what was spent', async () => {
    const { consume, peek, clock } = await start();
    const startedAt = clock();
    const lasting = (days: number) => {
      const period = { start: new Date(startedAt), end: new Date(startedAt + days * DAY) };
      return { name: 'trial', key, max: 1, period };
    };
    await consume(lasting(7));
    expect((await peek(lasting(14))).retryAfterMs).toBe(14 * DAY);
    expect((await consume(lasting(14))).retryAfterMs).toBe(14 * DAY);
    clock.advance(8 * DAY);
    expect((await consume(lasting(10))).retryAfterMs).toBe(2 * DAY);
    clock.advance(2 * DAY);
    expect((await consume(lasting(10))).allowed).toBe(true);
  });

  it.each(RATES)(
    'neither waits for nor forgets an hour that the clock repeats: %s',
    async (algorithm) => {
      const { consume, burst, clock } = await start();
      const limit = limitOf(algorithm, { max: 3 });
      const locking = { ...limit, name: 'locking', block: '5m' };
      for (let call = 0; call < 3; call++) {
        clock.advance(10);
        expect(await burst(1, [limit, locking])).toBe(1);
      }
      const before = [await consume(limit), await consume(locking)];
      clock.advance(-HOUR);
      const after = [await consume(limit), await consume(locking)];
      expect(after.map(({ reason }) => reason)).toEqual(['limit', 'blocked']);
      expect(after.map((each) => each.retryAfterMs)).toEqual(
        before.map((each) => each.retryAfterMs),
      );
      clock.advance(60_000);
      expect([await burst(4, limit), await burst(1, locking)]).toEqual([3, 0]);
      clock.advance(4 * 60_000);
      expect(await burst(1, locking)).toBe(1);
    },
  );

  it('keeps a running slot, and frees it at its end, when the clock steps back', async () => {
    const { consume, burst, clock } = await start();
    const limit = limitOf('concurrency', { max: 1 });
    const running = await consume(limit);
    clock.advance(-HOUR);
    expect(await burst(1, limit)).toBe(0);
    clock.advance(20_000);
    expect(await burst(1, limit)).toBe(0);
    await running.settle();
    expect(await burst(2, limit)).toBe(1);
  });

  it('still ends a day at midnight after the clock has stepped back', async () => {
    const { consume, clock } = await start();
    const limits = [
      limitOf('fixed-window', { max: 1, window: '1d' }),
      { name: 'quota', key, max: 1, period: 'day' },
    ];
    clock.advance(12 * HOUR);
    await consume(limits);
    clock.advance(-HOUR);
    for (const limit of limits) expect((await consume(limit)).retryAfterMs).toBe(13 * HOUR);
  });

  it('admits a refused key at once when its max rises', async () => {
    const { burst } = await start();
    for (const algorithm of ALGORITHMS) {
      expect(await burst(3, limitOf(algorithm, { max: 2 }))).toBe(2);
      expect(await burst(9, limitOf(algorithm, { max: 5 }))).toBe(3);
    }
  });
}

/** What only a real server can show. */
export function behavesAsRedis(redis: ReturnType<typeof useRedis>, options: () => object) {
  async function start(more = {}) {
    const prefix = randomUUID();
    const keys = (): Promise<string[]> => redis.admin.keys(`${prefix}:*{${key}}*`);
    return { prefix, keys, ...(await startStrict({ prefix, ...options(), ...more })) };
  }

  it("goes by the server's clock, not by an instance's that is 61 s ahead", async () => {
    const { burst, prefix } = await start();
    const limits = RATES.map((algorithm) => limitOf(algorithm, { max: 5 }));
    // A fixed window must not end during the test.
    limits[2].window = '36500d';
    limits[1] = { ...limits[1], max: 1, burst: 5 };
    for (const limit of limits) expect(await burst(5, limit)).toBe(5);
    shiftProcessClock(61_000);
    const ahead = await startStrict({ prefix, ...options() });
    for (const limit of limits) expect(await ahead.burst(5, limit)).toBe(0);
    const { retryAfterMs } = await ahead.consume(limits[2]);
    expect(Math.abs(36_500 * DAY - retryAfterMs - realNow())).toBeLessThan(30_000);
  });

  it("frees nobody else's slot when a call ends after its lease", async () => {
    const [stalledClock, clock] = [fakeClock(), fakeClock()];
    const stalled = await start({ clock: stalledClock });
    const { burst } = await start({ clock, prefix: stalled.prefix });
    const limit = limitOf('concurrency', { max: 2 });
    const late = await stalled.consume(limit);
    clock.advance(14_999);
    expect(await burst(2, limit)).toBe(1);
    clock.advance(1);
    expect(await burst(2, limit)).toBe(1);
    stalledClock.advance(15_000);
    await late.settle();
    expect(await burst(1, limit)).toBe(0);
  });

  it("renews a lease although the instance's clock was set back", async () => {
    const { consume, keys } = await start();
    await consume(limitOf('concurrency', { max: 1 }));
    const [stored] = await keys();
    const leasedAt = async () => -(await redis.admin.zrange(stored, 0, 0, 'WITHSCORES'))[1];
    const first = await leasedAt();
    await sleep(5);
    shiftProcessClock(-3_600_000);
    await consume(limitOf('concurrency', { max: 1 }));
    expect(await leasedAt()).toBeGreaterThan(first);
  });

  it('leaves a key that is not a counter alone, and answers the rest of its batch', async () => {
    const { consume, limiter, keys } = await start();
    for (const algorithm of RATES) {
      const bad = limitOf(algorithm, { max: 5, window: '36500d' });
      const good = { ...bad, key: 'bob' };
      await consume(bad);
      const stored = (await keys()).find((each) => each.includes(algorithm));
      await redis.admin.multi().del(stored).lpush(stored, 'foreign').exec();
      const mixed = [[bad], [bad, good], [good, bad], [good, bad, good]];
      const [decisions, last] = await Promise.all([
        Promise.all(mixed.map((limits) => limiter.consume(limits))),
        consume(good),
      ]);
      expect(decisions.map(({ degraded }) => degraded)).toEqual([true, true, true, true]);
      expect(last.remaining).toBe(4);
      expect(await redis.admin.lpop(stored)).toBe('foreign');
    }
  });

  it('writes nothing for a refused call', async () => {
    const clock = fakeClock();
    const { burst, keys } = await start({ clock });
    const limit = { name: 'calls', key, max: 3, window: '1m' };
    for (let i = 0; i < 3; i++, clock.advance(1000)) await burst(1, limit);
    const [stored] = await keys();
    const before = await redis.admin.zrangeBuffer(stored, 0, -1);
    for (let i = 0; i < 20; i++, clock.advance(1000)) expect(await burst(5, limit)).toBe(0);
    expect(before).toHaveLength(3);
    expect(await redis.admin.zrangeBuffer(stored, 0, -1)).toEqual(before);
  });

  it('keeps every counter for as long as it matters, and little longer', async () => {
    const { consume, limiter, keys } = await start();
    const lives = async () => Promise.all((await keys()).map((each) => redis.admin.pttl(each)));
    const limits = ALGORITHMS.map((algorithm) => limitOf(algorithm, { max: 1 }));
    await consume(limits);
    expect(await lives()).toHaveLength(4);
    for (const life of await lives()) expect(life > 0 && life <= 75_000).toBe(true);
    for (const limit of limits) await limiter.block(limit, '1h');
    for (const life of await lives()) expect(life > 3_570_000 && life <= 3_615_000).toBe(true);
  });

  it('leaves no key behind once its window has passed', async () => {
    const { consume, keys } = await start();
    const limits = RATES.map((algorithm) => limitOf(algorithm, { max: 1, window: '50ms' }));
    expect((await consume(limits)).allowed).toBe(true);
    await until(async () => (await keys()).length === 0);
  });

  it.each([
    ['1,000 an hour', { max: 1000, window: '1h' }, 3600],
    ['attempts that overlap', { max: 1000, window: '1h', count: 'failures', block: '1h' }, 3600],
    ['ten million a day', { max: 10_000_000, window: '1d', cost: 7500 }, 86_400],
  ])('keeps a full window of %s in a compact set', async (_, numbers, pauseMs) => {
    const clock = fakeClock();
    const { consume, keys } = await start({ clock });
    for (let hit = 0; hit < 1000; hit++, clock.advance(pauseMs)) {
      expect((await consume({ name: 'calls', key, ...numbers })).allowed).toBe(true);
    }
    const [stored] = await keys();
    expect(await redis.admin.zcard(stored)).toBeLessThanOrEqual(128);
    expect(await redis.admin.object('ENCODING', stored)).toMatch(/^(listpack|ziplist)$/);
    const bytes = await redis.admin.memory('USAGE', stored, 'SAMPLES', 0);
    expect(bytes).toBeLessThanOrEqual(numbers.max === 1000 ? 6000 : 11_000);
  });

  it.each([-400 * DAY, 3 * DAY])(
    "counts in the period of the server's clock when the instance's is off by %d ms",
    async (offMs) => {
      shiftProcessClock(offMs);
      const { consume, keys } = await start();
      // The boundary is half a day away, so it cannot pass during the test.
      const endsAt = realNow() + DAY / 2;
      const quota = { name: 'quota', key, max: 1, period: 'day', anchor: new Date(endsAt) };
      const other = { name: 'calls', key: 'bob', max: 5, window: '1m' };
      const decisions = await Promise.all([other, quota, other, quota].map(consume));
      expect(decisions.map(({ allowed }) => allowed)).toEqual([true, true, true, false]);
      expect(decisions[2].remaining).toBe(3);
      expect(Math.abs(realNow() + decisions[3].retryAfterMs - endsAt)).toBeLessThan(10_000);
      const [stored] = await keys();
      // It outlives its period by half of the longest day.
      const expiresAt = realNow() + (await redis.admin.pttl(stored));
      expect(Math.abs(expiresAt - endsAt - 13 * 3_600_000)).toBeLessThan(10_000);
    },
  );
}
