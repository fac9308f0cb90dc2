import * as fc from 'fast-check';
import { seeded } from '../../stores/scenario.js';
import { fakeClock, startContext } from '../../support/apps.js';
import { until } from '../../support/redis.js';
import { onEveryStore, onRedis } from '../../support/stores.js';

async function start(store: object) {
  const clock = fakeClock();
  const { limiter } = await startContext({ ...store, clock });
  /** Starts calls of these costs in one turn, and gives the order in which they are admitted. */
  async function orderOf(costs: number[], limitOf: (cost: number) => any) {
    const order: number[] = [];
    for (const [i, cost] of costs.entries()) {
      void limiter.consume(limitOf(cost)).then(({ allowed }) => order.push(allowed ? i : -1));
    }
    await until(() => (clock.advance(1000), order.length === costs.length));
    return order;
  }
  return { limiter, orderOf };
}

const limit = { name: 'partner', key: 'all', max: 10, window: '1s', wait: '1h' };

onEveryStore((store) => {
  it.each([
    ['a sliding window', (cost) => ({ ...limit, cost })],
    ['a bucket', (cost) => ({ ...limit, cost, algorithm: 'token-bucket' })],
    ['two limits', (cost) => ({ ...limit, limits: [{ name: 'calls', max: 99 }, { cost }] })],
  ])('lets no cheap call pass a costly one that came with it, under %s', async (_, limitOf) => {
    const { orderOf } = await start(store());
    expect(await orderOf([6, 6, 1, 1], limitOf)).toEqual([0, 1, 2, 3]);
  });

  it('makes no call wait that fits behind a costly one, or behind one that never fits', async () => {
    const { limiter } = await start(store());
    const calls = [11, 8, 1, 1].map((cost) => limiter.consume({ ...limit, cost }));
    expect((await Promise.all(calls)).map(({ allowed }) => allowed)).toEqual([
      false,
      true,
      true,
      true,
    ]);
  });
});

onRedis((store) => {
  it('admits any costs in their order', async () => {
    const { orderOf } = await start(store());
    let runs = 0;
    const costs = fc.array(fc.constantFrom(1, 1, 2, 3, 6, 10), { minLength: 3, maxLength: 9 });
    const property = fc.asyncProperty(costs, async (each) => {
      const key = `run${runs++}`;
      expect(await orderOf(each, (cost) => ({ ...limit, key, cost }))).toEqual([...each.keys()]);
    });
    await fc.assert(property, seeded(25));
  });
});
