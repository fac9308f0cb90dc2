import { randomUUID } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import * as fc from 'fast-check';
import { findViolations } from '../../soak/checker.js';
import { seeded } from '../../stores/scenario.js';
import { fakeClock, startContext } from '../../support/apps.js';
import { describeWithRedis, until, useRedis } from '../../support/redis.js';
import { passed, startSlowLink, times } from './support.js';

const limit = { name: 'api', key: 'acme', max: 10_000, window: '1m' };

describeWithRedis('prefetch', () => {
  const redis = useRedis();

  async function start(options = {}) {
    const link = await startSlowLink(redis.server.port);
    const prefix = randomUUID();
    const all = { redis: link.url, prefix, timeout: '20s', ...options };
    const { limiter, app } = await startContext(all);
    /** Makes calls one after another, and gives the script calls that they cost. */
    async function spend(count: number, limits: any = limit) {
      const before = link.counterCalls;
      for (let i = 0; i < count; i++) expect((await limiter.consume(limits)).allowed).toBe(true);
      return link.counterCalls - before;
    }
    const observer = async () => (await startContext({ ...all, redis: redis.url })).limiter;
    return { limiter, app, link, spend, observer };
  }

  it.each([
    ['a sliding window', limit],
    ['a fixed window', { ...limit, algorithm: 'fixed-window', window: '1h' }],
    ['a period that asks for it', { ...limit, window: undefined, period: 'year', prefetch: true }],
  ])('admits a busy key of %s with few round trips', async (_, limits) => {
    const { spend } = await start();
    expect(await spend(2000, limits)).toBeLessThan(200);
  });

  it.each([
    ['a max below 1,000', {}, { max: 999 }],
    ['a rule that turns it off', {}, { prefetch: false }],
    ['a module that turns it off', { prefetch: false }, {}],
    ['a window of over an hour', { prefetch: true }, { window: '61m' }],
    ['a period', { prefetch: true }, { window: undefined, period: 'hour' }],
    ['block', {}, { block: '1m' }],
    ['wait', {}, { wait: '1s' }],
    ['a bucket', {}, { algorithm: 'token-bucket' }],
    ['concurrency', {}, { algorithm: 'concurrency', window: undefined }],
  ])('asks Redis for every call under %s', async (_, options, rule) => {
    const { spend } = await start(options);
    expect(await spend(100, { ...limit, ...rule })).toBeGreaterThanOrEqual(100);
  });

  it('leaves a quiet key alone', async () => {
    const clock = fakeClock();
    const { spend, observer } = await start({ clock });
    const other = await observer();
    for (let call = 1; call <= 20; call++, clock.advance(1000)) {
      await spend(1);
      expect((await other.peek(limit)).used).toBe(call);
    }
  });

  it('holds at most 2% of max, and nothing once half is spent', async () => {
    const { spend, observer } = await start({ clock: fakeClock() });
    const other = await observer();
    const held: number[] = [];
    for (let spent = 430; spent <= 6020; spent += 430) {
      await spend(430);
      held.push((await other.peek(limit)).used - spent);
    }
    expect(Math.max(...held)).toBeGreaterThan(0);
    expect(Math.max(...held)).toBeLessThanOrEqual(200);
    expect(held.at(-1)).toBe(0);
  });

  it.each([
    ['within a second', (_: any, isBack: () => Promise<boolean>) => until(isBack, 1000)],
    ['at flush', ({ limiter }) => limiter.flush()],
    ['at shutdown', ({ app }) => app.close()],
  ])('gives back what is left %s', async (_, end) => {
    const instance = await start({ clock: fakeClock() });
    const other = await instance.observer();
    await instance.spend(500);
    const isBack = async () => (await other.peek(limit)).used === 500;
    expect(await isBack()).toBe(false);
    await end(instance, isBack);
    expect(await isBack()).toBe(true);
  });

  it('asks Redis only for the rules without units at hand, and stays all or nothing', async () => {
    const { limiter, spend, link } = await start({ clock: fakeClock() });
    const perUser = { name: 'user', key: 'ann', max: 3, window: '1m' };
    await spend(500);
    const decisions = await times(10, () => limiter.consume([limit, perUser]));
    expect(passed(decisions)).toBe(3);
    expect(decisions.map(({ limits }) => limits[0].used).slice(0, 4)).toEqual([501, 502, 503, 503]);
    link.hold();
    expect((await limiter.consume(limit)).used).toBe(504);
    link.release();
    expect((await limiter.peek(limit)).used).toBe(504);
  });

  it('spends nothing of a fetch whose reply comes late', async () => {
    const clock = fakeClock();
    const { limiter, spend, link } = await start({ clock });
    await spend(4);
    link.hold();
    const fifth = limiter.consume(limit);
    await nextTurn();
    clock.advance(1000);
    link.release();
    await fifth;
    await nextTurn();
    link.hold();
    const sixth = limiter.consume(limit);
    expect(await Promise.race([sixth, nextTurn('asks Redis')])).toBe('asks Redis');
    link.release();
    expect((await sixth).used).toBe(6);
  });

  const pause = fc.oneof(fc.constantFrom(0, 0, 1, 1, 2, 29, 30, 2999, 3000), fc.nat(200));
  const burst = fc.record({
    verb: fc.constant('consume'),
    calls: fc.integer({ min: 1, max: 60 }),
    cost: fc.constantFrom(1, 1, 1, 3, 20, 300),
    together: fc.boolean(),
    withSmallRule: fc.constantFrom(false, false, false, true),
  });
  const change = fc.record({
    verb: fc.constantFrom('refund', 'refund', 'settle', 'peek', 'override', 'block', 'reset'),
    amount: fc.nat(30),
  });
  const steps = fc.array(
    fc.record({
      pause,
      instance: fc.nat(2),
      link: fc.constantFrom('', '', '', 'hold', 'release', 'release'),
      step: fc.oneof({ weight: 5, arbitrary: burst }, { weight: 1, arbitrary: change }),
    }),
    { minLength: 20, maxLength: 60 },
  );
  const algorithms = fc.constantFrom('sliding-window', 'sliding-window', 'fixed-window');
  let runs = 0;

  it('gives one process the answers that it gets without prefetch', async () => {
    const clock = fakeClock();
    const instances = [await start({ clock }), await start({ clock, prefetch: false })];
    const property = fc.asyncProperty(steps, algorithms, async (history, algorithm) => {
      const name = `run${runs++}`;
      const big: any = { name, key: 'acme', algorithm, max: 2000, window: '3s' };
      const small = { name: `${name}small`, key: 'ann', max: 40, window: '3s' };
      const lastOf = new Map();
      async function play(limiter: any, step: any) {
        if (step.verb === 'consume') {
          const limits = [{ ...big, cost: step.cost }, ...(step.withSmallRule ? [small] : [])];
          const decisions = step.together
            ? await times(step.calls, () => limiter.consume(limits))
            : [];
          while (decisions.length < step.calls) decisions.push(await limiter.consume(limits));
          lastOf.set(limiter, decisions[0]);
          return decisions.map((decision: any) => decision.limits);
        }
        if (step.verb === 'refund') await lastOf.get(limiter)?.refund();
        if (step.verb === 'settle') await lastOf.get(limiter)?.settle(step.amount * 20);
        if (step.verb === 'block') await limiter.block(big, '100ms');
        if (step.verb === 'reset') await limiter.reset(big);
        if (step.verb === 'override' && lastOf.has(limiter)) {
          await limiter.override({ name }, { max: 900 + 100 * step.amount });
        }
        return (await limiter.peek(big)).limits;
      }
      for (const { pause, step } of history) {
        clock.advance(pause);
        const [answers, expected] = await times(2, (i) => play(instances[i].limiter, step));
        if (JSON.stringify(answers) !== JSON.stringify(expected)) expect(answers).toEqual(expected);
        // What the step set off must be sent at the time of the step.
        await nextTurn();
      }
    });
    await fc.assert(property, { ...seeded(25), endOnFailure: true });
    expect(instances[0].link.counterCalls).toBeLessThan(0.9 * instances[1].link.counterCalls);
  }, 120_000);

  it('passes no limit and loses no unit in a fleet whose replies are delayed', async () => {
    const options = { clock: fakeClock(), prefix: randomUUID() };
    const { clock } = options;
    const fleet = [await start(options), await start(options), await start(options)];
    let answeredWithoutRedis = 0;

    /** Each request carries the test's time, so one that is overtaken looks like a clock step. */
    async function requestsHaveRun() {
      const sent = () => fleet.reduce((sum, { link }) => sum + link.counterCalls, 0);
      for (let before = -1; before !== sent();) {
        before = sent();
        for (let round = 0; round < 3; round++) await redis.admin.ping();
      }
    }
    const property = fc.asyncProperty(steps, fc.boolean(), async (history, isLong) => {
      const [name, windowMs] = [`run${runs++}`, isLong ? 6_000_000 : 12_000];
      const rule = { name, key: 'acme', max: 4000, window: `${windowMs}ms`, prefetch: true };
      const admissions: any[] = [];
      const blocks: { from: number; to: number }[] = [];
      const open: Promise<unknown>[] = [];
      const held = new Set<number>();

      async function call(instance: number, cost: number) {
        const askedAt = clock();
        const asked = fleet[instance].limiter.consume({ ...rule, cost });
        const atOnce = await Promise.race([asked, Promise.resolve(undefined).then().then()]);
        const decision = await asked;
        if (atOnce?.allowed) answeredWithoutRedis++;
        const admission = { key: 'acme', askedAt, answeredAt: clock(), cost, decision };
        if (decision.allowed) admissions.push(admission);
      }
      // A log that is this long is on its grid, where a fetch lasts until the end of its cell.
      for (let i = 0; i < 105; i++, clock.advance(1)) await call(i % 3, 1);
      for (const { pause, instance, link, step } of history as any[]) {
        if (pause > 2000) await requestsHaveRun();
        clock.advance(pause > 2000 ? 4 * pause : pause);
        if (link) fleet[instance].link[link]();
        if (link === 'hold') held.add(instance);
        else if (link) held.delete(instance);
        const { limiter } = fleet[instance];
        let work: Promise<unknown>;
        if (step.verb === 'consume') work = times(step.calls, () => call(instance, step.cost));
        else if (step.verb === 'refund') void open.push(admissions.pop()?.decision.refund());
        else if (step.verb === 'override' && !held.has(instance)) {
          work = limiter.override({ name }, step.amount % 2 ? { max: 1000 + step.amount } : null);
        } else if (step.verb === 'block' && !held.has(instance)) {
          blocks.push({ from: clock() + 1000, to: clock() + 4000 });
          work = limiter.block(rule, '4s');
        }
        open.push(work);
        await (held.has(instance) ? nextTurn() : work);
        await nextTurn();
      }
      held.clear();
      for (const { link } of fleet) link.release();
      await Promise.all(open);
      await times(3, (i) => fleet[i].limiter.flush());

      expect(findViolations(admissions, { max: rule.max, windowMs }).violations).toEqual([]);
      const isInBlock = ({ askedAt, answeredAt }) =>
        blocks.some(({ from, to }) => askedAt >= from && answeredAt < to);
      expect(admissions.filter(isInBlock).map(({ askedAt }) => [askedAt, blocks])).toEqual([]);
      if (isLong) {
        const spent = admissions.reduce((sum, { cost }) => sum + cost, 0);
        expect((await fleet[0].limiter.peek(rule)).used).toBe(spent);
      }
      // No unit leaves the log before a window has passed since the call that spent it.
      for (const from of [...new Set(admissions.map(({ askedAt }) => askedAt))].sort()) {
        if (from + windowMs <= clock()) continue;
        clock.advance(from + windowMs - 1 - clock());
        const spent = admissions.reduce(
          (sum, { askedAt, cost }) => sum + (askedAt >= from ? cost : 0),
          0,
        );
        expect((await fleet[0].limiter.peek(rule)).used).toBeGreaterThanOrEqual(spent);
      }
    });
    await fc.assert(property, { ...seeded(40), endOnFailure: true });
    expect(answeredWithoutRedis).toBeGreaterThan(500);
  }, 120_000);
});
