import { Body, Controller, Get, Injectable, Module, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { fromUser, RateLimit, RateLimitModule, SkipRateLimit } from 'nestjs-ratelimit';
import { afterTest, startApp, startContext, statuses } from '../../support/apps.js';

const minute = { max: 1, window: '1m' };

function sms(...rules) {
  @Controller()
  class Sms {
    @Post()
    @RateLimit(...rules)
    send(@Body('phone') phone) {}
  }
  return { controllers: [Sms] };
}

function boot(metadata) {
  @Module(metadata)
  class AppModule {}
  return NestFactory.createApplicationContext(AppModule, { logger: false, abortOnError: false });
}

describe('a bad rule stops the boot with its place and a remedy', () => {
  it.each<any>([
    [{ max: -1 }, /max is -1\. Give a whole number/],
    [{ max: 1.5 }, /max is 1\.5/],
    [{ max: undefined }, /max is undefined/],
    [{ max: '' }, /max is ""/],
    [{ max: NaN }, /max is NaN/],
    [{ max: '$ip' }, /no number/],
    [{ cost: 0 }, /cost is 0/],
    [{ window: 60 }, /ambiguous\. Write '60s' or '60ms'/],
    [{ window: '3600' }, /ambiguous/],
    [{ window: 'soon' }, /Give a duration/],
    [{ window: '0s' }, /Give a duration/],
    [{ window: undefined }, /window is undefined/],
    [{ block: 30 }, /block is 30, which is ambiguous/],
    [{ limit: 5 }, /unknown option "limit"\. Did you mean "max"/],
    [{ widow: '1m' }, /unknown option "widow"\. Did you mean "window"/],
    [{ algorithm: 'leaky' }, /Use one of 'sliding-window'/],
    [{ burst: 5 }, /burst belongs to a bucket/],
    [{ algorithm: 'concurrency' }, /has no window/],
    [{ wait: '1s', block: '1s' }, /Keep one/],
    [{ skip: true }, /skip is true\. Give a function/],
    [{ finalCost: 3 }, /finalCost is 3/],
    [{ key: '#dto.phone' }, /names no parameter of this method, which has #phone/],
    [{ key: '#p1' }, /names no parameter/],
    [{ key: '#phone.trim()' }, /not a property path/],
    [{ key: '$cookies.id' }, /not a source/],
    [{ key: '$headers' }, /not a source/],
    [{ key: 'IP' }, /Write '\$IP'/],
    [{ key: 'user.id' }, /Write '\$user\.id'/],
    [{ key: 'req.ip' }, /Write '\$ip'/],
    [{ key: 'phone' }, /Write '#phone'/],
    [{ key: '' }, /key is ""/],
    [{ key: [] }, /key is an array/],
    [{ key: (phone, request) => request.ip }, /takes 2 argument\(s\), but the method has 1/],
  ])('%j', async (change, message) => {
    const booting = startContext({}, sms({ ...minute, ...change }));
    await expect(booting).rejects.toThrow(/^Sms\.send: /);
    await expect(booting).rejects.toThrow(message);
  });

  it.each<any>([
    [[], /has no rule/],
    [['serch'], /no policy "serch".*search/],
    [[null], /Give an object/],
    [[{ ...minute, name: 'search', window: '1h' }], /"search" is used with both 1m and 1h/],
    [[{ ...minute, name: 'search', algorithm: 'fixed-window' }], /both 1m and 1m\/fixed-window/],
    [[{ ...minute, name: 'search', shadow: true }], /both 1m and 1m\/shadow/],
  ])('the arguments %j', async (rules, message) => {
    await expect(startContext({ policies: { search: minute } }, sms(...rules))).rejects.toThrow(
      message,
    );
  });

  it('also under enabled: false', async () => {
    await expect(startContext({ enabled: false }, sms({ max: 1 }))).rejects.toThrow(/window/);
  });

  it('an unknown name to skip', async () => {
    @Controller()
    class Health {
      @Get() @SkipRateLimit('apy') check() {}
    }
    const options = { global: [{ ...minute, name: 'api' }] };
    await expect(startContext(options, { controllers: [Health] })).rejects.toThrow(
      /Health\.check: .*"apy".*api/,
    );
  });
});

describe('a rule that nothing would enforce stops the boot', () => {
  it.each<any>(['$ip', '$user.id', fromUser((user) => user.id)])(
    '%p on a provider',
    async (key) => {
      @Injectable()
      class Mailer {
        @RateLimit({ ...minute, key }) async send() {}
      }
      await expect(startContext({}, { providers: [Mailer] })).rejects.toThrow(
        /Mailer\.send: .*no request/,
      );
    },
  );

  it.each(['class', 'factory', 'slow factory', 'value'])(
    'a synchronous method of a %s provider',
    async (kind) => {
      class Mailer {
        @RateLimit(minute) count(): number {
          return 1;
        }
      }
      const provider = {
        class: Mailer,
        factory: { provide: 'mailer', useFactory: () => new Mailer() },
        'slow factory': {
          provide: 'mailer',
          useFactory: () => new Promise((done) => setTimeout(done, 20, new Mailer())),
        },
        value: { provide: 'mailer', useValue: new Mailer() },
      }[kind];
      await expect(startContext({}, { providers: [provider] })).rejects.toThrow(
        /Mailer\.count: .*Make it async/,
      );
    },
  );

  it('a class without handlers', async () => {
    @RateLimit(minute)
    class Mailer {}
    await expect(startContext({}, { providers: [Mailer] })).rejects.toThrow(
      /Mailer: .*Put it on the methods/,
    );
  });

  it('a static method', () => {
    expect(() => {
      class Mailer {
        @RateLimit(minute) static async send() {}
      }
      return Mailer;
    }).toThrow(/Mailer\.send: .*instance method/);
  });

  it('a missing forRoot', async () => {
    await expect(boot(sms(minute))).rejects.toThrow(/Sms\.send: .*RateLimitModule\.forRoot\(\)/);
    await expect(boot({ imports: [RateLimitModule] })).rejects.toThrow(/forRoot\(\)/);
  });

  it('a second forRoot', async () => {
    const imports = [RateLimitModule.forRoot({ prefix: 'other' })];
    await expect(startContext({}, { imports })).rejects.toThrow(/import it once/);
  });
});

describe('module options', () => {
  it.each<any>([
    [{ reddis: 'x' }, /unknown option "reddis"/],
    [{ prefix: '{app}' }, /without braces/],
    [{ headers: 'draft' }, /Use one of/],
    [{ timeout: 2 }, /timeout is 2/],
    [{ enabled: 'maybe' }, /enabled is "maybe"/],
    [{ ipv6Prefix: 129 }, /1 to 128/],
    [{ clock: () => undefined }, /Return milliseconds/],
    [{ global: minute }, /Give a list/],
    [{ global: ['nope'] }, /global\[0\]: there is no policy/],
    [{ policies: { a: { max: 1 } } }, /Policy "a": window/],
    [{ redis: 'http://u:secret@127.0.0.1' }, /^(?!.*secret).*not a Redis URL/],
  ])('refuses %j', async (options, message) => {
    await expect(startContext(options)).rejects.toThrow(message);
  });

  it.each([undefined, '', ' '])(
    'warns of redis: %p, and refuses it in production',
    async (redis) => {
      expect((await startContext({ redis })).logs).toEqual([
        expect.stringMatching(/redis is empty/),
      ]);
      afterTest(() => (process.env.NODE_ENV = 'test'));
      process.env.NODE_ENV = 'production';
      await expect(startContext({ redis })).rejects.toThrow(/redis is empty/);
      expect((await startContext()).logs).toEqual([]);
    },
  );
});

it('reads settings as people type them', async () => {
  const rule = {
    max: ' 2 ',
    window: ' 15 Minutes ',
    algorithm: 'Token Bucket',
    burst: '2',
    shadow: 'false',
  };
  const { post } = await startApp(sms(rule));
  expect(await statuses(3, () => post('/'))).toEqual([201, 201, 429]);
  expect((await post('/')).body.retryAfter).toBe(450);
});
