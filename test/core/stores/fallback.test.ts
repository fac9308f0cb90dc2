import { randomUUID } from 'node:crypto';
import { fakeClock, startContext } from '../../support/apps.js';
import { describeWithRedis, until, useRedis } from '../../support/redis.js';
import { passed, times } from './support.js';

const ALGORITHMS = ['sliding-window', 'token-bucket', 'fixed-window'];
const login: any = {
  name: 'login',
  key: 'ann',
  max: 5,
  window: '15m',
  count: 'failures',
  block: '1h',
};

describeWithRedis('an outage', () => {
  const redis = useRedis();
  const setMemory = (bytes: number) => redis.admin.config('SET', 'maxmemory', bytes);
  /** In a stall the first question still runs, late. A full Redis turns it down. */
  const FAULTS: [string, () => unknown, () => unknown][] = [
    ['a stall', () => redis.server.freeze(), () => redis.server.thaw()],
    ['a full Redis', () => setMemory(1), () => setMemory(0)],
  ];

  describe.each(FAULTS)('by %s', (_, cause, end) => {
    afterEach(async () => void (await end()));

    async function start(more = {}) {
      const clock = fakeClock();
      const events: any[] = [];
      const options = { redis: redis.url, prefix: randomUUID(), clock, timeout: '300ms', ...more };
      const { app, limiter } = await startContext({
        ...options,
        onEvent: (event) => events.push(event),
      });
      const { limiter: other } = await startContext({ ...options, timeout: '20s' });
      async function recover() {
        await end();
        await until(
          () =>
            events.at(-1) && events.findLast(({ type }) => /^store/.test(type)).type === 'store-up',
        );
        await limiter.flush();
      }
      async function admitted(count: number, limit: any) {
        const decisions = [];
        while (decisions.length < count) decisions.push(await limiter.consume(limit));
        return passed(decisions);
      }
      return { app, limiter, other, clock, events, recover, admitted };
    }

    describe.each(ALGORITHMS)('under %s', (algorithm) => {
      const limit: any = { name: 'tokens', key: 'acme', algorithm, max: 10_000, window: '1d' };

      it('starts from the count that it last saw', async () => {
        const { admitted } = await start();
        expect(await admitted(12, { ...limit, cost: 950 })).toBe(10);
        await cause();
        expect(await admitted(6, { ...limit, cost: 100 })).toBe(5);
        expect(await admitted(10, { ...limit, cost: 950 })).toBe(0);
      });

      it('takes a refund off the count that it started from, unless a reset came between', async () => {
        const { limiter, admitted } = await start();
        const consume = (cost: number) => limiter.consume({ ...limit, cost });
        const voided = await consume(1000);
        await limiter.reset(limit);
        const [small, large] = [await consume(3000), await consume(6000)];
        await cause();
        await Promise.all([voided.refund(), small.settle(1000)]);
        expect(await admitted(9, { ...limit, cost: 1000 })).toBe(3);
        await large.refund();
        expect(await admitted(9, { ...limit, cost: 1000 })).toBe(6);
      });

      it('tells Redis what it admitted, once, however often Redis fails', async () => {
        const { admitted, recover, other } = await start();
        await admitted(1, { ...limit, cost: 6000 });
        for (const used of [6030, 6060]) {
          await cause();
          expect(await admitted(30, limit)).toBe(30);
          await recover();
          expect((await other.peek(limit)).used).toBe(used);
        }
      });

      it('applies the end of each call, before and after Redis is back', async () => {
        const { limiter, recover, other } = await start();
        const consume = () => limiter.consume({ ...limit, cost: 1000 });
        const before = await consume();
        await cause();
        const timedOut = await times(4, consume);
        const local = await times(4, consume);
        const endTwo = ([a, b]) => Promise.all([a.refund(), b.settle(70)]);
        await Promise.all([before.settle(5), endTwo(timedOut as any), endTwo(local as any)]);
        await recover();
        expect((await other.peek(limit)).used).toBe(5 + 2 * 70 + 4000);
        await Promise.all([timedOut, local].map((each) => endTwo(each.slice(2) as any)));
        expect((await other.peek(limit)).used).toBe(5 + 4 * 70);
      });
    });

    it('locks nobody out for five correct logins', async () => {
      const { limiter, recover, other } = await start();
      await cause();
      await times(5, async () => (await limiter.consume(login)).refund());
      await recover();
      expect(await other.peek(login)).toMatchObject({ allowed: true, remaining: 5 });
    });

    it.each([
      ['refund', 4, undefined],
      ['settle', 5, 'blocked'],
    ] as const)('blocks only by the %s of a login that began before', async (end, used, reason) => {
      const { limiter, recover, other } = await start();
      for (let i = 0; i < 4; i++) await (await limiter.consume(login)).settle();
      const running = await limiter.consume(login);
      await cause();
      const early = await limiter.consume(login);
      expect([early.allowed, early.reason === 'blocked']).toEqual([false, false]);
      await running[end]();
      const next = await limiter.consume(login);
      expect(next.reason).toBe(reason);
      await next.refund();
      await recover();
      expect(await other.peek(login)).toMatchObject({ used, reason });
    });

    it('starts from a count that another instance has kept up', async () => {
      const { limiter, other, clock, admitted } = await start();
      const limit = { name: 'api', key: 'ann', max: 10, window: '1m' };
      await admitted(10, limit);
      clock.advance(60_000);
      await times(10, () => other.consume(limit));
      expect(await limiter.consume(limit)).toMatchObject({ allowed: false, degraded: false });
      clock.advance(1000);
      await cause();
      expect(await admitted(10, limit)).toBe(0);
    });

    it.each(['flush', 'close'])('loses nothing to a %s just after its end', async (verb) => {
      const { app, limiter, other, admitted } = await start();
      const limit: any = { name: 'quota', key: 'acme', max: 100, period: 'month' };
      await cause();
      await admitted(30, limit);
      await end();
      await (verb === 'flush' ? limiter.flush() : app.close());
      expect((await other.peek(limit)).used).toBe(30);
    });

    it('counts a failed login towards the block', async () => {
      const { limiter, recover } = await start();
      await cause();
      await (await limiter.consume(login)).settle();
      await recover();
      await times(4, async () => (await limiter.consume(login)).settle());
      expect(await limiter.consume(login)).toMatchObject({ reason: 'blocked', degraded: false });
    });

    it('tells Redis of a block that began meanwhile', async () => {
      const { limiter, recover, other, clock } = await start();
      await cause();
      for (let i = 0; i < 6; i++) await (await limiter.consume(login)).settle();
      clock.advance(60_000);
      await recover();
      expect(await other.peek(login)).toMatchObject({
        reason: 'blocked',
        retryAfterMs: 3_540_000,
        used: 5,
      });
    });

    it('owes nothing for what has left the window, and dates the rest', async () => {
      const { admitted, recover, other, clock } = await start();
      const limit = { name: 'api', key: 'ann', max: 10, window: '1m' };
      await cause();
      await admitted(10, limit);
      clock.advance(60_000);
      await admitted(3, limit);
      clock.advance(20_000);
      await recover();
      expect(await other.peek(limit)).toMatchObject({ used: 3, resetMs: 40_000 });
    });

    it.each([
      ['allow', 7],
      ['deny', 0],
    ])('leaves Redis with what %s admitted', async (whenRedisFails, used) => {
      const { admitted, recover, other } = await start({ whenRedisFails });
      const limit = { name: 'api', key: 'ann', max: 5, window: '1m' };
      await cause();
      expect(await admitted(7, limit)).toBe(used);
      await recover();
      expect((await other.peek(limit)).used).toBe(used);
    });

    it('frees the slots that ended meanwhile', async () => {
      const { limiter, recover, other } = await start();
      const limit = { name: 'exports', key: 'acme', algorithm: 'concurrency', max: 2 } as const;
      const before = await limiter.consume(limit);
      await cause();
      await (await limiter.consume(limit)).settle();
      await before.settle();
      await recover();
      expect((await other.peek(limit)).remaining).toBe(2);
    });

    it('keeps a block that another instance made by hand', async () => {
      const { limiter, other } = await start();
      const limit = { name: 'api', key: 'ann', max: 5, window: '1m' };
      await other.block(limit, '1h');
      // The override follows the block, so seeing it shows that the block has arrived.
      await other.override({ name: 'api', key: 'bob' }, { max: 9 });
      await until(async () => (await limiter.peek({ ...limit, key: 'bob' })).max === 9);
      await cause();
      await limiter.consume({ ...limit, key: 'bob' });
      expect(await limiter.consume(limit)).toMatchObject({ reason: 'blocked', degraded: true });
    });

    it('records a charge, and reports its threshold when Redis has it', async () => {
      const { limiter, recover, other, events } = await start();
      const limit: any = { name: 'quota', key: 'acme', max: 100, period: 'month', notifyAt: [0.8] };
      await cause();
      await limiter.charge(limit, 30);
      await limiter.charge(limit, 90);
      await recover();
      expect((await other.peek(limit)).used).toBe(120);
      await until(() => events.some(({ type }) => type === 'threshold'));
      expect(events.filter(({ type }) => type === 'threshold')).toHaveLength(1);
    });
  });
});
