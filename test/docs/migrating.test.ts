// The examples of docs/migrating.md.
import {
  type ArgumentsHost,
  Catch,
  Controller,
  type ExceptionFilter,
  Get,
  Param,
  UseGuards,
} from '@nestjs/common';
import { APP_FILTER } from '@nestjs/core';
import {
  type Decision,
  fromRequest,
  fromUser,
  RateLimit,
  RateLimitException,
  type RateLimitModuleOptions,
  SkipRateLimit,
} from 'nestjs-ratelimit';
import { fakeClock, startApp, statuses } from '../support/apps.js';

const handler = fromRequest(
  (_request, context) => `${context.getClass().name}.${context.getHandler().name}`,
);

const throttled = { key: [handler, '$ip'], max: 2, window: '1m', block: '1m' };

const options: RateLimitModuleOptions = {
  policies: { default: throttled },
  global: ['default'],
};

@Controller()
class ItemsController {
  @Get('items/:id')
  find(@Param('id') id: string) {}

  @Get('other')
  other() {}

  @Get('search')
  @SkipRateLimit('default')
  @RateLimit({ ...throttled, name: 'default:search', max: 4, window: '10s', block: '10s' })
  search() {}

  @Get('added')
  @RateLimit({ max: 4, window: '1m' })
  added() {}
}

@Controller('status')
@SkipRateLimit()
class StatusController {
  @Get('live')
  live() {}

  @Get('report')
  @RateLimit('default')
  report() {}
}

const plain = { policies: { default: { max: 2, window: '1m' } }, global: ['default'] };
const controllers = [ItemsController, StatusController];

describe('the module', () => {
  test('the translated throttler counts each handler and address apart', async () => {
    const { get } = await startApp({ options, controllers, trustProxy: true });
    expect(await statuses(3, (i) => get(`/items/${i}`))).toEqual([200, 200, 429]);
    expect((await get('/other')).status).toBe(200);
    expect((await get('/items/1', { 'x-forwarded-for': '192.0.2.1' })).status).toBe(200);
  });

  test('a global rule without that key spans the app', async () => {
    const { get } = await startApp({ options: plain, controllers });
    await statuses(2, () => get('/items/1'));
    expect((await get('/other')).status).toBe(429);
  });

  test.each([
    ['with', options, '60', 429],
    ['without', plain, '10', 200],
  ])('%s block, the wait after a refusal', async (_, options, retryAfter, later) => {
    const clock = fakeClock();
    const { get } = await startApp({ options: { ...options, clock }, controllers });
    await statuses(2, () => get('/other'));
    clock.advance(50_000);
    expect((await get('/other')).headers['retry-after']).toBe(retryAfter);
    clock.advance(10_000);
    expect((await get('/other')).status).toBe(later);
    clock.advance(50_000);
    expect((await get('/other')).status).toBe(200);
  });

  test('a block that is shorter than the window does not start the key afresh', async () => {
    const clock = fakeClock();
    const policies = { default: { ...throttled, block: '10s' } };
    const { get } = await startApp({ options: { ...options, policies, clock }, controllers });
    await statuses(3, () => get('/other'));
    clock.advance(10_000);
    expect((await get('/other')).headers['retry-after']).toBe('50');
    clock.advance(50_000);
    expect((await get('/other')).status).toBe(200);
  });

  test('the old option names stop the boot, naming the new ones', async () => {
    const boot = (rule) => startApp({ options: { global: [rule] } });
    await expect(boot({ limit: 1, window: '1m' })).rejects.toThrow('Did you mean "max"?');
    await expect(boot({ max: 1, ttl: 60_000 })).rejects.toThrow('Did you mean "window"?');
  });
});

describe('the decorators', () => {
  test('a rule replaces the global one only with SkipRateLimit', async () => {
    const { get } = await startApp({ options, controllers });
    expect(await statuses(5, () => get('/search'))).toEqual([200, 200, 200, 200, 429]);
    expect(await statuses(3, () => get('/added'))).toEqual([200, 200, 429]);
  });

  test('a method of a skipped class takes the policy back', async () => {
    const { get } = await startApp({ options, controllers });
    expect(await statuses(3, () => get('/status/live'))).toEqual([200, 200, 200]);
    expect(await statuses(3, () => get('/status/report'))).toEqual([200, 200, 429]);
  });
});

