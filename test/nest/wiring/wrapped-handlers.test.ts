import { CacheInterceptor, CacheModule } from '@nestjs/cache-manager';
import {
  Controller,
  Get,
  Inject,
  Injectable,
  Module,
  Param,
  Scope,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { APP_INTERCEPTOR, LazyModuleLoader, NestFactory } from '@nestjs/core';
import { MessagePattern, Payload } from '@nestjs/microservices';
import { initContract } from '@ts-rest/core';
import { TsRestHandler, tsRestHandler } from '@ts-rest/nest';
import { RateLimit, RateLimitException, SkipRateLimit } from 'nestjs-ratelimit';
import { of } from 'rxjs';
import {
  ADAPTERS,
  afterTest,
  rootModule,
  startApp,
  startContext,
  statuses,
} from '../../support/apps.js';
import { proxyClient } from '../transports/clients.js';
import { startMicroservice, tcpOptions } from '../transports/kits.js';

const ONCE = { max: 1, window: '1m' };
const signIn = (app) =>
  app.useGlobalGuards({
    canActivate(context) {
      const request = context.getArgByIndex(0);
      request.user = { id: request.headers.user };
      return true;
    },
  });

/** Gives a new anonymous function each time that a method is read, as tracing libraries do. */
function trace(instance: any) {
  if (typeof instance !== 'object' || !instance) return instance;
  return new Proxy(instance, {
    get(target, name) {
      const member = target[name];
      if (typeof member !== 'function' || name === 'constructor') return member;
      return (...args) => member.apply(target, args);
    },
  });
}

/** Puts a wrapper of each method on the instance itself. */
function traceInPlace(instance: any) {
  if (typeof instance !== 'object' || !instance || instance instanceof Map) return instance;
  const members = Object.getOwnPropertyDescriptors(Object.getPrototypeOf(instance) ?? {});
  for (const [name, { value }] of Object.entries(members)) {
    if (typeof value !== 'function' || name in Object.prototype) continue;
    instance[name] = (...args) => value.apply(instance, args);
  }
  return instance;
}

describe.each([Scope.DEFAULT, Scope.REQUEST])('routes in scope %i', (scope) => {
  function routes(wrap?: (method) => unknown) {
    @Controller({ scope })
    class Routes {
      constructor() {
        if (!wrap) return;
        for (const name of ['global', 'user', 'argument']) this[name] = wrap(this[name].bind(this));
      }
      @Get('global') global() {}
      @Get('user') @SkipRateLimit() @RateLimit({ key: '$user.id', ...ONCE }) user() {}
      @Get('argument/:id') @SkipRateLimit() @RateLimit({ key: '#id', ...ONCE }) argument(
        @Param('id') id,
      ) {
        return id;
      }
    }
    return Routes;
  }

  async function expectLimits(url: string) {
    const get = (path: string, user = '') => fetch(url + path, { headers: { user } });
    expect(await statuses(2, () => get('/global'))).toEqual([200, 429]);
    expect(await statuses(3, (i) => get('/user', 'aab'[i]))).toEqual([200, 429, 200]);
    expect(await statuses(3, (i) => get(`/argument/${'aab'[i]}`))).toEqual([200, 429, 200]);
    expect(await (await get('/argument/c')).text()).toBe('c');
  }

  test.each<[string, any]>([
    ['binds', (method) => method],
    [
      'wraps',
      (method) =>
        (...args) =>
          method(...args),
    ],
    ['wraps with fewer arguments', (method) => (first) => method(first)],
  ])('keep their limits when the constructor %s them', async (_name, wrap) => {
    const { url } = await startApp({
      controllers: [routes(wrap)],
      options: { global: [ONCE] },
      configure: signIn,
    });
    await expectLimits(url);
  });

  test.each([trace, traceInPlace])(
    'keep their limits under the instanceDecorator %p',
    async (decorator) => {
      const module = rootModule({ global: [ONCE] }, { controllers: [routes()] });
      const options = { logger: false as const, forceCloseConnections: true, abortOnError: false };
      const app = await NestFactory.create(module, {
        ...options,
        instrument: { instanceDecorator: decorator },
      });
      afterTest(() => app.close());
      signIn(app);
      await app.listen(0, '127.0.0.1');
      await expectLimits(await app.getUrl());
    },
  );
});

class Partner {
  @RateLimit(ONCE) async call() {}
}

async function expectLimited(partner: Partner) {
  await partner.call();
  await expect(partner.call()).rejects.toThrow(RateLimitException);
}

test('message handlers and providers keep their limits under instrument.instanceDecorator', async () => {
  @Controller()
  class Jobs {
    @MessagePattern('plain') @RateLimit(ONCE) plain() {
      return 'ok';
    }
    @MessagePattern('keyed') @RateLimit({ key: '#id', ...ONCE }) keyed(@Payload('id') id) {
      return 'ok';
    }
  }
  const server = await tcpOptions();
  const app = await NestFactory.createMicroservice(
    rootModule({}, { controllers: [Jobs], providers: [Partner] }),
    {
      ...(server as object),
      logger: false,
      abortOnError: false,
      instrument: { instanceDecorator: trace },
    },
  );
  afterTest(() => app.close());
  await app.listen();
  const call = proxyClient(server);
  for (const pattern of ['plain', 'keyed']) {
    const replies = [await call(pattern, { id: 1 }), await call(pattern, { id: 1 })];
    expect(replies).toMatchObject([{ value: 'ok' }, { error: { statusCode: 429 } }]);
  }
  await expectLimited(app.get(Partner));
});

describe.each([Scope.DEFAULT, Scope.REQUEST])('a message handler in scope %i', (scope) => {
  test.each<[string, any]>([
    ['a proxy', trace],
    ['a wrapper on the instance', traceInPlace],
    ['its constructor', undefined],
  ])('keeps its rules ahead of a cache when %s wraps it', async (_name, instanceDecorator) => {
    @Controller({ scope })
    @UseGuards({ canActivate: (context) => !!(context.getArgByIndex(1).user = { id: 'ann' }) })
    @UseInterceptors({
      intercept: (context, next) => (context.getArgByIndex(0).id ? next.handle() : of('cached')),
    })
    class Jobs {
      constructor() {
        if (instanceDecorator) return;
        const keyed = this.keyed.bind(this);
        this.keyed = (id) => keyed(id);
        this.path = this.path.bind(this);
        this.user = this.user.bind(this);
      }
      @MessagePattern('path') @RateLimit({ key: '$path', ...ONCE }) path() {}
      @MessagePattern('user') @RateLimit({ key: '$user.id', ...ONCE }) user() {}
      @MessagePattern('keyed') @RateLimit({ key: '#id', ...ONCE }) keyed(@Payload('id') id) {
        return id;
      }
    }
    const server = await tcpOptions();
    const instrument = instanceDecorator && { instanceDecorator };
    await startMicroservice({ ...server, instrument }, { controllers: [Jobs] });
    const call = proxyClient(server);
    for (const [pattern, id] of [['path'], ['user'], ['keyed', 'a'], ['keyed', 'b']]) {
      const replies = [await call(pattern, { id }), await call(pattern, { id })];
      expect(replies).toMatchObject([{ value: id ?? 'cached' }, { error: { statusCode: 429 } }]);
    }
  });
});

describe('a lazy module', () => {
  async function load(providers: any[]) {
    @Module({ providers })
    class Lazy {}
    const { app } = await startContext();
    return app.get(LazyModuleLoader).load(() => Lazy);
  }

  test.each<[string, () => object]>([
    ['class', () => ({ useClass: Partner })],
    ['value', () => ({ useValue: new Partner() })],
    ['factory', () => ({ useFactory: async () => new Partner() })],
    ['transient factory', () => ({ useFactory: () => new Partner(), scope: Scope.TRANSIENT })],
  ])('has its %s provider limited', async (_name, provider) => {
    @Injectable()
    class User {
      constructor(@Inject('partner') readonly partner) {}
    }
    await expectLimited(
      (await load([{ provide: 'partner', ...provider() }, User])).get(User).partner,
    );
  });

  test('fails to load with a bad rule', async () => {
    class Broken {
      @RateLimit({ key: '#nobody', ...ONCE }) async call() {}
    }
    await expect(load([{ provide: 'broken', useFactory: () => new Broken() }])).rejects.toThrow(
      'Broken.call',
    );
  });
});

test.each(['class', 'global'])('a %s CacheInterceptor hides no $user rule', async (level) => {
  @Controller()
  @UseInterceptors(...(level === 'class' ? [CacheInterceptor] : []))
  class Routes {
    runs = 0;
    @Get() @RateLimit({ key: '$user.id', max: 2, window: '1m' }) report() {
      return ++this.runs;
    }
  }
  const { app, get } = await startApp({
    imports: [CacheModule.register()],
    controllers: [Routes],
    providers: level === 'global' ? [{ provide: APP_INTERCEPTOR, useClass: CacheInterceptor }] : [],
    configure: signIn,
  });
  expect(await statuses(3, () => get('/', { user: 'ann' }))).toEqual([200, 200, 429]);
  expect(app.get(Routes).runs).toBe(1);
});

describe.each(ADAPTERS)('a ts-rest multi-route handler on %s', (adapter) => {
  const c = initContract();
  const responses = { 200: c.type<{ tokens: number }>() };
  const contract = c.router({
    list: { method: 'GET', path: '/posts', responses },
    one: { method: 'GET', path: '/posts/:id', responses },
  });
  const answer = async () => ({ status: 200 as const, body: { tokens: 7 } });
  const implementation = () => tsRestHandler(contract, { list: answer, one: answer });

  function controller(...decorators: any[]) {
    @Controller()
    class Posts {
      async handler() {
        return implementation();
      }
    }
    const descriptor = Object.getOwnPropertyDescriptor(Posts.prototype, 'handler');
    Object.defineProperty(
      Posts.prototype,
      'handler',
      Reflect.decorate(decorators, Posts.prototype, 'handler', descriptor),
    );
    return Posts;
  }

  describe.each(['above', 'below'])('with a decorator %s', (place) => {
    const start = (decorator, options = {}) => {
      const decorators = [decorator, TsRestHandler(contract)];
      if (place === 'below') decorators.reverse();
      return startApp({
        adapter,
        options,
        trustProxy: true,
        controllers: [controller(...decorators)],
      });
    };

    test('has a budget for each route and client', async () => {
      const { get } = await start(RateLimit(ONCE));
      const from = (path: string, host: number) =>
        get(path, { 'x-forwarded-for': `192.0.2.${host}` });
      expect(await statuses(3, (i) => from('/posts', [1, 1, 2][i]))).toEqual([200, 429, 200]);
      expect(await statuses(2, () => from('/posts/1', 1))).toEqual([200, 429]);
    });

    test('gives finalCost the body of the answer', async () => {
      const rule = {
        name: 'n',
        key: 'all',
        max: 99,
        window: '1m',
        finalCost: (body) => body.tokens,
      };
      const { get, limiter } = await start(RateLimit(rule));
      await get('/posts');
      expect((await limiter.peek({ name: 'n' })).used).toBe(7);
    });

    test('can skip global rules', async () => {
      const { get } = await start(SkipRateLimit(), { global: [ONCE] });
      expect(await statuses(2, () => get('/posts'))).toEqual([200, 200]);
    });
  });
});
