// Calls whose work goes on: streams that report their cost, and decisions that are kept.
import { Controller, Get, Injectable } from '@nestjs/common';
import { type Decision, RateLimit, RateLimitDecision } from 'nestjs-ratelimit';
import { concat, NEVER, of } from 'rxjs';
import { ADAPTERS, fakeClock, startApp, startContext, statuses } from '../../support/apps.js';
import { until } from '../../support/redis.js';
import { onBothStores } from '../../support/stores.js';

const tokens = { name: 'tokens', key: 'acme', max: 10_000, window: '1h', cost: 100 };
const slots = { name: 'slots', key: 'acme', algorithm: 'concurrency', max: 2 } as const;

onBothStores((store) => {
  async function startChat(rule: object = {}) {
    @Injectable()
    class Chat {
      @RateLimit({ ...tokens, finalCost: (cost) => cost, ...rule })
      async *stream(...chunks: number[]) {
        yield* chunks;
      }

      @RateLimit({ ...tokens, finalCost: (cost) => cost, ...rule })
      observe(cost: number) {
        return concat(of(cost), NEVER);
      }
    }
    const clock = fakeClock();
    const { app, limiter } = await startContext({ ...store(), clock }, { providers: [Chat] });
    const used = async () => (await limiter.flush(), (await limiter.peek({ name: 'tokens' })).used);
    const reaches = (units: number) => until(async () => (await used()) === units);
    return { chat: app.get(Chat), clock, used, reaches };
  }

  describe('a running stream', () => {
    it('has new calls refused once it has reported more than the limit', async () => {
      const { chat, used, reaches } = await startChat();
      const stream = chat.stream(45_000, 46_000);
      await stream.next();
      await reaches(45_000);
      await expect(chat.stream().next()).rejects.toMatchObject({ status: 429 });
      await Array.fromAsync(stream);
      expect(await used()).toBe(46_000);
    });

    it('is counted as it goes if it is an Observable', async () => {
      const { chat, used, reaches } = await startChat();
      const subscription = chat.observe(700).subscribe();
      await reaches(700);
      subscription.unsubscribe();
      expect(await used()).toBe(700);
    });

    it.each([
      ['a sliding window', {}],
      ['a bucket', { algorithm: 'token-bucket' }],
      ['a period', { window: undefined, period: 'hour' }],
      ['a rule that holds its charges', { block: '1h' }],
    ])('ends below what it has reported under %s', async (_, rule) => {
      const { chat, used, reaches } = await startChat(rule);
      const stream = chat.stream(3000, 5000, 100);
      for (const units of [3000, 5000]) await stream.next().then(() => reaches(units));
      await Array.fromAsync(stream);
      expect(await used()).toBe(100);
    });

    it('is charged each unit once when it outlasts its window', async () => {
      const { chat, clock, used, reaches } = await startChat();
      const stream = chat.stream(3000, 5000, 4500);
      await stream.next().then(() => reaches(3000));
      clock.advance(3_600_000);
      await stream.next().then(() => reaches(2000));
      await Array.fromAsync(stream);
      expect(await used()).toBe(1500);
    });

    it.each([
      ['at once', (cost: number, soFar: number) => soFar + cost],
      ['later', async (cost: number, soFar: number) => soFar + (await cost)],
    ])('is rounded once if finalCost adds to soFar %s', async (_, finalCost) => {
      const { chat, used } = await startChat({ finalCost });
      await Array.fromAsync(chat.stream(...Array(170).fill(0.25)));
      expect(await used()).toBe(43);
    });
  });

  describe('a kept decision', () => {
    @Injectable()
    class Model {
      @RateLimit(slots, tokens)
      async open(fails = false, @RateLimitDecision() decision?: Decision) {
        decision.keep();
        if (fails) throw new Error('No model.');
        return { end: (cost: number) => decision.settle(cost) };
      }
    }

    it("holds a provider's slot and charge until it is settled", async () => {
      const { app, limiter } = await startContext(store(), { providers: [Model] });
      const model = app.get(Model);
      const open = [await model.open(), await model.open()];
      await expect(model.open()).rejects.toMatchObject({ status: 429 });
      await open[0].end(42.5);
      open.push(await model.open());
      expect((await limiter.peek(tokens)).used).toBe(243);
      await Promise.all(open.map(({ end }) => end(0)));
      expect((await limiter.peek(slots)).used).toBe(0);
    });

    it('ends if the method throws', async () => {
      const { app, limiter } = await startContext(store(), { providers: [Model] });
      await expect(app.get(Model).open(true)).rejects.toThrow('No model.');
      await limiter.flush();
      expect((await limiter.peek(slots)).used).toBe(0);
    });

    it('outlasts await using', async () => {
      const { limiter } = await startContext(store());
      const decision = await limiter.consume(slots);
      {
        await using kept = decision;
        kept.keep();
      }
      expect((await limiter.peek(slots)).used).toBe(1);
      await decision.refund();
      expect((await limiter.peek(slots)).used).toBe(0);
    });

    it.each(ADAPTERS)('outlasts the response on %s, from every stage', async (adapter) => {
      const kept: Decision[] = [];
      @Controller()
      class Jobs {
        @Get()
        @RateLimit(slots)
        @RateLimit({ ...tokens, count: 'failures' })
        start(@RateLimitDecision() decision: Decision) {
          decision.keep();
          kept.push(decision);
        }
      }
      const { get, limiter } = await startApp({ adapter, options: store(), controllers: [Jobs] });
      expect(await statuses(3, () => get('/'))).toEqual([200, 200, 429]);
      await limiter.flush();
      expect((await limiter.peek(tokens)).used).toBe(200);
      await kept[0].refund();
      expect((await get('/')).status).toBe(200);
    });
  });
});
