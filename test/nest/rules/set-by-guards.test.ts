import { Controller, Get, UnauthorizedException, UseGuards } from '@nestjs/common';
import { fromRequest, RateLimit } from 'nestjs-ratelimit';
import { ADAPTERS, startApp, statuses } from '../../support/apps.js';

const ORGS = {
  a: { id: 'a', max: 2, cost: 1 },
  b: { id: 'b', max: 1, cost: 1 },
  staff: { id: 's' },
};
const once = { max: 1, window: '1m' };

test("a header that a guard overwrites does not pass the module's skip", async () => {
  const guard = { canActivate: (context) => !!(context.getArgByIndex(0).headers.role = 'guest') };
  @Controller()
  class Routes {
    @Get() @UseGuards(guard) @RateLimit(once) one() {}
  }
  const skip = fromRequest((request) => request.headers.role === 'staff');
  const { get } = await startApp({ controllers: [Routes], options: { skip } });
  expect(await statuses(2, () => get('/', { role: 'staff' }))).toEqual([200, 429]);
});

describe.each(ADAPTERS)('what a guard sets on the request, on %s', (adapter) => {
  async function start(...decorators: any[][]) {
    let guardRuns = 0;
    const guard = {
      async canActivate(context) {
        guardRuns++;
        const request = context.switchToHttp().getRequest();
        const org = ORGS[request.headers.authorization];
        if (!org) throw new UnauthorizedException();
        request.org = request.user = org;
        request.headers['x-org'] = org.id;
        (request.raw ?? request.res.locals).org = org;
        return true;
      },
    };
    @Controller()
    class Routes {
      @Get()
      @UseGuards(guard)
      @((...target: [object, string, any]) =>
        decorators.forEach((rules) => RateLimit(...rules)(...target)))
      one() {}
    }
    const app = await startApp({
      adapter,
      controllers: [Routes],
      configure: (app) => app.getHttpAdapter().getInstance().decorateRequest?.('org', null),
    });
    const call = (authorization: string) => app.get('/', { authorization });
    const run = (...tokens: string[]) => statuses(tokens.length, (i) => call(tokens[i]));
    return { ...app, call, run, guardRuns: () => guardRuns };
  }

  it.each<any>([
    [fromRequest((request) => request.org?.id)],
    [fromRequest((request) => request.org.id)],
    [fromRequest(async ({ org }) => org.id)],
    [fromRequest((request) => request.org?.id ?? request.ip)],
    [fromRequest((request) => request.user?.id)],
    [fromRequest((request) => request.headers['x-org'])],
    [fromRequest((_request, context) => context.switchToHttp().getRequest().org?.id)],
    ['$headers.x-org'],
    [['$path', '$headers.x-org']],
  ])('is the key, and what the guard turns away is counted by address (%#)', async (key) => {
    const { run, logs } = await start([{ key, ...once }]);
    expect(await run('wrong', 'wrong', 'a', 'a', 'b')).toEqual([401, 429, 200, 429, 200]);
    expect(logs).toEqual([]);
  });

  it('never refuses tenants for sharing an address', async () => {
    const { call } = await start([{ key: fromRequest((request) => request.org?.id), ...once }]);
    const answers = await Promise.all(['a', 'b', 'staff'].map(call));
    expect(answers.map(({ status }) => status)).toEqual([200, 200, 200]);
  });

  it.each<any>([
    [{ max: fromRequest((request) => request.org?.max) }],
    [{ max: fromRequest((request) => request.org?.max ?? 100) }],
    [{ max: 4, cost: fromRequest((request) => (request.org ? 2 : 1)) }],
    [{ max: 0, limits: fromRequest((request) => request.org && { max: request.org.max }) }],
  ])('gives the numbers of a rule (%#)', async (rule) => {
    const { run } = await start([{ window: '1m', ...rule }]);
    expect(await run('a', 'a', 'a')).toEqual([200, 200, 429]);
  });

  it.each<any>([
    ['$headers.x-org'],
    [fromRequest((request) => request.headers['x-org'])],
    [fromRequest(async ({ headers }) => headers['x-org'])],
    [fromRequest((_request, context) => context.getArgByIndex(0).headers['x-org'])],
  ])('replaces a key that the client sent, whose budget stays whole (%#)', async (key) => {
    const { get, run } = await start([{ key, ...once }]);
    const asA = (i: number) => get('/', { authorization: 'a', 'x-org': 'bcd'[i] });
    expect(await statuses(3, asA)).toEqual([200, 429, 429]);
    expect(await run('b')).toEqual([200]);
  });

  it('replaces a header by which the client would skip the rule', async () => {
    const skip = fromRequest((request) => request.headers['x-org'] === 's');
    const { get } = await start([{ ...once, skip }]);
    const claimStaff = () => get('/', { authorization: 'a', 'x-org': 's' });
    expect(await statuses(2, claimStaff)).toEqual([200, 429]);
  });

  it.each([1, 100])('replaces the fallback %i of a nested property', async (fallback) => {
    const max = fromRequest(
      (r) => (adapter === 'fastify' ? r.raw : r.res.locals).org?.max ?? fallback,
    );
    const { call, run } = await start([{ max, window: '1m' }], [{ max: 3, window: '1h' }]);
    expect((await call('a')).headers).toMatchObject({
      'x-ratelimit-limit': '2',
      'x-ratelimit-remaining': '1',
    });
    expect(await run('a', 'a')).toEqual([200, 429]);
  });

  it('leaves ahead of the guard, and reads once, what the guard does not change', async () => {
    let reads = 0;
    const key = fromRequest((request) => ++reads && request.query.id);
    const { get, guardRuns } = await start([{ key, ...once }]);
    expect(await statuses(2, () => get('/?id=1', { authorization: 'a' }))).toEqual([200, 429]);
    expect([reads, guardRuns()]).toEqual([2, 1]);
  });

  it('leaves a rule ahead of the guard if a second look gives the same limit', async () => {
    const limits = fromRequest((request) => request.socket.remoteAddress && [{ ...once }]);
    const { run, guardRuns } = await start([{ limits }]);
    expect(await run('a', 'a')).toEqual([200, 429]);
    expect(guardRuns()).toBe(1);
  });

  it('decides skip', async () => {
    const { run } = await start([
      { ...once, skip: fromRequest((request) => request.org?.id === 's') },
    ]);
    expect(await run('staff', 'staff', 'wrong', 'a', 'staff')).toEqual([200, 200, 401, 429, 200]);
  });

  it("leaves the guard's answer alone when max cannot be read without it", async () => {
    const { run } = await start([{ max: fromRequest((request) => request.org.max), window: '1m' }]);
    expect(await run('wrong', 'wrong')).toEqual([401, 401]);
  });

  it.each<any>([
    [{ key: ['$headers.x-org', '$query.id'] }, 400],
    [{ key: '$headers.x-org', cost: '$query.pages' }, 400],
    [{ key: fromRequest((request) => request.query.id.trim()) }, 500],
  ])('answers bad input alike, whatever the guard says (%#)', async (rule, status) => {
    const { get } = await start([{ ...rule, ...once }]);
    const tokens = ['wrong', 'a'];
    expect(await statuses(2, (i) => get('/?id=1&id=2', { authorization: tokens[i] }))).toEqual([
      status,
      status,
    ]);
  });

  it('keeps the rules of one decorator together, and the others ahead of the guard', async () => {
    const { run, guardRuns } = await start(
      [
        { key: '$headers.x-org', ...once },
        { max: 2, window: '1h' },
      ],
      [{ max: 4, window: '1d' }],
    );
    expect(await run('a', 'a', 'a', 'b', 'staff')).toEqual([200, 429, 429, 200, 429]);
    expect(guardRuns()).toBe(4);
  });

  it('decides before the guard what the request already has', async () => {
    const key = fromRequest((request) => request.headers.authorization);
    const { run, guardRuns } = await start([{ key, ...once }]);
    expect(await run('wrong', 'wrong')).toEqual([401, 429]);
    expect(guardRuns()).toBe(1);
  });

  it('names the method and the remedy when the key is missing after guards too', async () => {
    const { run, logs } = await start([
      { name: 'org', key: fromRequest((r) => r.tenant?.id), ...once },
    ]);
    expect(await run('a', 'b')).toEqual([200, 429]);
    expect(logs).toEqual([
      expect.stringMatching(
        /"org".*Routes\.one had no key from fromRequest.*middleware or a guard/,
      ),
    ]);
  });
});
