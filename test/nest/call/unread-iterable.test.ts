import * as timers from 'node:timers';
import { jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';

// The library takes its timers from node:timers, which Jest's fake timers leave alone.
const setTimeout = jest.fn(timers.setTimeout);
jest.unstable_mockModule('node:timers', () => ({ ...timers, setTimeout }));
const { RateLimit } = await import('nestjs-ratelimit');
const { startContext } = await import('../../support/apps.js');

test('an iterable that is unread for 10 s frees its slot, and is charged when it is read', async () => {
  @Injectable()
  class Model {
    @RateLimit(
      { name: 'tokens', key: 'all', max: 10_000, window: '1h', cost: 100, finalCost: Number },
      { name: 'slot', key: 'all', algorithm: 'concurrency', max: 1 },
    )
    async ask() {
      return {
        async *[Symbol.asyncIterator]() {
          yield 9000;
        },
      };
    }
  }
  const { app, limiter } = await startContext({}, { providers: [Model] });
  async function used() {
    await limiter.flush();
    const peek = async (name: string) => (await limiter.peek({ name })).used;
    return { tokens: await peek('tokens'), slots: await peek('slot') };
  }

  const stream = await app.get(Model).ask();
  expect(await used()).toEqual({ tokens: 100, slots: 1 });
  for (const [fire, ms] of setTimeout.mock.calls) if (ms === 10_000) fire();
  expect(await used()).toEqual({ tokens: 100, slots: 0 });
  for await (const chunk of stream) expect(chunk).toBe(9000);
  expect(await used()).toEqual({ tokens: 9000, slots: 0 });
});
