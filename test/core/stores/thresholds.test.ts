import { randomUUID } from 'node:crypto';
import { fakeClock, startContext } from '../../support/apps.js';
import { onEveryStore, onRedis } from '../../support/stores.js';
import { times } from './support.js';

const quota: any = { name: 'quota', key: 'acme', max: 10, period: 'month', notifyAt: [0.8, 1] };

async function start(options: object, sent: any[] = []) {
  const clock = fakeClock();
  const onEvent = (event: any) => event.type === 'threshold' && sent.push(event);
  const { limiter } = await startContext({ clock, onEvent, ...options });
  return { limiter, clock, sent, shares: () => sent.map(({ threshold }) => threshold) };
}

onEveryStore((store) => {
  it('reports each threshold with the call that crosses it', async () => {
    const { limiter, sent } = await start(store());
    await times(15, () => limiter.consume(quota));
    const event = { type: 'threshold', name: 'quota', key: 'acme', max: 10 };
    expect(sent).toEqual([
      { ...event, threshold: 0.8, used: 8 },
      { ...event, threshold: 1, used: 10 },
    ]);
  });

  it('reports a crossing by settle or charge', async () => {
    const { limiter, shares } = await start(store());
    await (await limiter.consume({ ...quota, cost: 1 })).settle(9);
    expect(shares()).toEqual([0.8]);
    await limiter.charge(quota, 5);
    expect(shares()).toEqual([0.8, 1]);
  });

  it('reports again in a new period, after a reset or an upgrade, but not after a refund', async () => {
    const { limiter, clock, shares } = await start(store());
    await limiter.charge(quota, 7);
    await (await limiter.consume(quota)).refund();
    await limiter.consume(quota);
    expect(shares()).toEqual([0.8]);
    await limiter.charge({ ...quota, max: 20 }, 8);
    await limiter.reset(quota);
    await limiter.charge(quota, 8);
    clock.advance(31 * 86_400_000);
    await limiter.charge(quota, 8);
    expect(shares()).toEqual([0.8, 0.8, 0.8, 0.8]);
  });

  it.each([{}, { period: undefined, window: '1d' }])(
    'reports a limit that is exhausted with units left: %j',
    async (window) => {
      const { limiter, sent } = await start(store());
      const limit = { ...quota, ...window, max: 100, notifyAt: [1], cost: 7 };
      await limiter.consume({ ...limit, cost: 101 });
      for (let call = 0; call < 14; call++) await limiter.consume(limit);
      expect(sent).toEqual([]);
      await times(5, () => limiter.consume(limit));
      await limiter.consume({ ...limit, cost: 2 });
      expect(sent).toMatchObject([{ threshold: 1, used: 98, max: 100 }]);
    },
  );

  it.each([
    [10, [0.8]],
    [5, [0.8, 1]],
    [0, [0.8, 1]],
  ])('reports the marks that a downgrade to %d leaves a key above', async (max, marks) => {
    const { limiter, shares } = await start(store());
    await limiter.charge({ ...quota, max: 100 }, 8);
    await limiter.consume({ ...quota, max });
    await limiter.consume({ ...quota, max, cost: 0 });
    expect(shares()).toEqual(marks);
  });

  it('takes no refusal for exhaustion that only running calls cause', async () => {
    const { limiter, sent } = await start(store());
    const limit = { ...quota, notifyAt: [1], cost: 6, count: 'successes' };
    const decisions = await times(2, () => limiter.consume(limit));
    expect([decisions[1].allowed, sent]).toEqual([false, []]);
  });

  it('keeps a block by hand on a key that is unlimited', async () => {
    const { limiter } = await start(store());
    const unlimited = { name: 'top', key: 'acme', max: Infinity, window: '1m' };
    const other = { name: 'other', key: 'acme', max: 5, window: '1m' };
    expect(await limiter.consume(unlimited)).toMatchObject({ allowed: true, remaining: Infinity });
    await limiter.block(unlimited, '1h');
    for (const limits of [unlimited, [other, unlimited]]) {
      expect(await limiter.consume(limits)).toMatchObject({
        reason: 'blocked',
        retryAfterMs: 3_600_000,
      });
    }
    expect((await limiter.peek(other)).used).toBe(0);
  });
});

onRedis((store) => {
  it('reports a threshold once in a fleet that prefetches', async () => {
    const [options, sent] = [{ ...store(), prefix: randomUUID() }, []];
    const fleet = [await start(options, sent), await start(options, sent)];
    for (let round = 0; round < 60; round++) {
      await times(40, (i) => fleet[i % 2].limiter.consume({ ...quota, max: 2000 }));
    }
    await times(2, (i) => fleet[i].limiter.flush());
    expect(fleet[0].shares()).toEqual([0.8, 1]);
  });
});
