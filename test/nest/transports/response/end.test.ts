import { once } from 'node:events';
import { connect as connectHttp2, constants } from 'node:http2';
import { connect } from 'node:net';
import { Controller, Get, Req, UnauthorizedException, UseGuards } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { RateLimit, RateLimiter } from 'nestjs-ratelimit';
import { ADAPTERS, afterTest, fakeClock, rootModule, startApp } from '../../../support/apps.js';
import { HOST, until } from '../../../support/redis.js';

function routes() {
  const seen = { exports: 0, logins: 0, held: 0, depth: 0, listeners: new Set<number>() };
  let open: () => void;
  const gate = new Promise<void>((resolve) => (open = resolve));
  const held = { canActivate: () => (seen.held++, gate.then(() => true)) };

  @Controller()
  class Routes {
    @Get('slow') slow() {
      return gate;
    }

    @Get('export')
    @RateLimit({ name: 'export', key: 'everyone', algorithm: 'concurrency', max: 100 })
    export(@Req() request) {
      seen.exports++;
      seen.listeners.add(request.socket.listenerCount('close'));
      return 'data';
    }

    @Get('late')
    @UseGuards(held)
    @RateLimit({ name: 'export', key: 'everyone', algorithm: 'concurrency', max: 100 })
    late() {
      seen.exports++;
    }

    @Get('login')
    @RateLimit({ name: 'login', key: 'ann', max: 1, window: '1m', count: 'failures', block: '1h' })
    login() {
      seen.logins++;
      throw new UnauthorizedException();
    }

    @Get('queue')
    @RateLimit({ max: 1, window: '1m', wait: '1h' })
    queue() {}
  }
  const onEvent = (event) => event.type === 'queue' && (seen.depth = event.depth);
  afterTest(() => open());
  return { seen, open, controllers: [Routes], options: { clock: fakeClock(), onEvent } };
}

const freeSlots = async (limiter: RateLimiter) =>
  (await limiter.peek({ name: 'export' })).remaining;

describe.each(ADAPTERS)('pipelined requests on %s', (adapter) => {
  async function start(...paths: string[]) {
    const { seen, open, ...setup } = routes();
    const app = await startApp({ adapter, ...setup });
    const socket = connect(Number(new URL(app.url).port), HOST).resume();
    afterTest(() => socket.destroy());
    const pipeline = (...more: string[]) =>
      socket.write(more.map((path) => `GET /${path} HTTP/1.1\r\nHost: a\r\n\r\n`).join(''));
    pipeline(...paths);
    return { ...app, seen, open, socket, pipeline };
  }

  test.each(['destroy', 'resetAndDestroy', 'end'])('free their slots on %s', async (leave) => {
    const { seen, socket, limiter } = await start('slow', 'export', 'export');
    await until(() => seen.exports === 2);
    expect(await freeSlots(limiter)).toBe(98);
    socket[leave]();
    await until(async () => (await freeSlots(limiter)) === 100);
  });

  test('let a block start when the client leaves', async () => {
    const { seen, socket, get } = await start('slow', 'login');
    await until(() => seen.logins === 1);
    socket.destroy();
    await until(async () => (await get('/login')).headers['retry-after'] === '3600');
  });

  test('leave the queue when the client leaves', async () => {
    const { seen, socket } = await start('slow', 'queue', 'queue', 'queue');
    await until(() => seen.depth === 2);
    socket.destroy();
    await until(() => seen.depth === 0);
  });

  test('leave no listeners on a socket that is kept alive', async () => {
    const { seen, pipeline, limiter } = await start();
    for (let round = 1; round <= 3; round++) {
      pipeline(...Array(20).fill('export'));
      await until(async () => seen.exports === 20 * round && (await freeSlots(limiter)) === 100);
    }
    expect(Math.max(...seen.listeners) - Math.min(...seen.listeners)).toBeLessThan(3);
  });
});

describe('HTTP/2', () => {
  async function start(holdFirst = false) {
    const { seen, open, controllers, options } = routes();
    const adapter = new FastifyAdapter({ http2: true } as any);
    let closed = 0;
    // This hook keeps a request from Nest until its stream is closed.
    adapter.getInstance().addHook('onRequest', async (request: any) => {
      const isHeld = holdFirst && seen.held++ === 0;
      const closing = once(request.raw.stream, 'close').finally(() => closed++);
      if (isHeld) await closing;
    });
    const app = await NestFactory.create(rootModule(options, { controllers }), adapter, {
      logger: false,
    });
    afterTest(() => app.close());
    await app.listen(0, HOST);
    const session = connectHttp2(await app.getUrl());
    afterTest(() => session.destroy());
    const request = (path: string, method = 'GET') =>
      session.request({ ':path': `/${path}`, ':method': method }).resume();
    return { seen, open, request, closed: () => closed, limiter: app.get(RateLimiter) };
  }

  test.each(['GET', 'HEAD'])('a %s that is answered frees its slot', async (method) => {
    const { request, seen, limiter } = await start();
    await once(request('export', method), 'close');
    expect(seen.exports).toBe(1);
    await until(async () => (await freeSlots(limiter)) === 100);
  });

  test.each(['GET', 'HEAD'])('a %s that is cancelled in a guard frees its slot', async (method) => {
    const { request, seen, open, closed, limiter } = await start();
    const stream = request('late', method);
    await until(() => seen.held === 1);
    stream.close(constants.NGHTTP2_CANCEL);
    await until(() => closed() === 1);
    open();
    await until(async () => seen.exports === 1 && (await freeSlots(limiter)) === 100);
  });

  test('a stream that is cancelled before Nest sees it frees its slot', async () => {
    const { request, seen, limiter } = await start(true);
    const stream = request('export');
    await until(() => seen.held === 1);
    stream.close(constants.NGHTTP2_CANCEL);
    await until(async () => seen.exports === 1 && (await freeSlots(limiter)) === 100);
  });

  test('a stream that is cancelled leaves the queue', async () => {
    const { request, seen } = await start();
    await once(request('queue'), 'close');
    const stream = request('queue');
    await until(() => seen.depth === 1);
    stream.close(constants.NGHTTP2_CANCEL);
    await until(() => seen.depth === 0);
  });
});
