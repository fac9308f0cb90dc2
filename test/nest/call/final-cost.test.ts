import { Injectable } from '@nestjs/common';
import { RateLimit } from 'nestjs-ratelimit';
import { startContext } from '../../support/apps.js';
import { onBothStores } from '../../support/stores.js';

const calls = { name: 'calls', max: 10, window: '1m' };
const tokens = { name: 'tokens', max: 100_000, window: '1d' };

onBothStores((store) => {
  it.each([
    ["the rule's estimate", { cost: 100 }, [{ ...calls, cost: 1 }, tokens], [1, 9000]],
    ['an estimate of its own', {}, [calls, { ...tokens, cost: 100 }], [1, 9000]],
    ['no cost of 1', {}, [{ ...calls, cost: 1 }, tokens], [1, 9000]],
    ['no neighbour', {}, [{ ...tokens, cost: 1 }], [9000]],
    ['nothing to tell it apart', { cost: 5 }, [calls, tokens], [9000, 9000]],
  ])('gives finalCost to the limit that has %s', async (_, rule, limits, used) => {
    @Injectable()
    class Chat {
      @RateLimit({
        name: 'plan',
        key: 'acme',
        limits: () => limits,
        finalCost: (cost) => cost,
        ...rule,
      })
      async ask() {
        return 9000;
      }
    }
    const { app, limiter } = await startContext(store(), { providers: [Chat] });
    await app.get(Chat).ask();
    await limiter.flush();
    expect((await limiter.peek({ name: 'plan' })).limits.map((limit) => limit.used)).toEqual(used);
  });
});
