import * as fc from 'fast-check';
import { describeWithRedis, useRedis } from '../support/redis.js';
import { onEveryStore } from '../support/stores.js';
import { seeded, startLimiter } from './scenario.js';

const [HOUR, DAY] = [3_600_000, 86_400_000];
/** The time at which the test's clock starts. */
const START = Date.UTC(2030, 0, 1);
const quota = { name: 'quota', key: 'acme', max: 10 };
const monthIn = (timeZone: string) => ({ ...quota, period: 'month', timeZone });
const [BERLIN, LOS_ANGELES] = [monthIn('Europe/Berlin'), monthIn('America/Los_Angeles')];
/** The billing period between two days of the test. */
const billed = (from: number, to: number, ms = 0) => ({
  ...quota,
  period: { start: new Date(START + from * DAY + ms), end: new Date(START + to * DAY + ms) },
});

onEveryStore((store) => {
  async function start() {
    const sent: any[] = [];
    const onEvent = (event: any) => event.type === 'threshold' && sent.push(event);
    const { limiter, clock }: any = await startLimiter({ ...store(), onEvent });
    const moveTo = (time: number | string) =>
      clock.advance((typeof time === 'string' ? Date.parse(time) : START + time * DAY) - clock());
    /** How many of `calls` pass. */
    async function spend(limit: object, calls = 12) {
      const decisions = await Promise.all(
        Array.from({ length: calls }, () => limiter.consume(limit)),
      );
      return decisions.filter(({ allowed }) => allowed).length;
    }
    return { limiter, clock, moveTo, spend, sent };
  }

  describe('a calendar that changes', () => {
    it('gives an org in two time zones one quota a month, and one event', async () => {
      const { moveTo, spend, sent } = await start();
      const spendIn = (zone: object) => spend({ ...zone, notifyAt: 1 });
      moveTo('2030-01-20T00:00Z');
      expect(await spendIn(BERLIN)).toBe(10);
      moveTo('2030-02-01T00:00Z');
      expect(await spendIn(LOS_ANGELES)).toBe(10);
      for (const time of ['02-01T09', '02-15T00', '02-28T22', '03-01T07']) {
        moveTo(`2030-${time}:00Z`);
        expect([await spendIn(BERLIN), await spendIn(LOS_ANGELES)]).toEqual([0, 0]);
      }
      expect(sent).toHaveLength(2);
      moveTo('2030-03-01T08:00Z');
      expect([await spendIn(BERLIN), await spendIn(LOS_ANGELES)]).toEqual([10, 0]);
    });

    it('remembers its period when all of it is refunded', async () => {
      const { limiter, moveTo, spend } = await start();
      moveTo('2030-01-20T00:00Z');
      await (await limiter.consume(BERLIN)).refund();
      moveTo('2030-02-01T00:00Z');
      await (await limiter.consume(LOS_ANGELES)).refund();
      expect(await spend(LOS_ANGELES)).toBe(10);
      moveTo('2030-02-01T09:00Z');
      expect(await spend(LOS_ANGELES)).toBe(0);
    });

    it.each([
      ['joins a leftover of under half a period to the next', '2029-01-15', 42],
      ['makes a period of a longer leftover', '2029-01-20', 19],
    ])('%s', async (_, anchor, days) => {
      const { limiter, moveTo, spend } = await start();
      await spend({ ...quota, period: 'month' });
      moveTo('2030-02-01T00:00Z');
      const moved = { ...quota, period: 'month', anchor };
      expect(await limiter.consume(moved)).toMatchObject({ used: 1, resetMs: days * DAY });
    });
  });

  describe('a billing period', () => {
    it.each([
      ['a month', 30, 31, 37],
      ['a day', 1, 5, 8],
    ])('of %s stays spent when it is extended after its end', async (_, end, day, newEnd) => {
      const { limiter, moveTo, spend } = await start();
      await spend(billed(0, end));
      moveTo(day);
      expect(await limiter.consume(billed(0, newEnd))).toMatchObject({
        allowed: false,
        retryAfterMs: (newEnd - day) * DAY,
      });
    });

    it('adds the calls after its end to an extension that comes late', async () => {
      const { moveTo, spend } = await start();
      await spend(billed(0, 7), 4);
      moveTo(8);
      await spend(billed(0, 7), 2);
      moveTo(15);
      await spend(billed(0, 7), 1);
      expect(await spend(billed(0, 21))).toBe(3);
    });

    it.each([
      ['at the old end', billed(30, 58), 4],
      ['a few seconds after the old end', billed(30, 58, 5000), 4],
      ['after the last call', billed(31.5, 60), 10],
    ])('counts the calls inside a late renewal that starts %s', async (_, renewal, left) => {
      const { moveTo, spend } = await start();
      await spend(billed(0, 30));
      moveTo(30);
      await spend(billed(0, 30), 1);
      moveTo(31);
      await spend(billed(0, 30), 5);
      moveTo(32);
      expect(await spend(renewal)).toBe(left);
    });

    it('counts several repeats inside a late renewal, but not the period before it', async () => {
      const { moveTo, spend } = await start();
      for (const day of [1, 8, 15]) {
        moveTo(day);
        await spend(billed(0, 7), 3);
      }
      expect(await spend(billed(7, 37))).toBe(4);
    });

    it.each([-999, 1, 999])('is the same when its bounds are %d ms off', async (ms) => {
      const { clock, moveTo, spend } = await start();
      await spend(billed(0, 30));
      expect(await spend(billed(0, 30, ms))).toBe(0);
      clock.advance(HOUR);
      expect([await spend(billed(0, 30, ms)), await spend(billed(0, 30))]).toEqual([0, 0]);
      moveTo(31);
      expect(await spend(billed(30, 60, ms))).toBe(10);
    });

    it('begins afresh at a new start, once, though a stale plan alternates with it', async () => {
      const { moveTo, spend } = await start();
      moveTo(10);
      await spend(billed(0, 30));
      let admitted = 0;
      for (let i = 0; i < 8; i++) {
        admitted += (await spend(billed(9, 39), 1)) + (await spend(billed(0, 30), 1));
      }
      expect(admitted).toBe(10);
    });

    it('gives nothing to a stale plan after an extension, or to an early renewal', async () => {
      const { moveTo, spend } = await start();
      await spend(billed(0, 30));
      moveTo(29);
      expect(await spend(billed(0, 37))).toBe(0);
      moveTo(31);
      expect([await spend(billed(0, 30)), await spend(billed(37, 67))]).toEqual([0, 0]);
      moveTo(37);
      expect(await spend(billed(37, 67))).toBe(10);
    });

    it('is not moved by a peek', async () => {
      const { limiter, moveTo, spend } = await start();
      await spend(billed(0, 30));
      moveTo(10);
      expect((await limiter.peek(billed(10, 40))).used).toBe(0);
      expect((await limiter.peek(billed(0, 30))).used).toBe(10);
    });
  });
});

