import { Body, Controller, Get, Injectable, Post } from '@nestjs/common';
import { RateLimit } from 'nestjs-ratelimit';
import { RateLimitAdminModule } from 'nestjs-ratelimit/admin';
import { type AppSetup, startApp } from '../support/apps.js';

export const PHONE = '+12025550142';
export const COOKIE = { cookie: 'session=operator' };

@Injectable()
export class OperatorGuard {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    if (request.headers.cookie !== COOKIE.cookie) return false;
    request.user = { id: 'operator-1' };
    return true;
  }
}

@Controller()
export class ShopController {
  @Get('hello')
  @RateLimit({ name: 'hello', max: 2, window: '1h' })
  hello() {}

  @Post('sms')
  @RateLimit({ name: 'sms', key: '#dto.phone', max: 1, window: '1h' })
  sms(@Body() dto) {}

  @Post('login')
  @RateLimit({ name: 'login', key: ['$body.email', '$ip'], max: 1, window: '15m', block: '1h' })
  login() {}

  @Get('search')
  @RateLimit({ name: 'trial', key: '$headers.x-api-key', max: 1, window: '1h', shadow: true })
  search() {}

  @Get('export')
  @RateLimit({ name: 'export', key: 'everyone', algorithm: 'concurrency', max: 2 })
  export() {}
}

/** The rules of the demo's kind: several on one key, a shadow beside an enforced one, and quotas. */
@Controller()
export class SaasController {
  @Post('sms')
  @RateLimit(
    { name: 'sms-minute', key: '#dto.phone', max: 5, window: '1m' },
    { name: 'sms-day', key: '#dto.phone', max: 1, window: '1d' },
  )
  sms(@Body() dto) {}

  @Get('search')
  @RateLimit(
    { name: 'search', key: '$headers.x-api-key', max: 100, window: '1h' },
    { name: 'search-trial', key: '$headers.x-api-key', max: 1, window: '1h', shadow: true },
  )
  search() {}

  @Get('reports')
  @RateLimit({ name: 'reports', key: '$query.org', max: 10, period: 'month' })
  reports() {}

  @Get('hello')
  @RateLimit({ name: 'hello', max: 2, window: '1h' })
  hello() {}
}

/** A call of a rule whose limits come with each call. */
export const planCall = (key: string, cost = 1) => ({
  name: 'plan',
  key,
  limits: [
    { name: 'burst', max: 10, window: '1m' },
    {
      name: 'monthly',
      max: 50_000,
      period: 'month' as const,
      anchor: '2029-11-17T00:00:00Z',
      cost,
    },
  ],
});

/** An app with the page at `base`, and an operator's way to its JSON routes. */
export async function startAdmin(setup: AppSetup = {}, base = '/ops/limits') {
  const app = await startApp({
    controllers: [ShopController],
    ...setup,
    imports: [
      RateLimitAdminModule.register({ path: 'ops/limits', guards: [OperatorGuard] }),
      ...(setup.imports ?? []),
    ],
  });
  return {
    ...app,
    base,
    read: async (route: string) => (await app.get(`${base}/api/${route}`, COOKIE)).body,
    act: (route: string, body: unknown, headers = {}) =>
      app.post(`${base}/api/${route}`, body, { ...COOKIE, ...headers }),
  };
}
