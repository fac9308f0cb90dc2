import { setTimeout as sleep } from 'node:timers/promises';
import { jest } from '@jest/globals';
import { Controller, Get, Injectable } from '@nestjs/common';
import { RateLimit } from 'nestjs-ratelimit';
import { Observable, of } from 'rxjs';
import { fakeClock, startApp, startContext } from '../../support/apps.js';
import { describeWithRedis, until, useRedis } from '../../support/redis.js';
import { onBothStores } from '../../support/stores.js';

const hourly = { name: 'n', max: 2, window: '1h', wait: '1d' };
const slot = { name: 'slot', algorithm: 'concurrency', max: 1, wait: '20s' } as const;

function watchQueue() {
  const queue = {
    depth: 0,
    onEvent: (event) => event.type === 'queue' && (queue.depth = event.depth),
  };
  return queue;
}

onBothStores((store) => {
  async function start(metadata = {}) {
    const [clock, queue] = [fakeClock(), watchQueue()];
    const context = await startContext({ ...store(), clock, onEvent: queue.onEvent }, metadata);
    const depth = (wanted) => until(() => queue.depth === wanted);
    return { ...context, clock, depth };
  }

  it.each(['sliding-window', 'token-bucket', 'fixed-window'] as const)(
    'admits in order under %s',
    async (algorithm) => {
      const { limiter, clock, depth } = await start();
      const order = [];
      const call = (id) =>
        limiter.consume({ ...hourly, algorithm }).then(({ allowed }) => order.push(allowed && id));
      const calls = [0, 1, 2, 3, 4].map(call);
      await depth(3);
      clock.advance(3_600_000);
      calls.push(call(5));
      await until(() => order.length === 4);
      await depth(2);
      clock.advance(3_600_000);
      await Promise.all(calls);
      expect(order).toEqual([0, 1, 2, 3, 4, 5]);
    },
  );

  it.each([5, 30, 45])(
    'keeps the order under a rate and a slot, for calls of %d ms',
    async (ms) => {
      const { limiter } = await startContext(store());
      const limits: any = [
        { max: 1, window: '30ms' },
        { algorithm: 'concurrency', max: 1 },
      ];
      const [calls, order] = [[], []];
      async function call(id: number) {
        const decision = await limiter.consume({ name: 'both', key: 'k', wait: '10s', limits });
        order.push(decision.allowed && id);
        await sleep(id % 2 ? ms : 2 * ms);
        await decision.settle();
      }
      for (let id = 0; id < 10; id++) {
        calls.push(call(id));
        if (id > 3) await sleep(17);
      }
      await Promise.all(calls);
      expect(order).toEqual([0, 1, 2, 3, 4, 5, 6, 7, 8, 9]);
    },
  );

  it('does not let a cheap call pass a costly one', async () => {
    const { limiter, clock, depth } = await start();
    await limiter.consume(hourly);
    const costly = limiter.consume({ ...hourly, cost: 2 });
    await depth(1);
    const cheap = limiter.consume(hourly);
    await depth(2);
    clock.advance(3_600_000);
    expect((await costly).allowed).toBe(true);
    clock.advance(3_600_000);
    expect((await cheap).allowed).toBe(true);
  });

  it('refuses at once when the wait cannot be met, counting those ahead', async () => {
    const { limiter, depth } = await start();
    const limit = { ...hourly, wait: '90m' };
    const calls = [0, 1, 2, 3, 4].map(() => limiter.consume(limit));
    expect(await calls[4]).toMatchObject({ allowed: false, retryAfterMs: 7_200_000 });
    await depth(2);
    expect((await limiter.consume({ ...limit, cost: 3 })).reason).toBe('never-fits');
    expect((await limiter.consume({ ...limit, key: 'k', cost: 2 })).allowed).toBe(true);
    expect((await limiter.consume({ ...limit, key: 'k', wait: '1m' })).allowed).toBe(false);
  });

  it('does not wait for a rule that has no wait', async () => {
    const { limiter } = await start();
    const limits = [hourly, { name: 'strict', max: 1, window: '1s' }];
    await limiter.consume(limits);
    expect(await limiter.consume(limits)).toMatchObject({ allowed: false, name: 'strict' });
  });

  it('hands a slot on when it is freed, and gives up when the wait is over', async () => {
    const { limiter, depth } = await start();
    const first = await limiter.consume(slot);
    expect((await limiter.consume({ ...slot, wait: '50ms' })).allowed).toBe(false);
    const second = limiter.consume(slot);
    await depth(1);
    await first.settle();
    expect((await second).allowed).toBe(true);
  });

  it.each(['reset', 'override'])('admits those who wait after a %s', async (change) => {
    const { limiter, depth } = await start();
    const calls = [0, 1, 2].map(() => limiter.consume(hourly));
    await depth(1);
    await (change === 'reset'
      ? limiter.reset(hourly)
      : limiter.override({ name: 'n' }, { max: 3 }));
    expect((await calls[2]).allowed).toBe(true);
  });

  it('leaves the queue on abort, having spent nothing', async () => {
    const { limiter, clock, depth } = await start();
    await limiter.consume({ ...hourly, cost: 2 });
    const controller = new AbortController();
    const waiting = limiter.consume(hourly, controller);
    await depth(1);
    controller.abort(new Error('enough'));
    await expect(waiting).rejects.toThrow('enough');
    await expect(limiter.consume(hourly, controller)).rejects.toThrow('enough');
    await depth(0);
    clock.advance(3_600_000);
    expect((await limiter.peek(hourly)).remaining).toBe(2);
  });

  it("leaves it on a method's own signal, and on unsubscribing", async () => {
    @Injectable()
    class Partner {
      @RateLimit(hourly) async get(options: { signal: AbortSignal }) {}
      @RateLimit(hourly) watch(): Observable<number> {
        return of(1);
      }
    }
    const { app, limiter, depth } = await start({ providers: [Partner] });
    await limiter.consume({ name: 'n', cost: 2 });
    const controller = new AbortController();
    const waiting = app.get(Partner).get({ signal: controller.signal });
    const subscription = app.get(Partner).watch().subscribe();
    await depth(2);
    controller.abort(new Error('enough'));
    subscription.unsubscribe();
    await expect(waiting).rejects.toThrow('enough');
    await depth(0);
  });

  it('answers waiting requests at shutdown, and drops those that hang up', async () => {
    @Controller()
    class Routes {
      @Get() @RateLimit({ ...hourly, max: 1 }) one() {}
    }
    const queue = watchQueue();
    const { app, get, send, limiter } = await startApp({
      options: { ...store(), onEvent: queue.onEvent },
      controllers: [Routes],
    });
    await get('/');
    const client = new AbortController();
    void send('/', { signal: client.signal }).catch(() => {});
    await until(() => queue.depth === 1);
    client.abort();
    await until(() => queue.depth === 0);
    const waiting = limiter.consume({ name: 'n', ip: '127.0.0.1' });
    await until(() => queue.depth === 1);
    await app.close();
    expect((await waiting).reason).toBe('limit');
  });
});

