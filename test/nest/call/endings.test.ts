import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { Body, Controller, Get, Post, Res, UseGuards } from '@nestjs/common';
import { RpcException } from '@nestjs/microservices';
import { WsException } from '@nestjs/websockets';
import { RateLimit } from 'nestjs-ratelimit';
import { statusOfError } from '../../../src/nest/call/status.js';
import { ADAPTERS, startApp, statuses } from '../../support/apps.js';
import { until } from '../../support/redis.js';
import { gate } from '../../support/stores.js';

const FIVE = { name: 'n', key: 'all', max: 5, window: '1m' };

describe.each(ADAPTERS)('on %s', (adapter) => {
  async function start(controller) {
    const app = await startApp({ adapter, controllers: [controller] });
    return { ...app, used: async () => (await app.limiter.peek({ name: 'n', key: 'all' })).used };
  }

  test('pipelined requests free their slots when the socket closes', async () => {
    const slow = gate();
    let exported = 0;
    @Controller()
    class Routes {
      @Get('slow') slow() {
        return slow.pass();
      }
      @Get('export')
      @RateLimit({ name: 'n', key: 'all', algorithm: 'concurrency', max: 2 })
      export() {
        exported++;
      }
    }
    const { url, used } = await start(Routes);
    const socket = connect(Number(new URL(url).port), '127.0.0.1');
    await once(socket, 'connect');
    socket.write(
      ['slow', 'export', 'export']
        .map((path) => `GET /${path} HTTP/1.1\r\nHost: a\r\n\r\n`)
        .join(''),
    );
    await until(() => exported === 2);
    expect(await used()).toBe(2);
    socket.destroy();
    await until(async () => (await used()) === 0);
    slow.open();
  });

  test('count sees a redirect, from the handler or from a guard that gives no verdict', async () => {
    const redirecting = {
      canActivate: (context) =>
        new Promise<boolean>(() => context.getArgByIndex(1).status(302).send()),
    };
    @Controller()
    @RateLimit({ ...FIVE, count: ({ status }) => status === 302 })
    class Routes {
      @Post('handler') handler(@Body() body, @Res() response) {
        response.status(body.status).send();
      }
      @Post('guard') @UseGuards(redirecting) guard() {}
    }
    const { post, used } = await start(Routes);
    const seen = [];
    for (const [path, status] of [
      ['handler', 200],
      ['handler', 302],
      ['handler', 503],
      ['guard'],
    ]) {
      await post(`/${path}`, { status });
      seen.push(await used());
    }
    expect(seen).toEqual([0, 1, 1, 2]);
  });

  test('a hang-up keeps the charge without asking count, and so does a count that throws', async () => {
    const work = gate();
    let asked = 0;
    const count = () => {
      asked++;
      throw new Error('No.');
    };
    @Controller()
    class Routes {
      @Get() @RateLimit({ ...FIVE, count }) login() {
        return work.pass();
      }
    }
    const { app, send, get, used, logs } = await start(Routes);
    const client = new AbortController();
    const arrived = once(app.getHttpServer(), 'request');
    const request = send('/', { signal: client.signal }).catch(() => {});
    const [, response] = await arrived;
    await until(() => work.entered);
    client.abort();
    await Promise.all([request, once(response, 'close')]);
    work.open();
    expect(await statuses(2, () => get('/'))).toEqual([200, 200]);
    expect([await used(), asked]).toEqual([3, 2]);
    expect(logs).toEqual([expect.stringMatching(/count failed/)]);
  });

  test("flush after an answer waits for that call's settlement", async () => {
    @Controller()
    class Routes {
      @Get() @RateLimit({ ...FIVE, finalCost: () => sleep(50, 4) }) ask() {}
    }
    const { get, used, limiter } = await start(Routes);
    await get('/');
    await limiter.flush();
    expect(await used()).toBe(4);
  });
});

test.each([
  [new RpcException({ code: 16, message: 'Who?' }), 401],
  [new RpcException({ statusCode: 404 }), 404],
  [new WsException({ status: 403 }), 403],
  [new WsException('No.'), 500],
  [Object.assign(new Error(), { code: 5 }), 500],
  [undefined, 500],
])('outside HTTP, %j stands for %i', (error, status) => {
  expect(statusOfError(error)).toBe(status);
});
