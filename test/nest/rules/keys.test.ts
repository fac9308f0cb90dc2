import {
  Body,
  Controller,
  Get,
  Headers,
  Param,
  ParseIntPipe,
  Post,
  UseGuards,
} from '@nestjs/common';
import { fromRequest, fromUser, RateLimit } from 'nestjs-ratelimit';
import { ADAPTERS, startApp, statuses } from '../../support/apps.js';
import { describeWithRedis, useRedis } from '../../support/redis.js';

const signIn = {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    request.user = JSON.parse(request.headers['x-user'] ?? 'null') ?? undefined;
    return true;
  },
};
const as = (user) => ({ 'x-user': JSON.stringify(user) });
const from = (address) => ({ 'x-forwarded-for': address });

function routes(rule) {
  @Controller()
  @UseGuards(signIn)
  class Routes {
    @Post('items/:id')
    @RateLimit({ max: 1, window: '1m', ...rule })
    send(@Body() request, @Param('id', ParseIntPipe) id: number) {}
  }
  return [Routes];
}

describe.each(ADAPTERS)('on %s', (adapter) => {
  async function start(rule, more = {}) {
    const app = await startApp({ adapter, controllers: routes(rule), ...more });
    const call = ({ path = '/items/1', body = {}, headers = {} }) => app.post(path, body, headers);
    const run = (...calls) => statuses(calls.length, (i) => call(calls[i]));
    return { ...app, call, run };
  }
  const bodies = (...keys) => keys.map((key) => ({ body: { key } }));
  const paths = (...list) => list.map((path) => ({ path }));
  const headers = (...list) => list.map((each) => ({ headers: each }));
  const users = headers(as({ id: 7 }), as({ id: '7' }), as({ id: 8 }));
  const apiKeys = headers({ 'x-api-key': 'a' }, { 'X-API-KEY': 'a' }, { 'x-api-key': 'A' });

  // In each row, the second call is the first one's caller and the third is someone else.
  it.each<any>([
    ['#request.key', bodies(7, '7', 8)],
    [' #p0.key ', bodies('a', 'a', 'A')],
    ['#request.key[0]', bodies(['a', 1], ['a', 2], ['b'])],
    [(request) => request.key, bodies(true, 'true', false)],
    [async (request) => request.key, bodies('a', 'a', 'b')],
    ['#id', paths('/items/7', '/items/007', '/items/8')],
    [(_request, id) => id, paths('/items/7', '/items/007', '/items/8')],
    ['$params.id', paths('/items/7', '/items/%37', '/items/8')],
    ['$path', paths('/items/7', '/items/%37?x=1', '/items/8')],
    ['$query.q', paths('/items/1?q=Cat', '/items/1?q=+cat', '/items/1?q=dog')],
    ['$body.key', bodies('Ann@x.io', ' ａnn@X.io ', 'bob@x.io')],
    ['$Headers.X-Api-Key', apiKeys],
    [fromRequest((request) => request.headers['x-api-key']), apiKeys],
    ['$user.id', users],
    [fromUser(async (user) => user.id), users],
    [
      ['$body.key', '#id'],
      [...bodies('a', 'A'), { path: '/items/2', body: { key: 'a' } }],
    ],
  ])('tells callers apart by %p', async (key, calls) => {
    expect(await (await start({ key })).run(...calls)).toEqual([201, 429, 201]);
  });

  it('folds case as ignoreCase says', async () => {
    const folding = await start({ key: '#request.key', ignoreCase: true });
    expect(await folding.run(...bodies('a', ' A'))).toEqual([201, 429]);
    const exact = await start({ key: '$body.key', ignoreCase: false });
    expect(await exact.run(...bodies('a', 'A'))).toEqual([201, 201]);
  });

  it('limits calls without a key by address, and says so once', async () => {
    const { run, logs } = await start({ key: '#request.key' }, { trustProxy: true });
    const calls = [
      ...bodies(undefined, null, '', '127.0.0.1', 'ip=127.0.0.1'),
      ...headers(from('192.0.2.9')),
    ];
    expect(await run(...calls)).toEqual([201, 429, 429, 201, 201, 201]);
    expect(logs).toEqual([expect.stringMatching(/Routes\.send had no request\.key.* use skip/)]);
  });

  it.each([[['a', 'x']], [{ toString: 1 }], [{}], [[]]])(
    'answers the key %j with 400',
    async (key) => {
      const { call } = await start({ key: '#request.key' });
      expect((await call({ body: { key } })).status).toBe(400);
    },
  );

  it('never lets two lists or texts collide', async () => {
    const { run } = await start({ key: ['#request.key.0', '#request.key.1'] });
    const pairs = [
      ['a,b', 'c'],
      ['a', 'b,c'],
      ['a%2cb', 'c'],
      ['\ud800', 'c'],
      ['\ud801', 'c'],
    ];
    expect(await run(...bodies(...pairs))).toEqual(pairs.map(() => 201));
  });

  it.each<any>([
    [{ key: '$user.id' }, /"plan": the user has no "id"/],
    [{ max: fromUser((user) => user.quota) }, /"plan": max is undefined/],
  ])('answers a rule that cannot be read with a 500 that names it (%#)', async (rule, message) => {
    const { call, logs } = await start({ name: 'plan', ...rule });
    const { status, body } = await call({ headers: as({ sub: 1 }) });
    expect([status, body.message]).toEqual([500, expect.stringMatching(message)]);
    expect(logs).toEqual([expect.stringMatching(message)]);
  });

  it('does not admit a call whose key function throws', async () => {
    const { run } = await start({ key: (request) => request.no.such });
    expect(await run({})).toEqual([500]);
  });

  it.each<any>([
    [(request) => request.key],
    [async (request) => request.key],
    [fromRequest((request) => request.body.key)],
  ])('skips a call only for true (%#)', async (skip) => {
    const { run } = await start({ skip });
    expect(await run(...bodies(true, true, 'yes', false, true))).toEqual([201, 201, 201, 429, 201]);
  });

  describe('addresses', () => {
    it.each([
      [['::ffff:192.0.2.4', '192.0.2.4', '192.0.2.4:5555', '::ffff:192.0.2.5']],
      [['2001:db8::1', '2001:DB8:0:0:ffff::2', '[2001:db8::3]:443', '2001:db8:0:1::1']],
      [['garbage', 'other', '1.2.3', '192.0.2.1']],
    ])('treats the first three of %j as one', async (addresses) => {
      const { run } = await start({}, { trustProxy: true });
      expect(await run(...headers(...addresses.map(from)))).toEqual([201, 429, 429, 201]);
    });

    it('groups IPv6 by ipv6Prefix', async () => {
      const { run } = await start({}, { trustProxy: true, options: { ipv6Prefix: '48' } });
      const addresses = ['2001:db8::1', '2001:db8:0:1::1', '2001:db8:1::1'];
      expect(await run(...headers(...addresses.map(from)))).toEqual([201, 429, 201]);
    });

    it('ignores X-Forwarded-For unless a proxy is trusted, and explains that once', async () => {
      const { run, logs } = await start({});
      expect(await run(...headers(from('192.0.2.1'), from('192.0.2.2')))).toEqual([201, 429]);
      expect(logs).toEqual([expect.stringMatching(/trust proxy/)]);
    });
  });
});

