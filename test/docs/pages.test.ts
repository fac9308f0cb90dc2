// The examples that open the manual's pages, and the smaller ones within them.
import { once } from 'node:events';
import { finished, Readable } from 'node:stream';
import { Body, Controller, Get, Injectable, Module, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ClientProxyFactory, EventPattern, Payload, Transport } from '@nestjs/microservices';
import { Redis } from 'ioredis';
import {
  type Decision,
  RateLimit,
  RateLimitDecision,
  RateLimiter,
  RateLimitException,
  type RateLimitModuleOptions,
} from 'nestjs-ratelimit';
import { RateLimitAdminModule } from 'nestjs-ratelimit/admin';
import {
  afterTest,
  fakeClock,
  rootModule,
  startApp,
  startContext,
  statuses,
} from '../support/apps.js';
import { describeWithRedis, freePort, HOST, until, useRedis } from '../support/redis.js';

it('algorithms: a bucket admits its burst, and then its rate', async () => {
  @Controller()
  class SearchController {
    @Get('search')
    @RateLimit({ algorithm: 'token-bucket', max: 2, window: '1s', burst: 10 })
    search() {}
  }
  const clock = fakeClock();
  const { get } = await startApp({ options: { clock }, controllers: [SearchController] });
  expect((await statuses(11, () => get('/search'))).indexOf(429)).toBe(10);
  clock.advance(500);
  expect(await statuses(2, () => get('/search'))).toEqual([200, 429]);
});

it('algorithms: a day ends at midnight in its time zone', async () => {
  @Controller()
  class ExportsController {
    @Get()
    @RateLimit({ key: '$headers.x-api-key', max: 100, period: 'day', timeZone: 'Europe/Berlin' })
    export() {}
  }
  const options = { clock: fakeClock(Date.UTC(2030, 0, 1, 22)) };
  const { get } = await startApp({ options, controllers: [ExportsController] });
  expect((await get('/', { 'x-api-key': 'k' })).headers['x-ratelimit-reset']).toBe('3600');
});

it('algorithms: a slot is freed at the end of its block', async () => {
  const { limiter } = await startContext();

  async function exportFor(tenant: string) {
    const slot = { name: 'export', key: tenant, algorithm: 'concurrency', max: 2 } as const;
    await using decision = await limiter.consume(slot);
    if (!decision.allowed) throw new RateLimitException(decision);
    // The slot is held until the function ends.
  }

  const ends = await Promise.allSettled(['a', 'a', 'a'].map(exportFor));
  expect(ends.map(({ status }) => status)).toEqual(['fulfilled', 'fulfilled', 'rejected']);
  expect((await limiter.peek({ name: 'export', key: 'a' })).remaining).toBe(2);
});

it('keys: one identity has one budget', async () => {
  @Controller()
  class AccountController {
    @Post('password-reset')
    @RateLimit({ key: '#dto.email', max: 3, window: '1h' })
    reset(@Body() dto: { email: string }) {}

    @Post('invite')
    @RateLimit({
      key: '#dto.email',
      normalize: (email) => email.toLowerCase().replace(/\+[^@]*@/, '@'),
      secret: true,
      max: 1,
      window: '1d',
    })
    invite(@Body() dto: { email: string }) {}
  }
  const { post } = await startApp({ controllers: [AccountController] });
  const send = (path: string, emails: string[]) =>
    statuses(emails.length, (i) => post(path, { email: emails[i] }));
  const spellings = ['ann@example.com', ' Ann@Example.com', 'ánn@example.com', 'ANN@example.com'];
  expect(await send('/password-reset', spellings)).toEqual([201, 201, 201, 429]);
  expect(await send('/invite', ['ann@example.com', 'Ann+1@example.com'])).toEqual([201, 429]);
});