describe('the 10,000 places', () => {
  async function fill(limitOf) {
    const queue = watchQueue();
    const { limiter } = await startContext({ onEvent: queue.onEvent });
    const calls = Array.from({ length: 10_200 }, (_, i) => limiter.consume(limitOf(i)));
    await calls.at(-1);
    return { limiter, queue, calls };
  }

  it('are all open to one key', async () => {
    const { queue, calls } = await fill(() => slot);
    expect((await calls[10_001]).allowed).toBe(false);
    expect(queue.depth).toBe(10_000);
  });

  it.each([
    ['one key to another', () => slot, { ...slot, key: 'other' }],
    ['one key to another rule', () => slot, { ...slot, name: 'other' }],
    ['many keys to another rule', (i) => ({ ...slot, key: i % 100 }), { ...slot, name: 'other' }],
  ])('pass from %s', async (_case, limitOf, other) => {
    const { limiter, queue } = await fill(limitOf);
    const run = async () => {
      const decision = await limiter.consume(other);
      await decision.settle();
      return decision.allowed;
    };
    expect(await Promise.all(Array.from({ length: 50 }, run))).not.toContain(false);
    expect(queue.depth).toBe(10_000 - 49);
  });
});

describe("under Jest's fake timers", () => {
  const perMinute = { name: 'n', max: 1, window: '1m', wait: '90s' };
  afterEach(() => void jest.useRealTimers());

  async function start() {
    const { limiter } = await startContext();
    jest.useFakeTimers({ now: Date.UTC(2030, 0, 1) });
    const seen = [];
    const call = (limit) => void limiter.consume(limit).then(({ allowed }) => seen.push(allowed));
    return { limiter, seen, call };
  }

  it('admits on time, and gives up on time', async () => {
    const { seen, call } = await start();
    [perMinute, slot, perMinute, slot].forEach(call);
    await jest.advanceTimersByTimeAsync(19_999);
    expect(seen).toEqual([true, true]);
    await jest.advanceTimersByTimeAsync(40_000);
    expect(seen).toEqual([true, true, false]);
    await jest.advanceTimersByTimeAsync(1);
    expect(seen).toEqual([true, true, false, true]);
  });

  it('waits no longer when the clock steps back', async () => {
    const { seen, call } = await start();
    [perMinute, perMinute].forEach(call);
    await jest.advanceTimersByTimeAsync(55_000);
    jest.setSystemTime(Date.now() - 3_600_000);
    call(perMinute);
    await jest.advanceTimersByTimeAsync(6000);
    expect(seen).toEqual([true, true]);
    await jest.advanceTimersByTimeAsync(60_000);
    expect(seen).toEqual([true, true, true]);
  });

  it('waits for the next period of a calendar', async () => {
    const { limiter, seen, call } = await start();
    jest.setSystemTime(Date.UTC(2030, 1, 28, 23, 59, 50));
    const monthly = { name: 'monthly', max: 1, period: 'month', wait: '1m' } as const;
    [monthly, monthly].forEach(call);
    expect((await limiter.consume(monthly)).allowed).toBe(false);
    await jest.advanceTimersByTimeAsync(9999);
    expect(seen).toEqual([true]);
    await jest.advanceTimersByTimeAsync(1);
    expect(seen).toEqual([true, true]);
  });
});