describeWithRedis('in Redis', () => {
  const redis = useRedis();
  beforeEach(() => redis.admin.flushall());
  const stored = (): Promise<string[]> => redis.admin.keys('app:*/1m:*');
  const options = () => ({ redis: redis.url, prefix: 'app', timeout: '5s' });

  it('keeps a huge key short, and braces out of the hash tag', async () => {
    const { post } = await startApp({
      controllers: routes({ key: '#request.key' }),
      options: options(),
    });
    await post('/items/1', { key: 'x'.repeat(90_000) });
    await post('/items/1', { key: '}{a} b' });
    expect((await stored()).sort()).toEqual([
      expect.stringMatching(/^app:v1:\{#[\w-]{27}\}:Routes.send\/request.key\/1m:s60000$/),
      'app:v1:{%7d%7ba%7d%20b}:Routes.send/request.key/1m:s60000',
    ]);
  });

  it('never stores a key that came from a header', async () => {
    @Controller()
    class Routes {
      @Get()
      @RateLimit({ key: '$headers.authorization', max: 1, window: '1m' })
      @RateLimit({
        key: fromRequest((request) => request.get('authorization')),
        max: 1,
        window: '1m',
      })
      @RateLimit(
        { key: '#token', max: 1, window: '1m' },
        { key: (token) => token, max: 1, window: '1m' },
      )
      one(@Headers('authorization') token: string) {}
    }
    const { get } = await startApp({ controllers: [Routes], options: options() });
    await get('/', { authorization: 'hunter2' });
    const keys = await stored();
    expect(keys).toHaveLength(4);
    expect(keys.join()).not.toContain('hunter2');
  });
});
