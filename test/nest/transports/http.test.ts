import { PassThrough } from 'node:stream';
import {
  Body,
  Catch,
  Controller,
  Get,
  Injectable,
  Param,
  ParseIntPipe,
  Post,
  Query,
  Res,
  Sse,
  StreamableFile,
  UploadedFile,
  UseGuards,
  UseInterceptors,
  Version,
  VersioningType,
} from '@nestjs/common';
import { AuthGuard, PassportStrategy } from '@nestjs/passport';
import { FileInterceptor } from '@nestjs/platform-express';
import { fromRequest, RateLimit } from 'nestjs-ratelimit';
import { Strategy } from 'passport-local';
import { concat, map, NEVER, of, retry } from 'rxjs';
import { ADAPTERS, afterTest, fakeClock, startApp, statuses } from '../../support/apps.js';
import { until } from '../../support/redis.js';
import { gate } from '../../support/stores.js';
import { refusalBody } from './kits.js';

const ONCE = { max: 1, window: '1m' };
const BY_ID = { key: '#p0', ...ONCE };
const SLOT = { algorithm: 'concurrency', max: 1 } as const;

const signIn = {
  canActivate: (context) => !!(context.switchToHttp().getRequest().user = { id: 'ann' }),
};

/** A response whose body is still coming. */
async function open(url: string) {
  const controller = new AbortController();
  afterTest(() => controller.abort());
  const response = await fetch(url, { signal: controller.signal });
  return Object.assign(response, { hangUp: () => controller.abort() });
}

function form(fields: Record<string, string>) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.set(name, value);
  body.set('file', new Blob(['content']), 'file.txt');
  return { method: 'POST', body };
}

/** Replaces the method, as tracing and transaction decorators do. */
function Wrapped(keepsMetadata: boolean): MethodDecorator {
  return (_target, _name, descriptor: PropertyDescriptor) => {
    const method = descriptor.value;
    descriptor.value = async function (...args) {
      return { wrapped: await method.apply(this, args), count: args.length };
    };
    for (const key of keepsMetadata ? Reflect.getMetadataKeys(method) : []) {
      Reflect.defineMetadata(key, Reflect.getMetadata(key, method), descriptor.value);
    }
  };
}