it('keys: a header gives the client address', async () => {
  const options: RateLimitModuleOptions = { clientAddress: '$headers.cf-connecting-ip' };

  @Controller()
  class Routes {
    @Get() @RateLimit({ max: 1, window: '1m' }) home() {}
  }
  const { get } = await startApp({ options, controllers: [Routes] });
  const addresses = ['192.0.2.1', '192.0.2.2', '192.0.2.1'];
  const from = (i: number) => get('/', { 'cf-connecting-ip': addresses[i] });
  expect(await statuses(3, from)).toEqual([200, 200, 429]);
});

it('responses: a rule sets its message and headers', async () => {
  @Controller()
  class ReportsController {
    @Get('reports')
    @RateLimit({
      max: 1,
      window: '1m',
      message: ({ max }) => `You can ask for ${max} report a minute.`,
      headers: ({ remaining }) => ({ 'Reports-Left': remaining }),
    })
    reports() {}
  }
  const { get } = await startApp({ controllers: [ReportsController] });
  await get('/reports');
  expect(await get('/reports')).toMatchObject({
    headers: { 'reports-left': '0', 'retry-after': '60' },
    body: { message: 'You can ask for 1 report a minute.' },
  });
});

it('recipes: a stream that is left early is charged what it used', async () => {
  async function* complete() {
    for (let i = 0; i < 2000; i++) yield { text: 'ten bytes ', usage: undefined };
    yield { text: '', usage: { totalTokens: 5200 } };
  }

  @Injectable()
  class Assistant {
    @RateLimit({
      name: 'tokens',
      key: '#userId',
      max: 100_000,
      window: '1d',
      cost: 100,
      finalCost: (chunk, soFar) => chunk.usage?.totalTokens ?? soFar + chunk.text.length / 4,
    })
    async *answer(userId: string) {
      yield* complete();
    }
  }

  const { app, limiter } = await startContext({}, { providers: [Assistant] });
  async function usedAfterReading(user: string, characters: number) {
    for await (const { text } of app.get(Assistant).answer(user)) {
      if ((characters -= text.length) === 0) break;
    }
    await limiter.flush();
    return (await limiter.peek({ name: 'tokens', key: user })).used;
  }
  expect(await usedAfterReading('ann', 20_000)).toBe(5000);
  expect(await usedAfterReading('bob', Infinity)).toBe(5200);
});

it('recipes: a kept decision holds its slot until the stream ends', async () => {
  const startModel = async () => Readable.from(['Hello']);

  @Injectable()
  class Model {
    @RateLimit({ algorithm: 'concurrency', key: '#tenant', max: 2 })
    async open(tenant: string, @RateLimitDecision() decision?: Decision) {
      const stream = await startModel();
      decision.keep();
      finished(stream, () => decision.settle());
      return { stream };
    }
  }

  const model = (await startContext({}, { providers: [Model] })).app.get(Model);
  const [{ stream }] = [await model.open('acme'), await model.open('acme')];
  await expect(model.open('acme')).rejects.toThrow(RateLimitException);
  await Promise.all([once(stream, 'close'), stream.toArray()]);
  expect(await model.open('acme')).toHaveProperty('stream');
});

it('transports: one event waits, and another is dropped', async () => {
  const handled: string[] = [];

  @Controller()
  class Notifications {
    @EventPattern('sms')
    @RateLimit({ max: 10, window: '1s', wait: '5m' })
    sms(@Payload() text: string) {
      handled.push(text);
    }

    @EventPattern('typing')
    @RateLimit({ key: '#userId', max: 1, window: '1m', drop: true })
    typing(@Payload() userId: string) {
      handled.push(userId);
    }
  }

  const tcp = {
    transport: Transport.TCP,
    options: { host: HOST, port: await freePort() },
  } as const;
  const clock = fakeClock();
  const module = rootModule({ clock }, { controllers: [Notifications] });
  const app = await NestFactory.createMicroservice(module, { ...tcp, logger: false });
  afterTest(() => app.close());
  await app.listen();
  const client = ClientProxyFactory.create(tcp);
  afterTest(() => client.close());
  await client.connect();
  for (let i = 0; i < 3; i++) client.emit('typing', 'ann');
  for (let i = 0; i < 15; i++) client.emit('sms', 'hello');
  await until(() => handled.length === 11);
  clock.advance(1000);
  await until(() => handled.length === 16);
  expect(handled.filter((each) => each === 'ann')).toHaveLength(1);
});

