import { createMock } from '@golevelup/ts-jest';
import { jest } from '@jest/globals';
import { Controller, Get, Inject, Injectable, Param } from '@nestjs/common';
import { Test, type TestingModuleBuilder } from '@nestjs/testing';
import {
  RATE_LIMIT_OPTIONS,
  RateLimit,
  RateLimitDecision,
  RateLimiter,
  RateLimitException,
  RateLimitInterceptor,
  RateLimitModule,
  type RateLimitOptionsFactory,
  SkipRateLimit,
} from 'nestjs-ratelimit';
import { afterTest, statuses } from '../../support/apps.js';

// @golevelup/ts-jest looks for the global that Jest defines only for CommonJS.
Object.assign(globalThis, { jest });

const ONCE = { max: 1, window: '1m' };

@Injectable()
class Sms {
  @RateLimit({ key: '#phone', ...ONCE })
  async send(phone: string, @RateLimitDecision() decision?) {
    return `sent ${decision.remaining}`;
  }
}

@Controller()
class Routes {
  @Get('request') @RateLimit(ONCE) request() {}
  @Get('argument/:id') @RateLimit({ key: '#id', ...ONCE }) argument(@Param('id') id: string) {}
}

async function start(
  imports: any[],
  configure: (builder: TestingModuleBuilder) => unknown = () => {},
) {
  const builder = Test.createTestingModule({ imports, controllers: [Routes], providers: [Sms] });
  configure(builder);
  const app = (await builder.compile()).createNestApplication({
    logger: false,
    forceCloseConnections: true,
  });
  afterTest(() => app.close());
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();
  const twice = (path: string) => statuses(2, () => fetch(url + path));
  const both = async () => [...(await twice('/request')), ...(await twice('/argument/1'))];
  return { app, sms: app.get(Sms), twice, both };
}

const answering = (answer: object) => (builder: TestingModuleBuilder) =>
  builder.overrideProvider(RateLimiter).useValue({ consume: async () => answer });

test('the interceptor is bound to a handler with an argument key, and to no other', async () => {
  const { both } = await start([RateLimitModule.forRoot()]);
  const intercept = jest.spyOn(RateLimitInterceptor.prototype, 'intercept');
  afterTest(() => intercept.mockRestore());
  expect(await both()).toEqual([200, 429, 200, 429]);
  expect(intercept.mock.calls.map(([context]) => context.getHandler().name)).toEqual([
    'argument',
    'argument',
  ]);
});

test('a RateLimiter that allows lets everything pass, and its answer is the decision', async () => {
  const { sms, both } = await start(
    [RateLimitModule.forRoot()],
    answering({ allowed: true, remaining: 7 }),
  );
  expect(await both()).toEqual([200, 200, 200, 200]);
  expect([await sms.send('1'), await sms.send('1')]).toEqual(['sent 7', 'sent 7']);
});

test('a RateLimiter that refuses lets nothing pass', async () => {
  const { sms, both } = await start([RateLimitModule.forRoot()], answering({ allowed: false }));
  expect(await both()).toEqual([429, 429, 429, 429]);
  await expect(sms.send('1')).rejects.toThrow(RateLimitException);
});

class Options implements RateLimitOptionsFactory {
  createRateLimitOptions() {
    return { prefix: 'mine' };
  }
}

describe.each([
  ['forRoot', () => RateLimitModule.forRoot({ prefix: 'mine' })],
  ['forRootAsync', () => RateLimitModule.forRootAsync({ useClass: Options })],
])('RATE_LIMIT_OPTIONS of %s', (_name, limits) => {
  test('can be overridden', async () => {
    const { both } = await start([limits()], (builder) =>
      builder.overrideProvider(RATE_LIMIT_OPTIONS).useValue({ enabled: false }),
    );
    expect(await both()).toEqual([200, 200, 200, 200]);
  });

  test('can be injected', async () => {
    class Reader {
      constructor(@Inject(RATE_LIMIT_OPTIONS) readonly options) {}
    }
    const module = await Test.createTestingModule({
      imports: [limits()],
      providers: [Reader],
    }).compile();
    afterTest(() => module.close());
    expect(module.get(Reader).options).toEqual({ prefix: 'mine' });
  });
});

test('options that only say enabled: false do for decorators that name policies', async () => {
  @Controller()
  class Named {
    @Get() @RateLimit('strict') @SkipRateLimit('everyone') one() {}
  }
  const limits = RateLimitModule.forRoot({
    policies: { strict: ONCE },
    global: [{ name: 'everyone', ...ONCE }],
  });
  const { twice } = await start(
    [limits, { module: class Feature {}, controllers: [Named] }],
    (builder) => builder.overrideProvider(RATE_LIMIT_OPTIONS).useValue({ enabled: false }),
  );
  expect(await twice('/')).toEqual([200, 200]);
});

describe.each<[string, any]>([
  ['createMock', createMock],
  ['a fresh createMock', () => createMock()],
  ['an empty object', () => ({})],
  ['a stub of the class', (token) => Object.create(token.prototype ?? null)],
])('useMocker with %s', (_name, mocker) => {
  test('runs the methods unlimited without the module', async () => {
    const { sms, both } = await start([], (builder) => builder.useMocker(mocker));
    expect([await sms.send('1'), await sms.send('1')]).toEqual(['sent Infinity', 'sent Infinity']);
    expect(await both()).toEqual([200, 200, 200, 200]);
  });

  test('limits them with the module', async () => {
    const { sms, both } = await start([RateLimitModule.forRoot()], (builder) =>
      builder.useMocker(mocker),
    );
    expect(await sms.send('1')).toBe('sent 0');
    await expect(sms.send('1')).rejects.toThrow(RateLimitException);
    expect(await both()).toEqual([200, 429, 200, 429]);
  });
});