describeWithRedis('in real time on Redis', () => {
  const redis = useRedis();
  const start = async () =>
    (await startContext({ redis: redis.url, prefix: 'fleet', timeout: '5s' })).limiter;
  const scriptCalls = async () =>
    Number(/evalsha:calls=(\d+)/.exec(await redis.admin.info('commandstats'))[1]);

  it('asks for the front of the line only', async () => {
    const limiter = await start();
    const before = await scriptCalls();
    const limit = { name: 'calm', max: 50, window: '200ms', wait: '20s' };
    const decisions = await Promise.all(Array.from({ length: 300 }, () => limiter.consume(limit)));
    expect(decisions.every(({ allowed }) => allowed)).toBe(true);
    expect((await scriptCalls()) - before).toBeLessThan(60);
  });

  it('asks for a freed slot together with its release, and never in vain', async () => {
    const limiter = await start();
    const limit = { ...slot, name: 'handover' };
    await (await limiter.consume(limit)).settle();
    const before = await scriptCalls();
    const run = async () => (await limiter.consume(limit)).settle();
    await Promise.all(Array.from({ length: 100 }, run));
    expect((await scriptCalls()) - before).toBeLessThan(130);
  });

  it.each<any>([
    ['a rate', { name: 'rate', max: 1, window: '30ms', wait: '20s' }],
    ['a slot', slot],
  ])('lets two instances that wait for %s both make progress', async (_kind, limit) => {
    const admitted = [0, 0];
    const done = () => Math.min(...admitted) >= 5;
    async function keepCalling(limiter, instance) {
      for (let calls = 0; !done() && calls < 300; calls++) {
        const decision = await limiter.consume(limit);
        if (decision.allowed && !done()) admitted[instance]++;
        await sleep(20);
        await decision.settle();
      }
    }
    const limiters = [await start(), await start()];
    await Promise.all(
      limiters.flatMap((limiter, i) => [0, 1, 2].map(() => keepCalling(limiter, i))),
    );
    expect(Math.min(...admitted)).toBe(5);
    expect(Math.max(...admitted)).toBeLessThan(400);
  });
});
