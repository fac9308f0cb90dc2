// The promises, checked on the answers alone. That both stores agree is in model.test.ts.
import * as fc from 'fast-check';
import { describeWithRedis, useRedis } from '../support/redis.js';
import { ALGORITHMS, Player, RATES, scenarios, seeded, startLimiter } from './scenario.js';

const RUNS = 60;
const calls = fc.array(
  fc.record({
    pause: fc.oneof(fc.constantFrom(0, 1, 999, 1000, 2999, 3000), fc.nat(600)),
    cost: fc.integer({ min: 1, max: 3 }),
    times: fc.integer({ min: 1, max: 4 }),
  }),
  { minLength: 1, maxLength: 20 },
);
let keys = 0;

function keepsItsPromises(options: () => object, instances: number) {
  /** Runs `check` after a random history, with the limits of its last call. */
  async function afterAnyHistory(
    algorithms: readonly any[],
    check: (context: any) => Promise<void>,
  ) {
    const { limiter, clock } = await startLimiter(options());
    const property = fc.asyncProperty(scenarios({ algorithms }), async ({ rules, turns }) => {
      const player = new Player({ rules, turns: turns.slice(0, 8) }, clock, [limiter]);
      try {
        await player.play();
        fc.pre(player.last !== undefined);
        await check({ limiter, clock, limits: player.last });
      } finally {
        await player.finish();
        player.discardIfStalled();
      }
    });
    await fc.assert(property, seeded(RUNS));
  }

  it('never admits more than max in any span of a sliding window', async () => {
    const prefix = 'span';
    const { limiter, clock } = await startLimiter({ ...options(), prefix });
    const limiters = [limiter];
    while (limiters.length < instances) {
      limiters.push((await startLimiter({ ...options(), prefix }, clock)).limiter);
    }
    const property = fc.asyncProperty(calls, fc.constantFrom(1, 500), async (history, scale) => {
      const limit = { name: 'span', key: keys++, max: 7 * scale, window: 3000 };
      const admitted: { at: number; cost: number }[] = [];
      for (const { pause, cost, times } of history) {
        clock.advance(pause);
        const asked = Array.from({ length: times }, (_, i) =>
          limiters[i % instances].consume({ ...limit, cost: cost * scale }),
        );
        for (const { allowed } of await Promise.all(asked)) {
          if (allowed) admitted.push({ at: clock(), cost: cost * scale });
        }
        const inSpan = admitted.filter(({ at }) => at > clock() - limit.window);
        expect(inSpan.reduce((sum, { cost }) => sum + cost, 0)).toBeLessThanOrEqual(limit.max);
      }
      expect(admitted).not.toEqual([]);
    });
    await fc.assert(property, seeded(RUNS));
  });

  it('spends nothing for a refused call', () =>
    afterAnyHistory(ALGORITHMS, async ({ limiter, limits }) => {
      const left = () =>
        Promise.all(limits.map(async (each) => (await limiter.peek(each)).remaining));
      const plain = limits.map((limit) => ({ ...limit, block: undefined }));
      const before = await left();
      const refusing = { name: 'shut', key: 'shut', max: 0, window: '1s' };
      for (const all of [
        [...plain, refusing],
        [refusing, ...plain],
      ]) {
        expect((await limiter.consume(all)).allowed).toBe(false);
        expect(await left()).toEqual(before);
      }
    }));

  it('admits a retry at retryAfterMs, and not a millisecond sooner', () =>
    afterAnyHistory(RATES, async ({ limiter, clock, limits }) => {
      let decision = await limiter.consume(limits);
      for (let i = 0; i < 10 && decision.allowed; i++) decision = await limiter.consume(limits);
      // A charge that may still be given back makes the time to retry an estimate.
      fc.pre(!decision.allowed && limits.every(({ count }) => count === undefined));
      const never = decision.retryAfterMs === Infinity;
      expect(decision.reason === 'never-fits').toBe(never);
      clock.advance(never ? 86_400_000 : decision.retryAfterMs - 1);
      expect((await limiter.consume(limits)).retryAfterMs).toBe(never ? Infinity : 1);
      clock.advance(1);
      expect((await limiter.consume(limits)).allowed).toBe(!never);
    }));

  it.each(RATES)(
    'never leaves more after refunds than if those calls had not been: %s',
    async (algorithm) => {
      const { limiter, clock } = await startLimiter(options());
      const delays = fc.array(fc.option(fc.nat(4)), { minLength: 20, maxLength: 20 });
      const property = fc.asyncProperty(calls, delays, async (history, refundAfter) => {
        const limit = { name: algorithm, algorithm, max: 8, window: 3000 };
        const [real, without] = [keys++, keys++].map((key) => ({ ...limit, key }));
        const open = new Map<number, any>();
        for (const [i, { pause, cost }] of history.entries()) {
          clock.advance(pause);
          const decision = await limiter.consume({ ...real, cost });
          if (refundAfter[i] !== null) open.set(i, decision);
          else if (decision.allowed) {
            expect((await limiter.consume({ ...without, cost })).allowed).toBe(true);
          }
          for (const [j, each] of open) {
            if (i < j + refundAfter[j]) continue;
            await Promise.all([each.refund(), each.refund()]);
            open.delete(j);
          }
          const [left, most] = await Promise.all([limiter.peek(real), limiter.peek(without)]);
          expect(left.remaining).toBeLessThanOrEqual(most.remaining);
          if (open.size === 0 && algorithm !== 'token-bucket') {
            expect(left.remaining).toBe(most.remaining);
          }
        }
      });
      await fc.assert(property, seeded(RUNS));
    },
  );
}

describe('in memory', () => keepsItsPromises(() => ({}), 1));

describeWithRedis('on Redis', () => {
  const redis = useRedis();
  keepsItsPromises(() => ({ redis: redis.url }), 2);
});
