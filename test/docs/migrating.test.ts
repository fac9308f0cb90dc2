// The examples of docs/migrating.md.
import {
  type ArgumentsHost,
  Catch,
  Controller,
  type ExceptionFilter,
  Get,
  Injectable,
  Param,
  Post,
  UseGuards,
} from '@nestjs/common';
import { APP_FILTER } from '@nestjs/core';
import {
  fromRequest,
  fromUser,
  RateLimit,
  RateLimiter,
  RateLimitException,
  type RateLimitModuleOptions,
  SkipRateLimit,
} from 'nestjs-ratelimit';
import { fakeClock, startApp, statuses } from '../support/apps.js';

const handler = fromRequest(
  (_request, context) => `${context.getClass().name}.${context.getHandler().name}`,
);

const options: RateLimitModuleOptions = {
  policies: { default: { key: [handler, '$ip'], max: 2, window: '1m', block: '1m' } },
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
  @RateLimit({ max: 4, window: '1m' })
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

  test('a window that varies is decided by hand', async () => {
    @Injectable()
    class Quotas {
      constructor(private readonly limiter: RateLimiter) {}

      async charge(key: string, window: string) {
        const decision = await this.limiter.consume({
          name: `plan-${window}`,
          key,
          max: 1,
          window,
        });
        if (!decision.allowed) throw new RateLimitException(decision);
      }
    }
    @Controller()
    class QuotaController {
      constructor(private readonly quotas: Quotas) {}

      @Post(':plan')
      use(@Param('plan') plan: string) {
        return this.quotas.charge('ann', plan === 'pro' ? '1m' : '1h');
      }
    }
    const { post } = await startApp({
      options: { clock: fakeClock() },
      controllers: [QuotaController],
      providers: [Quotas],
    });
    for (const [plan, wait] of Object.entries({ pro: '60', free: '3600' })) {
      expect((await post(`/${plan}`)).status).toBe(201);
      const { status, headers } = await post(`/${plan}`);
      expect([status, headers['retry-after']]).toEqual([429, wait]);
    }
  });
});
