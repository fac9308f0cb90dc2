import { randomUUID } from 'node:crypto';
import { Controller, Get } from '@nestjs/common';
import { fromRequest, RateLimit } from 'nestjs-ratelimit';
import { fakeClock, statuses } from '../support/apps.js';
import { describeWithRedis, until, useRedis } from '../support/redis.js';
import { onEveryStore } from '../support/stores.js';
import { PHONE, planCall, SaasController, startAdmin } from './fixture.js';

const [MINUTE, DAY] = [60_000, 86_400_000];
const API_KEY = 'sk_live_0123456789';
const namesOf = ({ name, others }) => [name, ...others.map((other) => other.name)];

onEveryStore((storeOptions) => {
  const start = (more = {}) =>
    startAdmin({
      controllers: [SaasController],
      options: { ...storeOptions(), clock: fakeClock(), ...more },
    });

  test('a look-up tells of every rule that has the key, with or without a name', async () => {
    const { post, act, limiter } = await start();
    await post('/sms', { phone: PHONE });
    await limiter.consume({ name: 'calls', key: PHONE, max: 3, window: '1h' });
    await limiter.consume({ name: 'unrelated', key: 'another', max: 3, window: '1h' });
    const { body } = await act('lookup', { name: 'sms-minute', key: ' +1 202 555 0142 ' });
    expect(body).toMatchObject({
      allowed: true,
      unsearched: 0,
      others: [
        { name: 'sms-day', allowed: false, retryAfterMs: DAY },
        { name: 'calls', used: 1 },
      ],
    });
    expect(namesOf((await act('lookup', { name: 'sms-minute', id: body.id })).body)).toEqual(
      namesOf(body),
    );
    expect(namesOf((await act('lookup', { key: PHONE })).body)).toEqual([
      'sms-day',
      'sms-minute',
      'calls',
    ]);
  });

  test.each(['ip=192.0.2.1', 'Ann%20Lee'])(
    'the key %s from an event takes no block',
    async (key) => {
      const { act } = await start();
      const { status, body } = await act('block', { name: 'sms-minute', key, for: '1h' });
      expect([status, body.message]).toEqual([400, expect.stringContaining('from an event')]);
    },
  );

  test('a shadow rule takes no block, and points to the enforced rule', async () => {
    const { get, act, read, logs } = await start();
    const search = () => get('/search', { 'x-api-key': API_KEY });
    await statuses(2, search);
    const { name, id } = await until(async () => (await read('statistics')).keys[0]);
    const { status, body } = await act('block', { name, id, for: '1h' });
    expect([status, body.message]).toEqual([400, expect.stringMatching(/shadow rule/)]);
    expect([logs.filter((line) => line.includes('blocked')), (await read('rules')).blocks]).toEqual(
      [[], []],
    );
    const [enforced] = (await act('lookup', { name, id })).body.others;
    await act('block', { name: enforced.name, id: enforced.id, for: '1h' });
    expect((await search()).status).toBe(429);
  });

  test('a block is listed until it ends or is lifted, and lifting keeps the count', async () => {
    const events = [];
    const { get, act, read } = await start({ onEvent: (event) => events.push(event) });
    await get('/search', { 'x-api-key': API_KEY });
    const { body } = await act('block', { name: 'search', key: `${API_KEY}\n`, for: '36h' });
    const end = { endsAt: body.now + 1.5 * DAY, endsInMs: 1.5 * DAY };
    expect(await read('rules')).toMatchObject({
      blocks: [{ name: 'search', id: body.id, ...end }],
      blockCount: 1,
    });
    // Events show the key as a hash, which an operator can paste.
    const { key } = events.at(-1);
    expect((await act('lookup', { key })).body).toMatchObject({ id: body.id, block: end });
    const lifted = await act('unblock', { name: 'search', key });
    expect(lifted.body).toMatchObject({ allowed: true, used: 1, block: null });
    expect((await read('rules')).blocks).toEqual([]);
  });

  test('a max of 0 refuses until the overrides in its way have ended', async () => {
    const { act } = await start();
    const target = { name: 'sms-minute', key: PHONE };
    const wait = async () => (await act('lookup', target)).body.retryAfterMs;
    await act('override', { ...target, max: 0, for: '10m' });
    expect(await wait()).toBe(10 * MINUTE);
    await act('override', { name: target.name, max: 0, for: '30m' });
    expect(await wait()).toBe(30 * MINUTE);
    await act('block', { ...target, for: '45m' });
    expect(await wait()).toBe(45 * MINUTE);
    await act('override', { name: target.name, max: 0 });
    expect(await wait()).toBe(null);
  });

  test("shows, overrides, blocks and resets the limits that came with a key's calls", async () => {
    const { act, read, limiter } = await start();
    const target = { name: 'plan', key: 'acme' };
    await limiter.consume(planCall('acme', 700));
    expect((await act('lookup', target)).body.limits).toMatchObject([
      { limit: 'burst', window: '1m', used: 1, calendar: false },
      { limit: 'monthly', window: 'month', used: 700, resetsAt: Date.UTC(2030, 0, 17) },
    ]);
    const misspelt = await act('override', { ...target, limit: 'month', max: 800 });
    expect(misspelt.body.message).toBe('limit is "month". This key has "burst", "monthly".');
    const { body } = await act('override', { ...target, limit: 'monthly', max: 800 });
    expect(body.limits.map(({ max }) => max)).toEqual([10, 800]);
    expect((await read('rules')).overrides).toMatchObject([
      { name: 'plan', limit: 'monthly', id: body.id },
    ]);
    await act('block', { ...target, for: '1h' });
    expect((await limiter.consume(planCall('acme'))).reason).toBe('blocked');
    await act('reset', target);
    expect((await limiter.consume(planCall('acme'))).limits).toMatchObject([
      { used: 1 },
      { used: 1 },
    ]);
  });
});

