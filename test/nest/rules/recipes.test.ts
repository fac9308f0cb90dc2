// The manual quotes these recipes, so each is written as a user would write it.
import {
  type ArgumentsHost,
  Body,
  type CanActivate,
  Catch,
  Controller,
  type ExecutionContext,
  Get,
  HttpException,
  Injectable,
  Post,
  Req,
  Res,
  ServiceUnavailableException,
  UnauthorizedException,
  UseGuards,
} from '@nestjs/common';
import {
  type Decision,
  fromProvider,
  fromUser,
  inNetworks,
  type PlanLimit,
  RateLimit,
  RateLimitDecision,
  RateLimiter,
} from 'nestjs-ratelimit';
import { type AppSetup, fakeClock, startApp, statuses } from '../../support/apps.js';
import { onBothStores } from '../../support/stores.js';

const HOUR_S = 3600;

/** Signs in the user that the test sends as JSON. */
const signIn: CanActivate = {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    request.user = JSON.parse(request.headers['x-user'] ?? '{}');
    return true;
  },
};
const as = (user: object) => ({ 'x-user': JSON.stringify(user) });

onBothStores((store) => {
  async function start({ options, ...setup }: AppSetup, startsAt?: string) {
    const clock = fakeClock(startsAt === undefined ? undefined : Date.parse(startsAt));
    const app = await startApp({
      configure: (app) => app.useGlobalGuards(signIn),
      ...setup,
      options: { ...store(), clock, ...options },
    });
    return { ...app, clock };
  }

  test('an API key brings its own limits', async () => {
    const rows: Record<string, PlanLimit[]> = {
      k1: [
        { name: 'burst', max: 2, window: '1s' },
        { name: 'daily', max: 3, window: '1d' },
      ],
      k2: [{ name: 'burst', max: 1, window: '1m' }],
    };

    @Injectable()
    class ApiKeysService {
      async limitsOf(keyId: string): Promise<PlanLimit[]> {
        return rows[keyId];
      }
    }

    @Controller()
    class SearchController {
      @Get('search')
      @RateLimit({
        name: 'api-key',
        key: '$user.keyId',
        limits: fromProvider(ApiKeysService, (keys, user) => keys.limitsOf(user.keyId)),
        headers: ({ limits }) =>
          Object.fromEntries(
            limits.map(({ name, remaining }) => [`X-Remaining-${name}`, remaining]),
          ),
      })
      search() {}
    }

    const { get, clock } = await start({
      controllers: [SearchController],
      providers: [ApiKeysService],
    });
    const search = (keyId: string) => get('/search', as({ keyId }));
    expect((await search('k1')).headers).toMatchObject({
      'x-remaining-burst': '1',
      'x-remaining-daily': '2',
    });
    expect(await statuses(2, () => search('k1'))).toEqual([200, 429]);
    expect(await statuses(2, () => search('k2'))).toEqual([200, 429]);
    clock.advance(1000);
    expect(await statuses(2, () => search('k1'))).toEqual([200, 429]);
    expect((await search('k2')).headers['retry-after']).toBe('59');
  });

  test('a plan sets window, burst and dry run', async () => {
    const PLANS: Record<string, PlanLimit> = {
      free: { max: 2, window: '1m' },
      starter: { max: 3, window: '1m' },
      pro: { algorithm: 'token-bucket', max: 1, window: '1s', burst: 4 },
      trial: { max: 2, window: '1m', shadow: true },
      enterprise: { max: Infinity },
    };

    @Controller()
    class ReportsController {
      @Get('reports')
      @RateLimit({ name: 'plan', key: '$user.org', limits: fromUser((user) => PLANS[user.plan]) })
      list() {}
    }

    const { get } = await start({ controllers: [ReportsController] });
    const run = (count: number, org: string, plan: string) =>
      statuses(count, () => get('/reports', as({ org, plan })));
    expect(await run(3, 'a', 'free')).toEqual([200, 200, 429]);
    expect(await run(2, 'a', 'starter')).toEqual([200, 429]);
    expect(await run(3, 'a', 'enterprise')).toEqual([200, 200, 200]);
    expect(await run(5, 'b', 'pro')).toEqual([200, 200, 200, 200, 429]);
    expect(await run(3, 'c', 'trial')).toEqual([200, 200, 200]);
    expect(await run(1, 'd', 'unknown')).toEqual([500]);
    const { headers } = await get('/reports', as({ org: 'a', plan: 'enterprise' }));
    expect(Object.keys(headers).join()).not.toMatch(/ratelimit/);
  });

  test('a monthly quota resets on the billing day', async () => {
    const quotaOf = (user): PlanLimit => ({
      max: user.callsPerMonth,
      period: 'month',
      anchor: user.subscribedAt,
      notifyAt: [0.8, 1],
    });

    @Controller()
    class ApiController {
      constructor(private readonly limiter: RateLimiter) {}

      @Get('forecast')
      @RateLimit({ name: 'quota', key: '$user.org', limits: fromUser(quotaOf) })
      forecast() {}

      @Get('usage')
      async usage(@Req() { user }) {
        const quota = { name: 'quota', key: user.org, limits: quotaOf(user) };
        const { used, max, resetMs } = await this.limiter.peek(quota);
        return { used, max, resetMs };
      }
    }

    const emails: string[] = [];
    const onEvent = (event) => {
      if (event.type === 'threshold') emails.push(`${event.key}: ${event.used} of ${event.max}`);
    };

    const setup = { controllers: [ApiController], options: { onEvent } };
    const { get, clock } = await start(setup, '2030-02-27T07:00:00Z');
    const user = as({
      org: 'acme',
      callsPerMonth: 5,
      subscribedAt: '2029-10-31T00:00:00Z',
    });
    expect(await statuses(6, () => get('/forecast', user))).toEqual([200, 200, 200, 200, 200, 429]);
    expect((await get('/forecast', user)).headers['retry-after']).toBe(`${17 * HOUR_S}`);
    expect((await get('/usage', user)).body).toEqual({
      used: 5,
      max: 5,
      resetMs: 17 * HOUR_S * 1000,
    });
    expect(emails).toEqual(['acme: 4 of 5', 'acme: 5 of 5']);
    clock.advance(17 * HOUR_S * 1000);
    expect((await get('/forecast', user)).headers).toMatchObject({
      'x-ratelimit-remaining': '4',
      'x-ratelimit-reset': `${31 * 24 * HOUR_S}`,
    });
  });

  test('only wrong passwords count', async () => {
    @Controller()
    class AuthController {
      @Post('login')
      @RateLimit({
        name: 'login',
        key: ['$body.email', '$ip'],
        max: 5,
        window: '15m',
        block: '1h',
        count: ({ status }) => status === 401,
      })
      login(@Body() { password }) {
        if (password === 'outage') throw new ServiceUnavailableException();
        if (password !== 'right') throw new UnauthorizedException();
      }

      @Post('form')
      @RateLimit({
        key: '$body.email',
        max: 1,
        window: '15m',
        count: ({ status }) => status === 303,
      })
      form(@Res() response) {
        response.redirect(303, '/form?failed');
      }
    }

    const { post, send } = await start({ controllers: [AuthController] });
    const login = (count: number, password: string) =>
      statuses(count, () => post('/login', { email: 'ann@example.com', password }));
    expect(await login(6, 'outage')).toEqual(Array(6).fill(503));
    expect(await login(6, 'right')).toEqual(Array(6).fill(201));
    expect(await login(5, 'wrong')).toEqual(Array(5).fill(401));
    const refused = await post('/login', { email: 'Ann@example.com', password: 'right' });
    expect([refused.status, refused.headers['retry-after']]).toEqual([429, `${HOUR_S}`]);
    const form = {
      method: 'POST',
      redirect: 'manual',
      body: new URLSearchParams({ email: 'a@b.c' }),
    } as const;
    expect(await statuses(2, () => send('/form', form))).toEqual([303, 429]);
  });

  test('usage that is known only afterwards is recorded', async () => {
    const transcribe = async () => ({ seconds: 700 });
    async function* complete() {
      yield { text: 'Hel', tokens: 4000 };
      yield { text: 'lo', tokens: 9000 };
    }

    @Controller()
    class AiController {
      constructor(private readonly limiter: RateLimiter) {}

      @Post('transcribe')
      @RateLimit({ name: 'audio', key: '$user.id', max: 600, period: 'day' })
      async transcribe(@Req() { user }) {
        const { seconds } = await transcribe();
        await this.limiter.charge({ name: 'audio', key: user.id }, seconds);
      }

      @Post('chat')
      @RateLimit({ name: 'tokens', key: '$user.id', max: 10_000, period: 'day', cost: 100 })
      async chat(@Res() response, @RateLimitDecision() decision: Decision) {
        let tokens = 0;
        try {
          for await (const chunk of complete()) {
            tokens = chunk.tokens;
            response.write(chunk.text);
          }
        } finally {
          await decision.settle(tokens);
          response.end();
        }
      }
    }

    const { post, limiter } = await start({ controllers: [AiController] });
    const user = as({ id: 7 });
    expect(await statuses(2, () => post('/transcribe', {}, user))).toEqual([201, 429]);
    expect(await limiter.peek({ name: 'audio', key: 7 })).toMatchObject({
      used: 701,
      remaining: 0,
    });
    expect((await post('/chat', {}, user)).body).toBe('Hello');
    expect(await limiter.peek({ name: 'tokens', key: 7 })).toMatchObject({ used: 9000 });
  });

  test('limits by method and path come from JSON, and the office is exempt', async () => {
    const config = JSON.parse(`{
      "office": ["10.0.0.0/8", "2001:db8::/32"],
      "limits": [
        { "name": "writes", "match": { "method": ["POST", "PUT"], "path": "/posts/*" }, "max": 1, "window": "1m" },
        { "name": "api", "match": { "except": { "path": "/health" } }, "max": 3, "window": "1m" }
      ]
    }`);
    const options = { global: config.limits, skip: inNetworks(...config.office) };

    @Controller()
    class BlogController {
      @Get(['health'])
      health() {}

      @Get('posts/:id')
      read() {}

      @Post('posts/:id/comments')
      comment() {}
    }

    const { get, post } = await start({ controllers: [BlogController], options, trustProxy: true });
    const office = { 'x-forwarded-for': '10.1.2.3' };
    expect(await statuses(2, () => post('/posts/1/comments'))).toEqual([201, 429]);
    expect(await statuses(3, () => get('/posts/1'))).toEqual([200, 200, 429]);
    expect((await get('/health')).status).toBe(200);
    expect(await statuses(4, () => post('/posts/1/comments', {}, office))).toEqual([
      201, 201, 201, 201,
    ]);
  });

  test("a guard of one's own keeps its headers under a catch-all filter", async () => {
    @Injectable()
    class WebhookGuard implements CanActivate {
      constructor(private readonly limiter: RateLimiter) {}

      async canActivate(context: ExecutionContext) {
        const { params } = context.switchToHttp().getRequest();
        await this.limiter.enforce(
          { name: 'webhook', key: params.id, max: 1, window: '1m' },
          context,
        );
        return true;
      }
    }

    @Controller()
    class WebhooksController {
      @Post('hooks/:id')
      @UseGuards(WebhookGuard)
      receive() {}
    }

    @Catch()
    class CatchAll {
      catch(error: HttpException, host: ArgumentsHost) {
        host.switchToHttp().getResponse().status(error.getStatus()).send({ ok: false });
      }
    }

    const { post } = await start({
      controllers: [WebhooksController],
      configure: (app) => app.useGlobalFilters(new CatchAll()),
    });
    expect((await post('/hooks/1')).headers['x-ratelimit-remaining']).toBe('0');
    expect(await post('/hooks/1')).toMatchObject({
      status: 429,
      body: { ok: false },
      headers: { 'retry-after': '60', 'x-ratelimit-limit': '1' },
    });
  });
});
