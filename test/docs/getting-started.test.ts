// The steps of docs/getting-started.md.
import { Controller, Get, Logger, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import type { NestExpressApplication } from '@nestjs/platform-express';
import { Test } from '@nestjs/testing';
import { RATE_LIMIT_OPTIONS, RateLimit, RateLimiter, RateLimitModule } from 'nestjs-ratelimit';
import { afterTest, statuses } from '../support/apps.js';
import { describeWithRedis, useRedis } from '../support/redis.js';

@Controller()
class HelloController {
  @Get('hello')
  @RateLimit({ max: 2, window: '1m' })
  hello() {
    return 'Hello';
  }
}

@Module({
  imports: [RateLimitModule.forRoot()],
  controllers: [HelloController],
})
class AppModule {}

async function listen(app) {
  afterTest(() => app.close());
  await app.listen(0, '127.0.0.1');
  const url = `${await app.getUrl()}/hello`;
  return (headers = {}) => fetch(url, { headers });
}

beforeAll(() => Logger.overrideLogger(false));

it('gives the answer that the page shows', async () => {
  const hello = await listen(await NestFactory.create(AppModule));
  await statuses(2, () => hello());
  const response = await hello();
  expect(Object.fromEntries(response.headers)).toMatchObject({
    'retry-after': '60',
    'x-ratelimit-limit': '2',
    'x-ratelimit-remaining': '0',
    'x-ratelimit-reset': '60',
    'cache-control': 'no-store',
  });
  expect(await response.json()).toMatchObject({ statusCode: 429, retryAfter: 60 });
});

describeWithRedis('with Redis', () => {
  const redis = useRedis();

  it('shares the limit between instances', async () => {
    process.env.REDIS_URL = redis.url;
    afterTest(() => delete process.env.REDIS_URL);

    const limits = RateLimitModule.forRootAsync({
      useFactory: () => ({ redis: process.env.REDIS_URL, prefix: 'my-app' }),
    });

    @Module({ imports: [limits], controllers: [HelloController] })
    class OnRedis {}
    const one = await listen(await NestFactory.create(OnRedis));
    const other = await listen(await NestFactory.create(OnRedis));
    expect(await statuses(3, (i) => (i === 1 ? other() : one()))).toEqual([200, 200, 429]);
  });
});

it('closes on SIGTERM', async () => {
  const before = process.listenerCount('SIGTERM');
  const app = await NestFactory.create(AppModule);
  app.enableShutdownHooks();

  await listen(app);
  expect(process.listenerCount('SIGTERM')).toBe(before + 1);
});

it('tells clients behind a proxy apart', async () => {
  const app = await NestFactory.create<NestExpressApplication>(AppModule);
  app.set('trust proxy', 1); // One proxy stands in front of the app.

  const hello = await listen(app);
  const from = (address: string) => hello({ 'x-forwarded-for': address });
  expect(await statuses(3, () => from('192.0.2.1'))).toEqual([200, 200, 429]);
  expect((await from('192.0.2.2')).status).toBe(200);
});

it('refuses the third call in a minute', async () => {
  let now = Date.now();
  const module = await Test.createTestingModule({ imports: [AppModule] })
    .overrideProvider(RATE_LIMIT_OPTIONS)
    .useValue({ clock: () => now })
    .compile();
  const app = module.createNestApplication();
  await app.listen(0, '127.0.0.1');
  const url = `${await app.getUrl()}/hello`;
  const hello = async () => (await fetch(url)).status;

  expect([await hello(), await hello(), await hello()]).toEqual([200, 200, 429]);
  now += 60_000;
  expect(await hello()).toBe(200);
  await app.close();
});

it('switches all limits off in an e2e test', async () => {
  const module = await Test.createTestingModule({ imports: [AppModule] })
    .overrideProvider(RATE_LIMIT_OPTIONS)
    .useValue({ enabled: false })
    .compile();

  const hello = await listen(module.createNestApplication());
  expect(await statuses(3, () => hello())).toEqual([200, 200, 200]);
});

it('lets a mock of the limiter decide', async () => {
  const module = await Test.createTestingModule({ imports: [AppModule] })
    .overrideProvider(RateLimiter)
    .useValue({ consume: async () => ({ allowed: true }) })
    .compile();

  const hello = await listen(module.createNestApplication());
  expect(await statuses(3, () => hello())).toEqual([200, 200, 200]);
});