@Controller()
class MixedController {
  @Get('mixed')
  @RateLimit(
    { name: 'trial', key: '$query.user', max: 0, window: '1h', shadow: true },
    { name: 'hashed', key: '$query.user', max: 9, window: '1h', secret: true },
    { name: 'pair', key: ['$query.user', '$ip'], max: 9, window: '1h' },
    { name: 'prefixed', key: ['otp', '$query.user'], max: 9, window: '1h' },
    { name: 'address', max: 9, window: '1h' },
  )
  mixed() {}

  @Get('picky')
  @RateLimit({
    name: 'picky',
    key: '$query.number',
    max: 9,
    window: '1h',
    normalize: (text) => BigInt(text).toString(),
  })
  picky() {}

  @Get('plans')
  @RateLimit({
    name: 'plans',
    key: '$query.org',
    limits: fromRequest(({ query }) => [{ max: 1, window: '1h', shadow: query.org === 'trial' }]),
  })
  plans() {}
}

describe('rules that store one caller differently', () => {
  test('are each found under their own form of the key', async () => {
    const { get, read, act } = await startAdmin({ controllers: [MixedController] });
    await get('/mixed?user=Ann%20Lee');
    const [{ name, id }] = (await read('statistics')).keys;
    const byRow = (await act('lookup', { name, id })).body;
    expect([namesOf(byRow), byRow.unsearched]).toEqual([['trial', 'hashed', 'prefixed'], 1]);
    const typed = (await act('lookup', { key: 'ann lee', ip: '127.0.0.1' })).body;
    expect(namesOf(typed).sort()).toEqual(['address', 'hashed', 'pair', 'prefixed', 'trial']);
    expect(namesOf((await act('lookup', { key: '127.0.0.1' })).body)).toEqual(['address']);
  });

  test('take no block for a key whose plan is a dry run', async () => {
    const { get, act } = await startAdmin({ controllers: [MixedController] });
    const block = async (key: string) => {
      await get(`/plans?org=${key}`);
      return act('block', { name: 'plans', key, for: '1h' });
    };
    expect([(await block('trial')).status, (await block('paying')).status]).toEqual([400, 200]);
  });
});

test('an IPv6 network can be pasted as the page shows it', async () => {
  const { act } = await startAdmin();
  const { body } = await act('block', { name: 'hello', ip: '2001:db8::1', for: '1h' });
  for (const target of [{ name: 'hello', ip: body.key }, { key: body.key }]) {
    expect((await act('lookup', target)).body).toMatchObject({ id: body.id, reason: 'blocked' });
  }
});

test('the work of a look-up is bounded, however long the key and many the rules', async () => {
  const { act, limiter } = await startAdmin();
  for (let i = 0; i < 1000; i++) {
    await limiter.consume({ name: `rule-${i}`, key: 'shared', max: 5, window: '1h' });
  }
  const { others, unsearched } = (await act('lookup', { key: 'shared' })).body;
  expect([others.length <= 46, unsearched >= 950]).toEqual([true, true]);
  const started = performance.now();
  for (const filling of ['\u0301\u0316', ' \u200b']) {
    expect((await act('lookup', { key: `a${filling.repeat(8000)}@b.c` })).status).toBe(200);
    const { body } = await act('lookup', { key: `a${filling.repeat(9000)}@b.c` });
    expect(body.message).toMatch(/^key is too long/);
  }
  expect(performance.now() - started).toBeLessThan(2000);
});

describeWithRedis('behind a load balancer', () => {
  const redis = useRedis();

  test('an id that one instance showed works on another, also after its row has gone', async () => {
    const options = { redis: redis.url, prefix: randomUUID(), timeout: '10s' };
    const start = () => startAdmin({ controllers: [SaasController], options });
    const [a, b, c] = [await start(), await start(), await start()];
    const [{ name, id }] = (await a.act('lookup', { name: 'sms-minute', key: PHONE })).body.others;
    expect((await b.act('block', { name, id, for: '1h' })).status).toBe(200);
    expect((await a.post('/sms', { phone: PHONE })).status).toBe(429);
    await until(async () => (await a.read('rules')).blocks[0]?.id === id);
    await a.act('unblock', { name, id });
    await until(async () => (await c.act('lookup', { name, id })).body.allowed);
    const shared = await redis.admin.keys(`${options.prefix}:*shown*`);
    const lives = await Promise.all(shared.map((key) => redis.admin.pttl(key)));
    expect(lives.map((ms) => ms > 0 && ms <= 15 * MINUTE)).toEqual([true, true]);
  });
});
