// Holds the Lua and the memory store to each other on long logs, and both to the bound on lateness.
import * as fc from 'fast-check';
import { parseCalendar, RepeatedPeriod } from '../../../src/core/model/calendar.js';
import type { Claim } from '../../../src/core/model/claim.js';
import type { Change, CounterState } from '../../../src/core/model/store.js';
import { MemoryStore } from '../../../src/memory/memory-store.js';
import { seeded } from '../../stores/scenario.js';
import { afterTest, fakeClock } from '../../support/apps.js';
import { describeWithRedis, useRedis } from '../../support/redis.js';
import { claimOf, layout, run } from './fixture.js';

const WINDOW_MS = 10_000;
const CELL_MS = WINDOW_MS / 100;
const withoutGeneration = (states: readonly CounterState[]) =>
  JSON.stringify(states.map((state) => ({ ...state, generation: 0, waitMs: `${state.waitMs}` })));

describeWithRedis('the two stores', () => {
  const redis = useRedis();
  let keys = 0;

  /** Both stores on one clock. Every call checks that they answer alike. */
  function startTwins() {
    const clock = fakeClock();
    const memory = new MemoryStore(100, clock);
    afterTest(() => memory.close());
    function compare(inRedis: readonly CounterState[], inMemory: readonly CounterState[]) {
      expect(withoutGeneration(inRedis)).toBe(withoutGeneration(inMemory));
      return { inRedis: inRedis[0], inMemory: inMemory[0] };
    }
    async function decide(claims: Claim[], calls = 1) {
      const [answers] = await run(redis.admin, clock, [{ claims, calls }]);
      // The store need give `held` only with a refusal, which like calls get last.
      return answers.map((states) => {
        const expected = memory.decide(claims);
        const held = (i: number) => (expected[i].waitMs > 0 ? expected[i].held : states[i].held);
        return compare(
          states,
          expected.map((state, i) => ({ ...state, held: held(i) })),
        );
      });
    }
    async function apply(claim: Claim, change: Change, changeInMemory = change) {
      const [[states]] = await run(redis.admin, clock, [{ claims: [claim], change }]);
      return compare(states, [memory.apply(claim, changeInMemory)]);
    }
    const amend = (
      claim: Claim,
      { inRedis, inMemory }: ReturnType<typeof compare>,
      final: number,
    ) =>
      apply(
        claim,
        { verb: 'amend', receipt: inRedis, final },
        { verb: 'amend', receipt: inMemory, final },
      );
    return { clock, decide, apply, amend, key: `key${keys++}` };
  }

  const step = fc.record({
    verb: fc.constantFrom('decide', 'decide', 'decide', 'charge', 'charge', 'amend', 'pair'),
    pause: fc.constantFrom(0, 1, 3, 3, 17, 17, 40, 150),
    cost: fc.integer({ min: 1, max: 2 }),
    calls: fc.constantFrom(1, 1, 1, 3),
    onGrid: fc.nat(19).map((lot) => lot === 19),
    ageMs: fc.constantFrom(0, 0, 0, 0, 0, 0, 30, 4000, 11_000),
    back: fc.nat(200),
  });
  const phase = fc.record({
    max: fc.constantFrom(100, 100, 101, 300, 100_000),
    pause: fc.constantFrom(0, 0, 3000),
    steps: fc.array(step, { minLength: 150, maxLength: 300 }),
  });
  const histories = fc.noShrink(fc.array(phase, { minLength: 2, maxLength: 3 }));

  it.each([
    ['a sliding window', 's', WINDOW_MS, 12],
    ['a bucket', 't', WINDOW_MS, 2],
    ['a fixed window', 'f', WINDOW_MS, 2],
    [
      'a billing period',
      'p',
      parseCalendar({ start: new Date(0), end: new Date(7000) }, 'UTC', undefined),
      2,
    ],
    ['a calendar', 'f', new RepeatedPeriod({ start: 0, end: 7000 }), 2],
  ] as const)(
    'agree on every verb of %s',
    async (_, kind, window, runs) => {
      const property = fc.asyncProperty(histories, fc.boolean(), async (phases, holds) => {
        const { clock, decide, apply, amend, key } = startTwins();
        const open: [Claim, any][] = [];
        for (const { max, pause, steps } of phases) {
          clock.advance(pause);
          for (const { verb, pause, cost, calls, onGrid, ageMs, back } of steps) {
            clock.advance(pause);
            const numbers = { max, cost, held: holds ? cost : 0 };
            const claim = claimOf(key, kind, window, { ...numbers, onGrid });
            let answers = [];
            if (verb === 'decide') answers = await decide([claim], calls);
            else if (verb === 'charge') answers = [await apply(claim, { verb, ageMs })];
            else if (verb === 'pair') await decide([claimOf(key, kind, window, numbers), claim]);
            else if (open.length > 0)
              await amend(...open.splice(back % open.length, 1)[0], calls - 1);
            for (const answer of answers)
              if (answer.inRedis.chargeId >= 0) open.push([claim, answer]);
            if (kind !== 's') continue;
            expect(await redis.admin.zcard(layout.counter(claim))).toBeLessThanOrEqual(128);
          }
        }
      });
      await fc.assert(property, seeded(runs));
    },
    120_000,
  );

  it.each([100, 1000])('free a unit never early and at most a cell late at max %d', async (max) => {
    const { clock, apply, key } = startTwins();
    const claim = claimOf(key, 's', WINDOW_MS, { max });
    const times: number[] = [];
    const chargedWithin = (ms: number) => times.filter((time) => time > clock() - ms).length;
    for (let call = 0; call < 700; call++, clock.advance(1 + ((call * 37) % 61))) {
      times.push(clock());
      const used = max - (await apply(claim, { verb: 'charge', ageMs: 0 })).inRedis.remaining;
      expect(used).toBeGreaterThanOrEqual(chargedWithin(WINDOW_MS));
      expect(used).toBeLessThanOrEqual(chargedWithin(WINDOW_MS + CELL_MS));
    }
  });

  it('find every charge again after a full log was merged', async () => {
    const { clock, decide, apply, amend, key } = startTwins();
    const taken: [Claim, any][] = [];
    for (let call = 0; call < 190; call++, clock.advance(call < 100 ? 7 : CELL_MS)) {
      const claim = claimOf(key, 's', WINDOW_MS, { max: call < 100 ? 100 : 1000 });
      taken.push([claim, (await decide([claim]))[0]]);
    }
    expect(await redis.admin.zcard(layout.counter(taken[0][0]))).toBeLessThan(128);
    for (const [claim, answer] of taken) await amend(claim, answer, 0);
    expect((await apply(taken[0][0], { verb: 'peek' })).inRedis.remaining).toBe(100);
    expect(await redis.admin.exists(layout.counter(taken[0][0]))).toBe(0);
  });

  it('log a prefetch at the end of its cell, and take it back in parts', async () => {
    const { clock, decide, amend, key } = startTwins();
    const claim = claimOf(key, 's', WINDOW_MS, { max: 1000, cost: 20, need: 500, onGrid: true });
    clock.advance(30);
    const [fetched] = await decide([claim]);
    expect(fetched.inRedis.chargeId - fetched.inRedis.storeTime).toBe(CELL_MS - 30);
    const part = (cost: number) => claimOf(key, 's', WINDOW_MS, { max: 1000, cost });
    expect((await amend(part(1), fetched, 0)).inRedis.remaining).toBe(981);
    expect((await amend(part(15), fetched, 0)).inRedis.remaining).toBe(996);
  });

  it.each([
    ['s', 4000, 10],
    ['s', WINDOW_MS, 0],
    ['t', 4000, 6],
    ['t', WINDOW_MS, 0],
    ['f', 5000, 10],
    ['f', 5001, 0],
  ] as const)('count of a late charge on %s, %d ms old, %d units', async (kind, ageMs, used) => {
    const { clock, apply, key } = startTwins();
    clock.advance(5000);
    const claim = claimOf(key, kind, WINDOW_MS, { max: 10, cost: 10 });
    expect((await apply(claim, { verb: 'charge', ageMs })).inRedis.remaining).toBe(10 - used);
  });
});
