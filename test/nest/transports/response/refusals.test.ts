import {
  applyDecorators,
  Catch,
  Controller,
  Get,
  Header,
  Inject,
  Injectable,
  Query,
  Res,
  StreamableFile,
  UseGuards,
} from '@nestjs/common';
import { BaseExceptionFilter } from '@nestjs/core';
import { RateLimit, RateLimiter, RateLimitException } from 'nestjs-ratelimit';
import { ADAPTERS, type AppSetup, fakeClock, startApp } from '../../../support/apps.js';

const ONCE = { max: 1, window: '1m' } as const;
const ORIGIN = { origin: 'https://app.example' };
const CACHING = {
  'cdn-cache-control': 'max-age=300',
  'surrogate-control': 'max-age=300',
  expires: 'Tue, 01 Jan 2030 00:05:00 GMT',
  etag: '"v1"',
};
const Cached = applyDecorators(
  Header('Cache-Control', 'public, max-age=300'),
  ...Object.entries(CACHING).map(([name, value]) => Header(name, value)),
);

@Catch()
class CatchAll extends BaseExceptionFilter {}

@Injectable()
class Partner {
  @RateLimit(ONCE) async call() {}
}

@Injectable()
class OwnGuard {
  constructor(@Inject(RateLimiter) private readonly limiter: RateLimiter) {}

  async canActivate(context) {
    await this.limiter.enforce({ name: 'own', key: 'ann', ...ONCE }, context);
    return true;
  }
}

@Controller()
class Routes {
  constructor(
    @Inject(Partner) private readonly partner: Partner,
    @Inject(RateLimiter) private readonly limiter: RateLimiter,
  ) {}

  @Get('request') @Cached @RateLimit(ONCE) request() {}
  @Get('argument') @Cached @RateLimit({ key: '#q', ...ONCE }) argument(@Query('q') q) {}
  @Get('max') @Cached @RateLimit({ max: '#q', window: '1m' }) max(@Query('q') q) {}
  @Get('enforce') @Cached @UseGuards(OwnGuard) enforce() {}
  @Get('provider') @Cached provider() {
    return this.partner.call();
  }

  @Get('hand') @Cached async hand() {
    const decision = await this.limiter.consume({ name: 'hand', key: 'ann', ...ONCE });
    if (!decision.allowed) throw new RateLimitException(decision, async () => 'By hand.');
  }

  @Get('file')
  @Header('Access-Control-Expose-Headers', 'Content-Disposition')
  @Header('Content-Disposition', 'attachment')
  @RateLimit({ max: 9, window: '1m' }, { key: '#q', ...ONCE })
  file(@Query('q') q, @Res({ passthrough: true }) _response) {
    return new StreamableFile(Buffer.from('data'));
  }
}

describe.each(ADAPTERS)('on %s', (adapter) => {
  const start = ({ options, ...setup }: AppSetup = {}) =>
    startApp({
      adapter,
      controllers: [Routes],
      providers: [Partner],
      options: { clock: fakeClock(), ...options },
      ...setup,
    });
  const PATHS = ['/request', '/argument?q=a', '/provider', '/hand', '/enforce'];

  describe.each([
    ['the built-in filter', undefined],
    ['a catch-all filter', (app) => app.useGlobalFilters(new CatchAll(app.getHttpAdapter()))],
  ])('under %s', (_, configure) => {
    function expectUncached(headers) {
      expect(headers['cache-control']).toBe('no-store');
      for (const name in CACHING) expect(headers[name]).not.toBe(CACHING[name]);
    }

    test('every 429 has its headers, and is not stored', async () => {
      const { get } = await start({ configure });
      for (const path of PATHS) {
        expect((await get(path)).headers['cache-control']).toBe('public, max-age=300');
        const { status, headers } = await get(path);
        expect([path, status]).toEqual([path, 429]);
        expect(headers).toMatchObject({ 'retry-after': '60', 'x-ratelimit-remaining': '0' });
        expectUncached(headers);
      }
    });

    test.each([
      [503, { allowed: false, reason: 'unavailable', retryAfterMs: 1000 }, '1'],
      [429, { allowed: false }, undefined],
    ])("a %i from a test's mock is not stored", async (status, decision, retryAfter) => {
      const { get, limiter } = await start({ configure });
      limiter.consume = async () => decision as any;
      const response = await get('/hand');
      expect([response.status, response.headers['retry-after']]).toEqual([status, retryAfter]);
      expectUncached(response.headers);
    });

    test('a call that cannot be decided is not stored', async () => {
      const { get } = await start({ configure });
      for (const [path, status] of [
        ['/argument?q=a&q=b', 400],
        ['/max?q=many', 500],
      ] as const) {
        const response = await get(path);
        expect(response.status).toBe(status);
        expectUncached(response.headers);
      }
    });

    test("an async message gets the handler's context, also for a provider's refusal", async () => {
      const message = async ({ max }, context) =>
        `${max} ${context.switchToHttp().getRequest().headers['accept-language']}`;
      const { get } = await start({ configure, options: { message } });
      for (const path of PATHS) {
        await get(path);
        const { body } = await get(path, { 'accept-language': 'de' });
        expect(body.message).toBe(path === '/hand' ? 'By hand.' : '1 de');
      }
    });
  });

  test.each([
    ['throws', () => JSON.parse('{')],
    ['rejects', async () => JSON.parse('{')],
  ])('a message that %s leaves the default, and is logged once', async (_, message) => {
    const { get, logs } = await start({ options: { message } });
    await get('/request');
    await get('/request');
    const { status, body } = await get('/request');
    expect([status, body.message]).toEqual([429, 'Too many requests. Please try again later.']);
    expect(logs.filter((line) => line.includes('message function failed'))).toHaveLength(1);
  });

  describe('CORS', () => {
    const OURS = 'x-ratelimit-limit, x-ratelimit-remaining, x-ratelimit-reset';
    const exposed = ({ headers }) => headers['access-control-expose-headers'];

    test("our headers are exposed after the app's own", async () => {
      const cors = { origin: ORIGIN.origin, exposedHeaders: ['X-Total'] };
      const { get } = await start({ configure: (app) => app.enableCors(cors) });
      expect(exposed(await get('/request', ORIGIN))).toBe(`X-Total, ${OURS}`);
      for (const path of PATHS) {
        await get(path);
        expect(exposed(await get(path, ORIGIN))).toBe(`X-Total, ${OURS}, retry-after`);
      }
    });

    test("a route's own list is kept, and a refusal is no download", async () => {
      const { get } = await start({ configure: (app) => app.enableCors() });
      expect(exposed(await get('/file?q=a', ORIGIN))).toBe(`Content-Disposition, ${OURS}`);
      expect((await get('/file?q=a', ORIGIN)).headers['content-disposition']).toBeUndefined();
    });

    test('the names of a headers function are exposed', async () => {
      const options = { headers: () => ({ 'Quota-Left': 0 }) };
      const { get } = await start({ options, configure: (app) => app.enableCors() });
      expect(exposed(await get('/request', ORIGIN))).toBe('quota-left');
    });

    test('nothing is exposed to an origin that the app does not allow', async () => {
      const { get } = await start();
      expect(exposed(await get('/request', ORIGIN))).toBeUndefined();
    });
  });
});