describe('the guard overrides', () => {
  class SignedIn {
    canActivate(context) {
      const request = context.switchToHttp().getRequest();
      const id = request.headers['x-user'];
      request.user = { id, plan: id === 'paying' ? 'pro' : 'free' };
      return true;
    }
  }

  @Controller()
  @UseGuards(SignedIn)
  class ReportsController {
    @Get('reports')
    @RateLimit({
      key: '$user.id',
      max: fromUser((user) => (user.plan === 'pro' ? 3 : 1)),
      window: '1m',
      skip: fromRequest((request) => /^kube-probe/.test(request.headers['user-agent'] ?? '')),
      message: (decision) => `Only ${decision.max} a minute.`,
    })
    reports() {}
  }

  test('tracker, limit, skip and message become options', async () => {
    const { get } = await startApp({ controllers: [ReportsController] });
    const as = (user: string, agent = 'curl') =>
      get('/reports', { 'x-user': user, 'user-agent': agent });
    expect(await statuses(2, () => as('free'))).toEqual([200, 429]);
    expect(await statuses(4, () => as('paying'))).toEqual([200, 200, 200, 429]);
    expect((await as('free', 'kube-probe/1')).status).toBe(200);
    expect((await as('paying')).body.message).toBe('Only 3 a minute.');
  });

  test('a rule that is spread into a route keeps its key, skip and block', async () => {
    const perUser = {
      key: [handler, '$user.id'],
      skip: fromUser((user) => user.plan === 'pro'),
      max: 1,
      window: '1m',
      block: '1h',
    };
    @Controller()
    @UseGuards(SignedIn)
    class RaisedController {
      @Get()
      @SkipRateLimit('default')
      @RateLimit({ ...perUser, name: 'default:raised', max: 2 })
      raised() {}
    }
    const options = { policies: { default: perUser }, global: ['default'] };
    const { get } = await startApp({ options, controllers: [RaisedController] });
    const as = (user: string) => get('/', { 'x-user': user });
    expect(await statuses(2, () => as('ann'))).toEqual([200, 200]);
    expect((await as('ann')).headers['retry-after']).toBe('3600');
    expect((await as('bob')).status).toBe(200);
    expect(await statuses(3, () => as('paying'))).toEqual([200, 200, 200]);
  });

  test('a filter keeps the old body, under the new headers', async () => {
    @Catch(RateLimitException)
    class OldBodyFilter implements ExceptionFilter {
      catch(exception: RateLimitException, host: ArgumentsHost) {
        const body = { statusCode: exception.getStatus(), message: 'Too Many Requests' };
        host.switchToHttp().getResponse().status(body.statusCode).send(body);
      }
    }
    const providers = [{ provide: APP_FILTER, useClass: OldBodyFilter }];
    const { get } = await startApp({ options, controllers, providers });
    await statuses(2, () => get('/other'));
    const { status, headers, body } = await get('/other');
    expect([status, headers['retry-after'], headers['x-ratelimit-limit']]).toEqual([
      429,
      '60',
      '2',
    ]);
    expect(body).toEqual({ statusCode: 429, message: 'Too Many Requests' });
  });

  test('a window that varies comes from limits', async () => {
    @Controller()
    @UseGuards(SignedIn)
    class SearchController {
      @Get('search')
      @RateLimit({
        name: 'search',
        key: '$user.id',
        limits: fromUser((user) => ({ max: 1, window: user.plan === 'pro' ? '1m' : '1h' })),
      })
      search() {}
    }
    const options = { clock: fakeClock() };
    const { get } = await startApp({ options, controllers: [SearchController] });
    for (const [user, wait] of Object.entries({ paying: '60', free: '3600' })) {
      expect((await get('/search', { 'x-user': user })).status).toBe(200);
      const { status, headers } = await get('/search', { 'x-user': user });
      expect([status, headers['retry-after']]).toEqual([429, wait]);
    }
  });
});

test('each name keeps its own headers', async () => {
  const headers = (decision: Decision) =>
    Object.fromEntries(
      decision.limits.flatMap(({ name, max, remaining, resetMs, allowed, retryAfterMs }) => {
        const [throttler] = name.split(':');
        const suffix = throttler === 'default' ? '' : `-${throttler}`;
        if (!allowed) return [[`Retry-After${suffix}`, Math.ceil(retryAfterMs / 1000)]];
        return [
          [`X-RateLimit-Limit${suffix}`, max],
          [`X-RateLimit-Remaining${suffix}`, remaining],
          [`X-RateLimit-Reset${suffix}`, Math.ceil(resetMs / 1000)],
        ];
      }),
    );

  const policies = {
    default: throttled,
    short: { ...throttled, max: 1, window: '1s', block: '1s' },
  };
  const { get } = await startApp({
    options: { policies, global: ['default', 'short'], headers, clock: fakeClock() },
    controllers,
  });
  expect((await get('/search')).headers).toMatchObject({
    'x-ratelimit-limit': '4',
    'x-ratelimit-remaining': '3',
    'x-ratelimit-reset': '10',
    'x-ratelimit-limit-short': '1',
    'x-ratelimit-remaining-short': '0',
    'x-ratelimit-reset-short': '1',
  });
  expect((await get('/search')).headers).toMatchObject({
    'retry-after': '1',
    'retry-after-short': '1',
  });
});