describe.each(ADAPTERS)('HTTP on %s', (adapter) => {
  const start = (controllers, { options = {}, ...setup }: any = {}) =>
    startApp({ adapter, controllers, options: { clock: fakeClock(), ...options }, ...setup });

  describe('@Sse()', () => {
    test.each(['$ip', '$user.id', '#id'])('a rule on %s refuses with a real 429', async (key) => {
      @Controller()
      class Events {
        @Sse(':id')
        @UseGuards(signIn)
        @RateLimit({ key, ...ONCE })
        events(@Param('id') id: string) {
          return of({ data: id });
        }
      }
      const { get } = await start([Events]);
      expect(await get('/a')).toMatchObject({
        status: 200,
        headers: { 'x-ratelimit-remaining': '0' },
        body: expect.stringContaining('data: a'),
      });
      expect(await get('/a')).toMatchObject({
        status: 429,
        headers: { 'retry-after': '60' },
        body: refusalBody(60),
      });
    });

    test('a stream holds its slot until the client leaves', async () => {
      @Controller()
      class Events {
        @Sse() @RateLimit(SLOT) events() {
          return concat(of({ data: 'hi' }), NEVER);
        }
      }
      const { url } = await start([Events]);
      const holder = await open(url);
      expect([holder.status, (await open(url)).status]).toEqual([200, 429]);
      holder.hangUp();
      await until(async () => (await open(url)).status === 200);
    });
  });

  describe('@Res()', () => {
    test.each([true, false])(
      'with passthrough %s, the status decides what is a failure',
      async (passthrough) => {
        @Controller()
        class Login {
          @Get(':status')
          @RateLimit({ key: '#who', ...ONCE, count: 'failures' })
          login(
            @Param('status', ParseIntPipe) status: number,
            @Query('who') who: string,
            @Res({ passthrough }) response,
          ) {
            response.status(status);
            if (passthrough) return who;
            setImmediate(() => response.send(who));
          }
        }
        const { get } = await start([Login]);
        expect(await get('/200?who=ann')).toMatchObject({
          body: 'ann',
          headers: { 'x-ratelimit-limit': '1' },
        });
        expect(await statuses(3, (i) => get(`/${[200, 401, 200][i]}?who=ann`))).toEqual([
          200, 401, 429,
        ]);
      },
    );

    test('a slot is held until the handler has sent its reply', async () => {
      const work = gate();
      @Controller()
      class Export {
        @Get() @RateLimit(SLOT) run(@Res() response) {
          void work.pass().then(() => response.send('done'));
        }
      }
      const { get } = await start([Export]);
      const holder = get('/');
      await until(() => work.entered);
      expect((await get('/')).status).toBe(429);
      work.open();
      expect([(await holder).body, (await get('/')).body]).toEqual(['done', 'done']);
    });
  });

  test.each(['ends', 'is abandoned'])(
    'a StreamableFile holds its slot until it %s',
    async (how) => {
      const files: PassThrough[] = [];
      @Controller()
      class Files {
        @Get()
        @RateLimit(SLOT)
        download() {
          const file = new PassThrough();
          file.write('start');
          files.push(file);
          return new StreamableFile(file);
        }
      }
      const { url } = await start([Files]);
      const holder = await open(url);
      expect([holder.status, (await open(url)).status]).toEqual([200, 429]);
      if (how === 'ends') {
        files[0].end(' end');
        expect(await holder.text()).toBe('start end');
      } else holder.hangUp();
      await until(async () => (await open(url)).status === 200);
    },
  );

  describe('multipart', () => {
    /** Parses uploads after the guards: with multer on Express, and with Node's parser on Fastify. */
    const Upload =
      adapter === 'express'
        ? FileInterceptor('file')
        : {
            async intercept(context, next) {
              const request = context.switchToHttp().getRequest();
              if (!request.body) {
                const parsed = await new Response(request.raw, {
                  headers: request.headers,
                }).formData();
                Object.assign(request, {
                  body: Object.fromEntries(parsed),
                  file: parsed.get('file'),
                });
              }
              return next.handle();
            },
          };
    const configure = (app) =>
      adapter === 'fastify' &&
      app
        .getHttpAdapter()
        .getInstance()
        .addContentTypeParser('multipart/form-data', (_request, _payload, done) => done(null));

    test.each([[[]], [[signIn]]])('a $body key is read once it is parsed (%#)', async (guards) => {
      @Controller()
      class Albums {
        @Post()
        @UseGuards(...guards)
        @UseInterceptors(Upload)
        @RateLimit({ key: '$body.album', ...ONCE })
        add(@UploadedFile() file) {
          return { size: file?.size };
        }
      }
      const { send, post } = await start([Albums], { configure });
      expect((await send('/', form({ album: 'a' }))).body).toEqual({ size: 7 });
      expect(await statuses(3, (i) => send('/', form({ album: 'abc'[i] })))).toEqual([
        429, 201, 201,
      ]);
      expect((await post('/', { album: 'b' })).status).toBe(429);
    });

    test.each([
      ['a fixed max', 2],
      ['a max read from the request', fromRequest(() => 2)],
    ])('it cannot dodge a login limit with %s that a guard checks', async (_kind, max) => {
      const guard = { checked: 0, canActivate: () => !++guard.checked };
      @Controller()
      class Auth {
        @Post()
        @UseGuards(guard)
        @RateLimit({
          key: ['$body.email', '$ip'],
          max,
          window: '1m',
          count: 'failures',
          block: '1h',
        })
        login() {}
      }
      const { send } = await start([Auth], { configure });
      const attempt = () => send('/', form({ email: 'ann@example.com' }));
      expect(await statuses(2, attempt)).toEqual([403, 403]);
      expect(await attempt()).toMatchObject({ status: 429, headers: { 'retry-after': '3600' } });
      expect(guard.checked).toBe(2);
    });
  });

  test('each version of a route has its own rules', async () => {
    @Controller('items')
    class Items {
      @Version('1') @Get(':id') @RateLimit(BY_ID) old(@Param('id') id: string) {}
      @Version('2') @Get(':id') @RateLimit({ ...BY_ID, max: 2 }) current(@Param('id') id: string) {}
    }
    const configure = (app) =>
      app.enableVersioning({ type: VersioningType.HEADER, header: 'version' });
    const { get } = await start([Items], { configure });
    expect(await statuses(2, () => get('/items/a', { version: '1' }))).toEqual([200, 429]);
    expect(await statuses(3, () => get('/items/a', { version: '2' }))).toEqual([200, 200, 429]);
  });

  test.each(['first', 'last'])(
    'subclasses inherit rules, and an override, registered %s, has only its own',
    async (place) => {
      class Base {
        @Get(':id') @RateLimit(BY_ID) find(@Param('id') id: string, ...rest) {
          return { id, rest };
        }
      }
      @Controller('cats')
      class Cats extends Base {}
      @Controller('dogs')
      class Dogs extends Base {}
      @Controller('free')
      class Free extends Base {
        @Get(':id') override find(id: string, ...rest) {
          return super.find(id, ...rest);
        }
      }
      @Controller('own')
      class Own extends Base {
        @Get(':id')
        @RateLimit({ ...BY_ID, max: 2 })
        override find(@Param('id') id: string) {
          return super.find(id);
        }
      }
      const { get } = await start(
        place === 'first' ? [Free, Own, Cats, Dogs] : [Cats, Dogs, Free, Own],
      );
      const limits = { cats: [200, 429], dogs: [200, 429], free: [200, 200], own: [200, 200, 429] };
      for (const [path, expected] of Object.entries(limits)) {
        expect((await get(`/${path}/b`)).body).toEqual({ id: 'b', rest: [] });
        expect(await statuses(expected.length, () => get(`/${path}/a`))).toEqual(expected);
      }
    },
  );

  test('other decorators may wrap the method, above or below', async () => {
    @Controller()
    class Traced {
      @Get('above/:id') @Wrapped(false) @RateLimit({ key: '#id', ...ONCE }) above(
        @Param('id') id: string,
      ) {
        return id;
      }
      @Get('below/:id') @RateLimit(BY_ID) @Wrapped(false) below(@Param('id') id: string) {
        return id;
      }
      @Wrapped(true) @RateLimit(BY_ID) @Get('top/:id') top(@Param('id') id: string) {
        return id;
      }
      @Get('early/:id') @Wrapped(false) @RateLimit(ONCE) early(@Param('id') id: string) {
        return id;
      }
    }
    const { get } = await start([Traced]);
    for (const path of ['above', 'below', 'top', 'early']) {
      expect((await get(`/${path}/a`)).body).toEqual({ wrapped: 'a', count: 1 });
      expect((await get(`/${path}/a`)).status).toBe(429);
    }
  });

  test.each(['$ip', '$user.id', '#id'])(
    "the app's catch-all filter and interceptor keep their formats, on %s",
    async (key) => {
      @Catch()
      class OwnFormat {
        catch(exception, host) {
          host.switchToHttp().getResponse().status(exception.getStatus()).send({ failed: true });
        }
      }
      const envelope = {
        intercept: (_context, next) => next.handle().pipe(map((data) => ({ data }))),
      };
      @Controller()
      class Items {
        @Get(':id') @UseGuards(signIn) @RateLimit({ key, ...ONCE }) find(@Param('id') id: string) {
          return id;
        }
      }
      const providers = [
        { provide: 'APP_FILTER', useClass: OwnFormat },
        { provide: 'APP_INTERCEPTOR', useValue: envelope },
      ];
      const { get } = await start([Items], { providers });
      expect((await get('/a')).body).toEqual({ data: 'a' });
      expect(await get('/a')).toMatchObject({
        status: 429,
        headers: { 'retry-after': '60' },
        body: { failed: true },
      });
    },
  );

  test("each retry by the app's interceptor is charged to an argument's rule", async () => {
    let runs = 0;
    @Controller()
    class Flaky {
      @Get(':id')
      @UseInterceptors({ intercept: (_context, next) => next.handle().pipe(retry(5)) })
      @RateLimit({ ...BY_ID, max: 2 })
      find(@Param('id') id: string) {
        throw new Error(`Run ${++runs} failed.`);
      }
    }
    expect((await (await start([Flaky])).get('/a')).status).toBe(429);
    expect(runs).toBe(2);
  });

  test('Passport checks no password past the limit, and its user is a key', async () => {
    let checked = 0;
    @Injectable()
    class Local extends PassportStrategy(Strategy) {
      validate(id: string, password: string) {
        checked++;
        return password === 'right' && { id };
      }
    }
    @Controller()
    class Auth {
      @Post()
      @UseGuards(AuthGuard('local'))
      @RateLimit({ key: '$body.username', max: 2, window: '15m', count: 'failures' })
      @RateLimit({ key: '$user.id', max: 3, window: '1m' })
      login(@Body() body) {}
    }
    const { post } = await start([Auth], { providers: [Local] });
    const login = (username: string, password: string) => () => post('/', { username, password });
    expect(await statuses(4, login('ann', 'wrong'))).toEqual([401, 401, 429, 429]);
    expect(checked).toBe(2);
    expect(await statuses(4, login('bob', 'right'))).toEqual([201, 201, 201, 429]);
  });

  test('apps in one process share classes but neither budgets nor options', async () => {
    @Controller()
    class Items {
      @Get(':id') @RateLimit('find') find(@Param('id') id: string, ...rest) {
        return { id, rest };
      }
    }
    const withRule = (find, more = {}) =>
      start([Items], { options: { policies: { find }, ...more } });
    const apps = [
      await withRule(ONCE),
      await withRule({ ...BY_ID, max: 2 }),
      await withRule({ ...BY_ID, count: 'successes' }),
      await withRule(BY_ID, { enabled: false }),
    ];
    const expected = [
      [429, 429],
      [200, 429],
      [429, 429],
      [200, 200],
    ];
    for (const [i, { get }] of apps.entries()) {
      expect((await get('/a')).body).toEqual({ id: 'a', rest: [] });
      expect(await statuses(2, () => get('/a'))).toEqual(expected[i]);
    }
  });
});