describeWithRedis('memory and Redis', () => {
  const redis = useRedis();
  const days = fc.integer({ min: -2, max: 12 });
  const periods = fc.oneof(
    fc
      .tuple(days, fc.integer({ min: 1, max: 9 }), fc.constantFrom(0, 0, 400, -700))
      .map(([from, length, ms]) => ({ ...billed(from, from + length, ms), name: 'billed' })),
    fc.record({
      name: fc.constant('calendar'),
      period: fc.constant('day'),
      timeZone: fc.constantFrom('UTC', 'Asia/Tokyo', 'America/Los_Angeles'),
    }),
  );
  const step = fc.record({
    pause: fc.constantFrom(0, 0, 500, 5 * HOUR, DAY),
    verb: fc.constantFrom('consume', 'consume', 'consume', 'peek', 'charge', 'refund', 'block'),
    period: fc.nat(3),
    cost: fc.nat(4),
  });

  it('agree while periods move', async () => {
    let [now, runs] = [START, 0];
    const clock: any = () => now;
    const limiters: any[] = [
      (await startLimiter({}, clock)).limiter,
      (await startLimiter({ redis: redis.url }, clock)).limiter,
    ];
    const history = fc.array(step, { minLength: 30, maxLength: 60 });
    const plans = fc.array(periods, { minLength: 4, maxLength: 4 });
    const property = fc.asyncProperty(plans, history, async (plan, steps) => {
      // Each run has days of its own, since the clock must not go back.
      const shift = (date: Date) => new Date(date.getTime() + runs * 100 * DAY);
      now = START + ++runs * 100 * DAY;
      let last: any[] = [];
      for (const { pause, verb, period, cost } of steps) {
        now += pause;
        const limit: any = { ...quota, ...plan[period], key: `run${runs}`, cost };
        const { start, end } = limit.period;
        if (start) limit.period = { start: shift(start), end: shift(end) };
        const calls = limiters.map((limiter, i) => {
          if (verb === 'refund') return last[i]?.refund();
          return limiter[verb](limit, { charge: cost, block: '1s' }[verb]);
        });
        const answers = await Promise.all(calls);
        if (verb === 'consume') last = answers;
        expect(answers[1]?.limits).toEqual(answers[0]?.limits);
      }
    });
    await fc.assert(property, seeded(60));
  });
});
