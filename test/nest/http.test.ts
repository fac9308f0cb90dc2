import {
  BadRequestException,
  Body,
  Controller,
  Get,
  Injectable,
  Module,
  Param,
  ParseIntPipe,
  Post,
  UnauthorizedException,
  UseFilters,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { APP_GUARD, NestFactory } from '@nestjs/core';
import {
  RateLimit,
  RateLimiter,
  RateLimitException,
  RateLimitExceptionFilter,
  RateLimitGuard,
  RateLimitInterceptor,
  RateLimitModule,
  SkipRateLimit,
} from 'nestjs-ratelimit';
import { ADAPTERS, afterTest, fakeClock, startApp, statuses } from '../support/apps.js';

describe.each(ADAPTERS)('on %s', (adapter) => {
  const start = (controller, options = {}, more = {}) =>
    startApp({
      adapter,
      controllers: [controller],
      options: { clock: fakeClock(), ...options },
      ...more,
    });

  describe('a refusal', () => {
    @Controller()
    class Routes {
      @Get('limited')
      @RateLimit({ name: 'burst', max: 2, window: '10s' }, { name: 'hourly', max: 9, window: '1h' })
      limited() {}

      @Get('free')
      free() {}

      @Post('costly')
      @RateLimit({ max: 3, window: '1m', cost: '$body.n' })
      costly() {}

      @Get('worded')
      @RateLimit({ max: 1, window: '1m', message: (d) => ({ code: 'SLOW', ms: d.retryAfterMs }) })
      worded() {}
    }

    it('is a 429 with the headers of the tightest rule, on the decorated route only', async () => {
      const clock = fakeClock();
      const { get } = await start(Routes, { clock });
      expect((await get('/limited')).headers).toMatchObject({
        'x-ratelimit-limit': '2',
        'x-ratelimit-remaining': '1',
        'x-ratelimit-reset': '10',
      });
      await get('/limited');
      clock.advance(2500);
      const refused = await get('/limited');
      expect(refused.status).toBe(429);
      expect(refused.headers).toMatchObject({
        'retry-after': '8',
        'x-ratelimit-remaining': '0',
        'x-ratelimit-reset': '8',
      });
      expect(refused.body).toEqual({
        statusCode: 429,
        error: 'Too Many Requests',
        message: expect.any(String),
        retryAfter: 8,
      });
      const free = await get('/free');
      expect([free.status, free.headers['x-ratelimit-limit']]).toEqual([200, undefined]);
      clock.advance(7500);
      expect((await get('/limited')).status).toBe(200);
    });

    it.each([
      ['ietf', undefined, '"burst";r=1;t=10, "hourly";r=8;t=3600'],
      ['both', '2', '"burst";r=1;t=10, "hourly";r=8;t=3600'],
      [false, undefined, undefined],
    ])('follows headers: %p', async (style, limit, state) => {
      const { get } = await start(Routes, { headers: style });
      const { headers } = await get('/limited');
      expect([headers['x-ratelimit-limit'], headers.ratelimit]).toEqual([limit, state]);
      expect(headers['ratelimit-policy']).toBe(state && '"burst";q=2;w=10, "hourly";q=9;w=3600');
      await get('/limited');
      expect((await get('/limited')).headers['retry-after']).toBe('10');
    });

    it('names no time for a cost that can never fit, and spends nothing', async () => {
      const { post } = await start(Routes);
      const { status, headers, body } = await post('/costly', { n: 4 });
      expect([status, headers['retry-after'], body.retryAfter]).toEqual([
        429,
        undefined,
        undefined,
      ]);
      expect(body.message).toMatch(/ever allow/);
      expect((await post('/costly', { n: ' 3 ' })).status).toBe(201);
    });

    it.each([0, -5, -0.5, 'many', null, [1], 1e300])('answers the cost %p with 400', async (n) => {
      const { post } = await start(Routes);
      expect((await post('/costly', { n })).status).toBe(400);
    });

    it("takes the rule's message, or else the module's", async () => {
      const { get } = await start(Routes, { message: 'Easy.' });
      await Promise.all([get('/worded'), get('/limited'), get('/limited')]);
      expect((await get('/worded')).body).toEqual({ code: 'SLOW', ms: 60_000 });
      expect((await get('/limited')).body.message).toBe('Easy.');
    });
  });

  it('keeps a name that is not ASCII out of the syntax of a header', async () => {
    @Controller()
    class Routes {
      @Get()
      @RateLimit({ name: 'a"b\r\nü', max: 1, window: '1s' })
      one() {}
    }
    const { get } = await start(Routes, { headers: 'ietf' });
    expect((await get('/')).headers.ratelimit).toBe('"a%22b%0d%0a%fc";r=0;t=1');
  });

  it('renders an exception that the app throws for its own decision', async () => {
    @Controller()
    class Routes {
      constructor(private readonly limiter: RateLimiter) {}
      @Get()
      async one() {
        const decision = await this.limiter.consume({ name: 'own', max: 1, window: '5s' });
        if (!decision.allowed) throw new RateLimitException(decision);
      }
    }
    const { get } = await start(Routes);
    await get('/');
    const { status, headers } = await get('/');
    expect([status, headers['retry-after'], headers['x-ratelimit-limit']]).toEqual([429, '5', '1']);
  });

  describe('the point of decision', () => {
    it.each(['method', 'global'])('counts what a %s guard turns away', async (where) => {
      let checks = 0;
      @Injectable()
      class Password {
        canActivate(): boolean {
          checks++;
          throw new UnauthorizedException();
        }
      }
      @Controller()
      class Routes {
        @Post()
        @UseGuards(...(where === 'method' ? [Password] : []))
        @RateLimit({ max: 5, window: '1m' })
        login() {}
      }
      const providers = where === 'global' ? [{ provide: APP_GUARD, useClass: Password }] : [];
      const { post } = await start(Routes, {}, { providers });
      expect(await statuses(6, () => post('/'))).toEqual([401, 401, 401, 401, 401, 429]);
      expect(checks).toBe(5);
    });

    it('keeps what an earlier point charged, and one decorator together', async () => {
      const valid = {
        transform: (dto) => (dto.to ? dto : Promise.reject(new BadRequestException())),
      };
      @Controller()
      class Routes {
        @Post()
        @RateLimit({ name: 'early', max: 10, window: '1m' })
        @RateLimit(
          { key: '#dto.to', max: 1, window: '1m' },
          { name: 'late', max: 10, window: '1m' },
        )
        send(@Body(valid) dto) {}
      }
      const { post, limiter } = await start(Routes);
      const bodies = [{ to: 'a' }, { to: 'a' }, {}];
      expect(await statuses(3, (i) => post('/', bodies[i]))).toEqual([201, 429, 400]);
      const left = async (name) => (await limiter.peek({ name, ip: '127.0.0.1' })).remaining;
      expect([await left('early'), await left('late')]).toEqual([7, 9]);
    });

    it('charges once if the enhancers are also bound by hand', async () => {
      @Controller()
      @UseGuards(RateLimitGuard)
      @UseInterceptors(RateLimitInterceptor)
      @UseFilters(RateLimitExceptionFilter)
      class Routes {
        @Get(':id')
        @RateLimit({ max: 1, window: '1m' })
        @RateLimit({ key: '$user.id', max: 1, window: '1m' })
        @RateLimit({ key: '#id', max: 1, window: '1m' })
        one(@Param('id') id) {}
      }
      const configure = (app) =>
        app
          .useGlobalGuards(app.get(RateLimitGuard))
          .useGlobalInterceptors(app.get(RateLimitInterceptor));
      const { get } = await start(Routes, {}, { configure });
      expect(await statuses(2, () => get('/1'))).toEqual([200, 429]);
    });

    it('hands the method its own arguments, and leaves direct calls alone', async () => {
      @Controller()
      class Routes {
        @Get(':id')
        @RateLimit({ key: '#id', max: 1, window: '1m' })
        one(@Param('id', ParseIntPipe) id: number, extra = 'default', ...rest) {
          return [id, extra, rest];
        }
      }
      const { get, app } = await start(Routes);
      expect((await get('/7')).body).toEqual([7, 'default', []]);
      expect(app.get(Routes).one(7)).toEqual([7, 'default', []]);
    });
  });

  describe('module, class and method rules', () => {
    @Controller()
    @RateLimit({ max: 2, window: '1m' })
    class Routes {
      @Get('a') a() {}
      @Get('b') b() {}
      @Get('free') @SkipRateLimit() free() {}
      @Get('no-api') @SkipRateLimit('api') noApi() {}
      @Get('own') @SkipRateLimit() @RateLimit({ max: 1, window: '1m' }) own() {}
      @Get('twice') @RateLimit('api') twice() {}
    }
    const options = { policies: { api: { max: '3', window: '60000' } }, global: ['api'] };

    it('add up, with a class budget for each method and one global budget', async () => {
      const { get } = await start(Routes, options);
      expect(await statuses(3, () => get('/a'))).toEqual([200, 200, 429]);
      expect(await statuses(2, () => get('/b'))).toEqual([200, 429]);
      expect(await statuses(4, () => get('/free'))).toEqual([200, 200, 200, 200]);
      expect(await statuses(3, () => get('/no-api'))).toEqual([200, 200, 429]);
      expect(await statuses(2, () => get('/own'))).toEqual([200, 429]);
    });

    it('charge a policy once though two levels name it', async () => {
      const { get, limiter } = await start(Routes, options);
      await get('/twice');
      expect((await limiter.peek({ name: 'api', ip: '127.0.0.1' })).remaining).toBe(2);
    });

    it.each([false, ' FALSE '])('are all off under enabled: %p', async (enabled) => {
      const { get, limiter } = await start(Routes, { ...options, enabled, redis: undefined });
      expect(await statuses(3, () => get('/own'))).toEqual([200, 200, 200]);
      expect((await limiter.consume({ name: 'x', max: 0, window: '1s' })).allowed).toBe(true);
    });
  });
});

describe('budgets', () => {
  const namesOf = async (controllers, path) => {
    const names = [];
    const onEvent = (event) => names.push(...event.decision.limits.map(({ name }) => name));
    await (await startApp({ controllers, options: { onEvent } })).get(path);
    return names;
  };
  const controller = (path, ...rules) => {
    @Controller(path)
    class Users {
      @Get()
      @RateLimit(...rules)
      list() {}
    }
    return Users;
  };
  const minute = { max: 1, window: '1m' };

  it('have readable names that outlast other rules and a new max', async () => {
    expect(await namesOf([controller('', minute)], '/')).toEqual(['Users.list/ip/1m']);
    const others = [
      { max: 5, window: '1h' },
      { ...minute, key: '$query.q' },
      { ...minute, shadow: true },
    ];
    expect(await namesOf([controller('', ...others, { ...minute, max: 9 })], '/')).toEqual([
      'Users.list/ip/1h',
      'Users.list/query.q/1m',
      'Users.list/ip/1m/shadow',
      'Users.list/ip/1m',
    ]);
  });

  it('stay apart for like rules, whatever their order', async () => {
    const like = [minute, { ...minute, max: 2 }];
    const names = await namesOf([controller('', ...like)], '/');
    expect(new Set(names).size).toBe(2);
    expect(await namesOf([controller('', ...like.reverse())], '/')).toEqual(names.reverse());
  });

  it('stay apart for classes that share a name', async () => {
    const { get } = await startApp({
      controllers: [controller('a', minute), controller('b', minute)],
    });
    expect(await statuses(3, (i) => get(i === 1 ? '/b' : '/a'))).toEqual([200, 200, 429]);
  });

  it('are shared by a fixed key', async () => {
    const everyone = { key: 'everyone', max: 3, window: '1m' };
    const { get } = await startApp({
      controllers: [controller('a', everyone), controller('b', everyone)],
    });
    expect(await statuses(4, (i) => get(i === 1 ? '/b' : '/a'))).toEqual([200, 200, 200, 429]);
  });
});

it('takes options from forRootAsync, even through a provider that is itself limited', async () => {
  @Injectable()
  class Settings {
    max = 1;
    @RateLimit({ max: 1, window: '1m' })
    async reload() {}
  }
  @Module({ providers: [Settings], exports: [Settings] })
  class SettingsModule {}
  const limits = RateLimitModule.forRootAsync({
    imports: [SettingsModule],
    inject: [Settings],
    useFactory: async ({ max }: Settings) => ({ policies: { one: { max, window: '1m' } } }),
  });
  @Module({ imports: [limits] })
  class AppModule {}
  const app = await NestFactory.createApplicationContext(AppModule, {
    logger: false,
    abortOnError: false,
  });
  afterTest(() => app.close());
  expect((await app.get(RateLimiter).consume({ name: 'one', key: 'k' })).max).toBe(1);
  await app.get(Settings).reload();
  await expect(app.get(Settings).reload()).rejects.toThrow(RateLimitException);
});
