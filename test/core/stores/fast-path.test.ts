import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterTest, fakeClock } from '../../support/apps.js';
import { describeWithRedis, useRedis } from '../../support/redis.js';
import { RATES, startLimiter } from '../../stores/scenario.js';

import { passed, times } from './support.js';

const limit = { name: 'api', key: 'alice', max: 2, window: '1m' };

describeWithRedis('the fast path', () => {
  const redis = useRedis();
  const start = (more = {}, clock = fakeClock()) =>
    startLimiter({ redis: redis.url, ...more }, clock);

  /** The number of keys in each script call that decided something while `work` ran. */
  async function scriptCalls(work: () => Promise<unknown>) {
    const monitor = await redis.admin.monitor();
    afterTest(() => monitor.disconnect());
    const keyCounts: number[] = [];
    const ended = new Promise<void>((resolve) =>
      monitor.on('monitor', (_, [command, ...args]: string[]) => {
        if (command === 'echo') resolve();
        if (/^eval/.test(command) && /:([stf]\d+|c)$/.test(args[2]))
          keyCounts.push(Number(args[1]));
      }),
    );
    await work();
    await redis.admin.echo('end');
    await ended;
    monitor.disconnect();
    return keyCounts;
  }

  it('sends the decisions of one turn in shared script calls', async () => {
    const { limiter } = await start();
    const calls = await scriptCalls(async () => {
      expect(passed(await times(100, (key) => limiter.consume({ ...limit, key })))).toBe(100);
    });
    expect(calls).toEqual([32, 32, 32, 4]);
  });

  it.each(RATES)(
    'merges the calls for one key, and answers each as if alone: %s',
    async (algorithm) => {
      const { limiter } = await start();
      const calls = await scriptCalls(async () => {
        const decisions = await times(1000, () => limiter.consume({ ...limit, algorithm, max: 3 }));
        expect(passed(decisions)).toBe(3);
        expect(decisions.slice(0, 4).map(({ remaining }) => remaining)).toEqual([2, 1, 0, 0]);
      });
      expect(calls).toEqual([1]);
    },
  );

  it('merges like calls that have several rules', async () => {
    const { limiter } = await start();
    const limits = [{ name: 'hourly', key: 'all', max: 10, window: '1h', cost: 3 }, limit];
    const calls = await scriptCalls(async () => {
      const decisions = await times(100, () => limiter.consume(limits));
      expect(passed(decisions)).toBe(2);
      expect(decisions.slice(0, 3).map((d) => d.limits[0].remaining)).toEqual([7, 4, 4]);
    });
    expect(calls).toEqual([2]);
  });

  it('answers a refused key locally, with a retry time that counts down', async () => {
    const { limiter, clock } = await start();
    await times(3, () => limiter.consume(limit));
    const startedAt = performance.now();
    const calls = await scriptCalls(async () => {
      for (let ms = 1; ms <= 500; ms++) {
        clock.advance(1);
        const { retryAfterMs, degraded } = await limiter.consume(limit);
        expect([retryAfterMs, degraded]).toEqual([60_000 - ms, false]);
      }
    });
    // None, unless the machine is so slow that the refusal grows old.
    expect(calls.length).toBeLessThanOrEqual(Math.floor((performance.now() - startedAt) / 450));
  });

  it('repeats a refusal for a rule whose options are written anew in each call', async () => {
    const { limiter } = await start();
    const consume = () => limiter.consume({ ...limit, message: { error: 'Slow down.' } });
    await times(3, consume);
    const calls = await scriptCalls(async () => {
      for (let i = 0; i < 100; i++) expect((await consume()).allowed).toBe(false);
    });
    expect(calls.length).toBeLessThanOrEqual(1);
  });

  it('asks Redis again for a smaller cost, a higher max or a slot', async () => {
    const { limiter } = await start();
    const slots = { name: 'slots', key: 'alice', algorithm: 'concurrency', max: 1 } as const;
    await limiter.consume(limit);
    const calls = await scriptCalls(async () => {
      const answers = [];
      for (const each of [
        { ...limit, cost: 2 },
        limit,
        limit,
        { ...limit, max: 3 },
        slots,
        slots,
        slots,
      ]) {
        answers.push((await limiter.consume(each)).allowed);
      }
      expect(answers).toEqual([false, true, false, true, true, false, false]);
    });
    expect(calls).toHaveLength(7);
  });

  describe.each([
    ['reset', (limiter) => limiter.reset(limit), undefined],
    ['refund', (_, decision) => decision.refund(), undefined],
    ['block', (limiter) => limiter.block(limit, '1h'), 'blocked'],
  ])('a %s of a refused key', (_, change, reason) => {
    it('applies at once on its own instance', async () => {
      const { limiter } = await start();
      const [decision] = await times(3, () => limiter.consume(limit));
      await change(limiter, decision);
      expect((await limiter.consume(limit)).reason).toBe(reason);
    });

    it('applies on another instance within a second', async () => {
      const options = { prefix: randomUUID(), clock: undefined };
      const [{ limiter }, { limiter: other }] = [await start(options), await start(options)];
      const [decision] = await times(2, () => limiter.consume(limit));
      expect((await other.consume(limit)).reason).toBe('limit');
      await change(limiter, decision);
      await sleep(1000);
      expect((await other.consume(limit)).reason).toBe(reason);
    });
  });

  describe('a log with room', () => {
    const roomy = { ...limit, max: 100 };
    async function startLog() {
      const prefix = randomUUID();
      const { limiter, clock } = await start({ prefix });
      await limiter.consume(roomy);
      const [key] = await redis.admin.keys(`${prefix}:*{alice}*`);
      const after = (ms: number, more = {}) => {
        clock.advance(ms);
        return limiter.consume({ ...roomy, ...more });
      };
      return { after, key };
    }

    it('lets its oldest entry go at the end of the window', async () => {
      const { after } = await startLog();
      await after(59_999);
      expect(await after(1)).toMatchObject({ remaining: 98, resetMs: 59_999 });
    });

    it('renews its key before the newest entry could outlive it', async () => {
      const { after, key } = await startLog();
      await redis.admin.persist(key);
      await after(15_000);
      expect(await redis.admin.pttl(key)).toBe(-1);
      await after(1);
      expect(await redis.admin.pttl(key)).toBeGreaterThan(60_000);
    });

    it('keeps no entry for a call that cost nothing or was refunded', async () => {
      const { after, key } = await startLog();
      await after(1, { cost: 0 });
      expect(await redis.admin.zcard(key)).toBe(1);
      for (let i = 0; i < 5; i++) await (await after(1)).refund();
      await after(1);
      expect(await redis.admin.zcard(key)).toBe(2);
    });
  });
});
