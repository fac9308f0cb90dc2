import { Controller, Get, HttpException, Injectable, UseGuards } from '@nestjs/common';
import { fromUser, RateLimiter } from 'nestjs-ratelimit';
import { ADAPTERS, fakeClock, startApp, startContext } from '../../support/apps.js';
import { onBothStores } from '../../support/stores.js';

const minute = { name: 'n', max: 2, window: '1m' };

describe('the arguments of the limiter', () => {
  const policies = {
    login: { key: ['$body.email', '$ip'], max: 2, window: '1m' },
    search: { key: '$query.q', max: 2, window: '1m', cost: 2 },
    plan: { key: '$user.id', max: fromUser((user) => user.quota), window: '1m' },
  };
  const start = async () => (await startContext({ policies, clock: fakeClock() })).limiter;

  it('gives a decision that is plain data', async () => {
    const decision = await (await start()).consume({ ...minute, key: 'secret' });
    const verdict = {
      allowed: true,
      name: 'n',
      max: 2,
      remaining: 1,
      used: 1,
      resetMs: 60_000,
      retryAfterMs: 0,
      degraded: false,
    };
    expect(JSON.parse(JSON.stringify(decision))).toEqual({
      ...verdict,
      limits: [{ ...verdict, shadow: false }],
    });
  });

  it('takes keys as values, never as expressions', async () => {
    class ObjectId {
      toString() {
        return '7';
      }
    }
    const limiter = await start();
    const left = [];
    for (const key of [7, '7', 7n, new ObjectId(), '#p0', '$ip']) {
      left.push((await limiter.consume({ ...minute, max: 5, key })).remaining);
    }
    expect(left).toEqual([4, 3, 2, 1, 4, 4]);
  });

  it("brings a policy's settings and folds keys as it does", async () => {
    const limiter = await start();
    expect((await limiter.consume({ name: 'search', key: 'Cat' })).remaining).toBe(0);
    expect((await limiter.peek({ name: ' search ', key: ' cat' })).allowed).toBe(false);
    await limiter.consume({ name: 'login', key: ['Ann', '::ffff:192.0.2.1'] });
    expect((await limiter.peek({ name: 'login', key: 'ann', ip: '192.0.2.1' })).remaining).toBe(1);
  });

  it('brings the last settings of a name that only consume knows', async () => {
    const limiter = await start();
    await limiter.consume({ ...minute, key: 'a' });
    await limiter.consume({ ...minute, key: 'a', max: 9 });
    expect(await limiter.peek({ name: 'n', key: 'a' })).toMatchObject({ max: 9, remaining: 7 });
  });

  it("never lends one key another's max", async () => {
    const limiter = await start();
    await limiter.consume({ ...minute, key: 'a' });
    expect((await limiter.consume({ name: 'n', key: 'a' })).remaining).toBe(0);
    await limiter.consume({ ...minute, key: 'b', max: 1000 });
    expect(await limiter.peek({ name: 'n', key: 'a' })).toMatchObject({ max: 2, allowed: false });
    expect((await limiter.peek({ name: 'n', key: 'c' })).max).toBe(Infinity);
    await expect(limiter.consume({ name: 'n', key: 'a' })).rejects.toThrow(/Pass max/);
  });

  it("never lends one key another's burst", async () => {
    const limiter = await start();
    const bucket = { ...minute, algorithm: 'token-bucket' as const };
    await limiter.consume({ ...bucket, key: 'a', burst: 1000 });
    await limiter.consume({ ...bucket, key: 'b', burst: 1 });
    expect((await limiter.peek({ name: 'n', key: 'a' })).remaining).toBe(999);
    expect((await limiter.peek({ name: 'n', key: 'b' })).allowed).toBe(false);
    await expect(limiter.consume({ name: 'n', key: 'b', max: 2 })).rejects.toThrow(/whole limit/);
  });

  it('notices a misspelt option after a like call', async () => {
    const limiter = await start();
    await limiter.consume({ ...minute, key: 'a' });
    await expect(limiter.consume({ ...minute, kye: 'a' } as any)).rejects.toThrow(/mean "key"/);
  });

  it('lets each key of one name have its own calendar', async () => {
    const limiter = await start();
    const resetOf = async (timeZone: string) =>
      (await limiter.consume({ name: 'n', key: timeZone, max: 1, period: 'day', timeZone }))
        .resetMs;
    expect([await resetOf('UTC'), await resetOf('Asia/Tokyo')]).toEqual([86_400_000, 54_000_000]);
  });

  it('applies normalize and secret to later calls by name', async () => {
    const keys: string[] = [];
    const { limiter } = await startContext({ onEvent: (event: any) => keys.push(...event.keys) });
    const normalize = (text: string) => text.replace(/\D/g, '');
    await limiter.consume({ ...minute, key: '555-0100', normalize, secret: true });
    expect((await limiter.consume({ name: 'n', key: '555 0100' })).used).toBe(2);
    expect(keys).toEqual([expect.stringMatching(/^#/), keys[0]]);
  });

  it('notices a change to an options object that is reused', async () => {
    const limiter = await start();
    const limit: any = { ...minute, key: 'a', max: 1 };
    await limiter.consume(limit);
    limit.block = '1h';
    expect((await limiter.consume(limit)).retryAfterMs).toBe(3_600_000);
  });

  it.each<any>([
    [{ name: 'nope', key: 'a' }, /No rule is named "nope".*login/],
    [{ name: 'plan', key: 'a' }, /Pass max/],
    [{ name: 'search', key: 'a', window: '1h' }, /both 1m and 1h/],
    [{ ...minute, key: undefined }, /got no key/],
    [{ ...minute, key: '' }, /got no key/],
    [{ ...minute, max: 'x' }, /max is "x"/],
    [{ ...minute, points: 1 }, /unknown option "points"/],
    [{ key: 'a', max: 1, window: '1m' }, /has no name/],
    [{ ...minute, period: 'day' }, /period takes the place of window/],
    [{ ...minute, timeZone: 'UTC' }, /timeZone belongs to a period/],
    [{ name: 'search', key: 'a', secret: true }, /declared without it/],
    [[], /Give 1 to 100/],
    [undefined, /Give an object/],
  ])('rejects %j', async (limit, message) => {
    await expect((await start()).consume(limit)).rejects.toThrow(message);
  });

  it.each<any>([
    { key: {} },
    { key: NaN },
    { key: ['a', 'b'] },
    { key: 'a', cost: -1 },
    { ip: 'x' },
    { ...minute, key: ['a', 'b'] },
  ])('rejects %j as a bad request', async (subject) => {
    const error = await (await start()).consume({ name: 'search', ...subject }).catch((e) => e);
    expect(error).toBeInstanceOf(HttpException);
    expect(error.getStatus()).toBe(400);
  });

  onBothStores((store) => {
    it('peeks at a rule with a max for each call under the last one', async () => {
      const { limiter } = await startContext({ ...store(), policies });
      expect(await limiter.peek({ name: 'plan', key: 1 })).toMatchObject({
        allowed: true,
        max: Infinity,
      });
      await limiter.consume({ name: 'plan', key: 1, max: 10, cost: 4 });
      expect(await limiter.peek({ name: 'plan', key: 1 })).toMatchObject({ max: 10, remaining: 6 });
    });

    it('records a charge past the limit', async () => {
      const { limiter } = await startContext(store());
      expect(await limiter.charge(minute, ' 5 ')).toMatchObject({ used: 5, remaining: 0 });
      expect((await limiter.consume(minute)).allowed).toBe(false);
      await expect(limiter.charge(minute, -1)).rejects.toThrow(/units to charge is -1/);
    });

    it('settles the limit that has a cost, and not its neighbour', async () => {
      const { limiter } = await startContext(store());
      const tokens = { name: 'tokens', max: 1000, window: '1m' };
      await (await limiter.consume([minute, { ...tokens, cost: 500 }])).settle(80);
      expect([
        (await limiter.peek(minute)).remaining,
        (await limiter.peek(tokens)).remaining,
      ]).toEqual([1, 920]);
    });
  });
});

it('outlives a listener that throws or rejects', async () => {
  let calls = 0;
  const onEvent = () => {
    if (calls++ % 2) return Promise.reject(new Error('later'));
    throw new Error('now');
  };
  const { limiter, logs } = await startContext({ onEvent });
  expect((await limiter.consume(minute)).allowed).toBe(true);
  expect((await limiter.consume(minute)).allowed).toBe(true);
  expect(logs).toEqual([expect.stringMatching(/onEvent threw/)]);
});

it.each(ADAPTERS)("enforces limits in a guard of one's own on %s", async (adapter) => {
  @Injectable()
  class PlanGuard {
    constructor(private readonly limiter: RateLimiter) {}

    async canActivate(context: any) {
      const limits = { max: 1, window: '1m' };
      await this.limiter.enforce({ name: 'plan', limits, message: async () => 'Upgrade' }, context);
      return true;
    }
  }
  @Controller()
  class Routes {
    @Get()
    @UseGuards(PlanGuard)
    get() {}
  }
  const { get } = await startApp({
    adapter,
    controllers: [Routes],
    options: { clock: fakeClock() },
  });
  expect(await get('/')).toMatchObject({ status: 200, headers: { 'x-ratelimit-remaining': '0' } });
  expect(await get('/')).toMatchObject({
    status: 429,
    headers: { 'retry-after': '60' },
    body: { message: 'Upgrade' },
  });
});