it('errors: a refusal by a provider carries its decision', async () => {
  @Injectable()
  class SmsService {
    @RateLimit({ key: '#phone', max: 1, window: '1m' })
    async send(phone: string) {}
  }
  const { app } = await startContext({ clock: fakeClock() }, { providers: [SmsService] });
  const sms = app.get(SmsService);

  async function trySend(phone: string) {
    try {
      await sms.send(phone);
      return 'Sent.';
    } catch (error) {
      if (!(error instanceof RateLimitException)) throw error;
      return `Try again in ${error.retryAfter} s.`;
    }
  }

  expect([await trySend('1'), await trySend('1')]).toEqual(['Sent.', 'Try again in 60 s.']);
});

it('reference: a decorator and the limiter share a budget by name', async () => {
  @Controller()
  class SearchController {
    constructor(private readonly limiter: RateLimiter) {}

    @Get('search')
    @RateLimit({ name: 'search', key: 'everyone', max: 100, window: '1m' })
    search() {}

    @Get('searches-left')
    async left() {
      return (await this.limiter.peek({ name: 'search' })).remaining;
    }
  }

  const { get } = await startApp({ controllers: [SearchController] });
  await get('/search');
  expect(Number((await get('/searches-left')).body)).toBe(99);
});

it('metrics: a listener hears of each refusal', async () => {
  const lines: string[] = [];
  const logger = { warn: (line: string) => lines.push(line) };

  const options: RateLimitModuleOptions = {
    onEvent(event) {
      if (event.type === 'decision' && !event.decision.allowed) {
        logger.warn(`Refused by ${event.decision.name}`);
      }
    },
  };

  const { limiter } = await startContext(options);
  for (let i = 0; i < 2; i++) await limiter.consume({ name: 'sms', max: 1, window: '1m' });
  expect(lines).toEqual(['Refused by sms']);
});

it('operating: the page is behind its guard', async () => {
  class OperatorGuard {
    canActivate(context) {
      return context.switchToHttp().getRequest().headers.cookie === 'operator';
    }
  }

  @Module({
    imports: [RateLimitAdminModule.register({ path: 'admin/limits', guards: [OperatorGuard] })],
  })
  class OperationsModule {}

  const { get } = await startApp({ imports: [OperationsModule] });
  expect((await get('/admin/limits/api/rules')).status).toBe(403);
  expect((await get('/admin/limits/api/rules', { cookie: 'operator' })).status).toBe(200);
});

describeWithRedis('on Redis', () => {
  const redis = useRedis();

  it('redis: a URL and a client reach the same counters', async () => {
    const { url } = redis;

    const byUrl: RateLimitModuleOptions = { redis: url, prefix: 'shop' };
    const byClient: RateLimitModuleOptions = { redis: new Redis(url), prefix: 'shop' };

    afterTest(() => (byClient.redis as Redis).disconnect());
    const apps = [await startContext(byUrl), await startContext(byClient)];
    const limit = { name: 'n', max: 1, window: '1m' };
    expect((await apps[0].limiter.consume(limit)).allowed).toBe(true);
    expect((await apps[1].limiter.consume(limit)).allowed).toBe(false);
  });

  it('guarantees: two instances admit exactly the limit', async () => {
    const start = async () =>
      (await startContext({ redis: redis.url, prefix: 'exact', timeout: '5s' })).limiter;
    const instances = [await start(), await start()];

    const limit = { name: 'codes', key: 'ann', max: 5, window: '1m' };
    const calls = Array.from({ length: 100 }, (_, i) => instances[i % 2].consume(limit));
    const admitted = (await Promise.all(calls)).filter(({ allowed }) => allowed);
    expect(admitted).toHaveLength(5);
  });
});
