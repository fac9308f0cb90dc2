import {
  Body,
  Controller,
  Get,
  Post,
  Res,
  UnauthorizedException,
  UseFilters,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { RateLimit } from 'nestjs-ratelimit';
import { from, timeout } from 'rxjs';
import { ADAPTERS, startApp, statuses } from '../../support/apps.js';
import { until } from '../../support/redis.js';
import { gate, onBothStores } from '../../support/stores.js';

const hurry = { intercept: (_context, next) => next.handle().pipe(timeout(300)) };

describe.each(ADAPTERS)('on %s', (adapter) => {
  onBothStores((store) => {
    async function start(controller) {
      const app = await startApp({ adapter, options: store(), controllers: [controller] });
      const left = async () => (await app.limiter.peek({ name: 'n', key: 'all' })).remaining;
      /** Hangs up once `started` holds, and resolves when the server has noticed. */
      async function hangUp(path, started) {
        let closed = false;
        app.app
          .getHttpServer()
          .once('request', (_request, response) => response.on('close', () => (closed = true)));
        const client = new AbortController();
        const request = app.send(path, { signal: client.signal }).catch(() => {});
        await until(started);
        client.abort();
        await Promise.all([request, until(() => closed)]);
      }
      return { ...app, left, hangUp };
    }
    const five = { name: 'n', key: 'all', max: 5, window: '1m' };
    const slot = { name: 'n', key: 'all', algorithm: 'concurrency', max: 1 } as const;

    it.each([
      ['failures', [5, 4, 3, 3, 3]],
      ['successes', [4, 4, 4, 3, 3]],
    ] as const)(
      "count: '%s' goes by throws and statuses, but not a later 429",
      async (count, expected) => {
        @Controller()
        class Routes {
          @Post()
          @RateLimit({ ...five, count })
          @RateLimit({ key: '#body.id', max: 1, window: '1m' })
          act(@Body() body, @Res({ passthrough: true }) response) {
            if (body.status) response.status(body.status);
            if (body.throws) throw new Error();
          }
        }
        const { post, left } = await start(Routes);
        const seen = [];
        for (const body of [
          { id: 1 },
          { id: 2, throws: true },
          { id: 3, status: 403 },
          { id: 4 },
          { id: 4 },
        ]) {
          await post('/', body);
          seen.push(await left());
        }
        expect(seen).toEqual(expected);
      },
    );

    it('counts a failed guard even if a filter answers 200', async () => {
      @Controller()
      class Routes {
        @Post()
        @UseGuards({ canActivate: () => Promise.reject(new UnauthorizedException()) })
        @UseFilters({
          catch: (_error, host) => host.switchToHttp().getResponse().status(200).send({}),
        })
        @RateLimit({ ...five, count: 'failures' })
        login() {}
      }
      const { post, left } = await start(Routes);
      expect([(await post('/')).status, await left()]).toEqual([200, 4]);
    });

    it('gives no refund to a client that hangs up', async () => {
      const work = gate();
      let done = false;
      @Controller()
      class Routes {
        @Get()
        @RateLimit({ ...five, count: 'failures' })
        async login() {
          await work.pass();
          setImmediate(() => (done = true));
        }
      }
      const { hangUp, left } = await start(Routes);
      await hangUp('/', () => work.entered);
      work.open();
      await until(() => done);
      expect(await left()).toBe(4);
    });

    it.each(['promise', 'observable'])(
      'holds a slot past a hang-up or timeout of a %s',
      async (form) => {
        let work = gate();
        const run = () => (form === 'promise' ? work.pass() : from(work.pass()));
        @Controller()
        class Routes {
          @Get() @RateLimit(slot) plain() {
            return run();
          }
          @Get('hurried')
          @UseInterceptors(hurry)
          @RateLimit(slot)
          hurried() {
            return run();
          }
        }
        const { get, hangUp, left } = await start(Routes);
        for (const leave of [() => hangUp('/', () => work.entered), () => get('/hurried')]) {
          work = gate();
          await leave();
          expect([work.entered, (await get('/')).status]).toEqual([1, 429]);
          work.open();
          await until(left);
        }
      },
    );

    it('does not run a handler whose slot went to another call during its pipes', async () => {
      const [pipe, work] = [gate(), gate()];
      @Controller()
      class Routes {
        @Get('slow') @UseInterceptors(hurry) @RateLimit(slot) slow(
          @Body({ transform: () => pipe.pass() }) body,
        ) {
          return work.pass();
        }
        @Get() @RateLimit(slot) plain() {
          return work.pass();
        }
      }
      const { get, left } = await start(Routes);
      await get('/slow');
      expect(pipe.entered).toBe(1);
      await until(left);
      const running = get('/');
      await until(() => work.entered);
      pipe.open();
      expect([(await get('/')).status, work.entered]).toEqual([429, 1]);
      work.open();
      await running;
    });

    it('keeps the reserved cost if the handler or finalCost fails', async () => {
      @Controller()
      class Routes {
        @Post()
        @RateLimit({ ...five, max: 100, cost: 10, finalCost: async (reply) => reply.used })
        ask(@Body() body) {
          if (body.throws) throw new UnauthorizedException();
          return body;
        }
      }
      const { post, left, logs } = await start(Routes);
      const bodies = [{ used: 3 }, { used: 25 }, { throws: true }, { used: -1 }, {}];
      expect(await statuses(5, (i) => post('/', bodies[i]))).toEqual([201, 201, 401, 201, 201]);
      expect(await left()).toBe(100 - 3 - 25 - 10 - 10 - 10);
      expect(logs).toEqual([expect.stringMatching(/finalCost failed/)]);
    });

    it('lets nothing about a shadow rule touch a call', async () => {
      @Controller()
      class Routes {
        @Post()
        @RateLimit(five, { key: '$body.id', max: 1, window: '1m', shadow: true, wait: '1h' })
        act() {}
      }
      const { post, left } = await start(Routes);
      const ids = [1, 1, ['bad']];
      expect(await statuses(3, (i) => post('/', { id: ids[i] }))).toEqual([201, 201, 201]);
      expect(await left()).toBe(2);
      expect((await post('/', { id: 1 })).headers['x-ratelimit-limit']).toBe('5');
    });
  });
});
