import { once } from 'node:events';
import { createServer } from 'node:http';
import { Catch, Injectable, Scope, UseFilters, UseGuards, ValidationPipe } from '@nestjs/common';
import { IoAdapter } from '@nestjs/platform-socket.io';
import { WsAdapter } from '@nestjs/platform-ws';
import {
  Ack,
  MessageBody,
  SubscribeMessage,
  WebSocketGateway,
  WebSocketServer,
} from '@nestjs/websockets';
import { RateLimit } from 'nestjs-ratelimit';
import { of } from 'rxjs';
import { ADAPTERS, fakeClock } from '../../support/apps.js';
import { freePort, HOST, until } from '../../support/redis.js';
import { openSocketIo, socketIoClient, wsClient } from './clients.js';
import { refusalBody, SOCKETS, startGateways } from './kits.js';

const ONCE = { max: 1, window: '1m' };
const refused = (pattern: unknown) => ({ error: { ...refusalBody(60), cause: { pattern } } });
const REFUSED = refused(expect.any(String));
const OK = { value: { text: 'ok' } };
const options = { clock: fakeClock() };

@WebSocketGateway()
class Chat {
  @SubscribeMessage('say')
  @RateLimit({ key: '#message.room', max: 1, window: '1m' })
  say(socket, message) {
    return { text: message.text, hasSocket: typeof socket.send === 'function' };
  }

  @SubscribeMessage('ping') @RateLimit(ONCE) ping() {
    return OK.value;
  }
}

describe.each(SOCKETS)('a gateway on $name', ({ Adapter, client }) => {
  test.each([
    ['no pipes', []],
    ['a global ValidationPipe', [new ValidationPipe({ transform: true, whitelist: true })]],
  ])('a handler without parameter decorators works as before, with %s', async (_pipes, pipes) => {
    const configure = (app) => app.useGlobalPipes(...pipes);
    const call = client(
      (await startGateways(Adapter, { providers: [Chat], options, configure })).url,
    );
    expect(await call('say', { room: 1, text: 'hi' })).toEqual({
      value: { text: 'hi', hasSocket: true },
    });
    expect(await call('say', { room: 1, text: 'hi' })).toEqual(refused('say'));
    expect(await call('say', { room: 2, text: 'hi' })).toHaveProperty('value');
  });

  test.each(ADAPTERS)('the address follows the proxy setting of %s', async (adapter) => {
    for (const trustProxy of [true, false]) {
      const { url } = await startGateways(Adapter, {
        adapter,
        trustProxy,
        providers: [Chat],
        options,
      });
      const from = (address: string) => client(url, { 'x-forwarded-for': address })('ping');
      expect([await from('192.0.2.1'), await from('192.0.2.1')]).toEqual([OK, REFUSED]);
      expect(await from('192.0.2.2')).toEqual(trustProxy ? OK : REFUSED);
    }
  });

  test.each([Scope.DEFAULT, Scope.REQUEST])(
    'the handshake is read on a port of its own, in scope %s',
    async (scope) => {
      const port = await freePort();
      @Injectable({ scope })
      @WebSocketGateway(port, { host: HOST })
      class Apart {
        @SubscribeMessage('ping')
        @RateLimit({ key: ['$ip', '$headers.x-api-key', '$query.room', '$path'], ...ONCE })
        ping() {
          return OK.value;
        }
      }
      class OnLoopback extends (Adapter as typeof IoAdapter) {
        // Socket.IO would listen on every interface.
        override createIOServer(port, options) {
          return new IoAdapter(createServer().listen(port, HOST)).createIOServer(0, options);
        }
      }
      await startGateways(OnLoopback, { providers: [Apart], trustProxy: true, options });
      const ping = (address: string, key: string, room: string) =>
        client(`http://${HOST}:${port}/?room=${room}`, {
          'x-forwarded-for': address,
          'x-api-key': key,
        })('ping');
      expect(await ping('192.0.2.1', 'k', 'a')).toEqual(OK);
      expect(await ping('192.0.2.1', 'k', 'a')).toEqual(REFUSED);
      expect(await ping('192.0.2.2', 'k', 'a')).toEqual(OK);
      expect(await ping('192.0.2.1', 'l', 'a')).toEqual(OK);
      expect(await ping('192.0.2.1', 'k', 'b')).toEqual(OK);
    },
  );

  test('guards still see the event and its data, and the gateway its server', async () => {
    const seen = [];
    const canActivate = (context) =>
      !!seen.push(context.switchToWs().getPattern(), context.switchToWs().getData());
    @WebSocketGateway()
    class Watched extends Chat {
      @WebSocketServer() server;
      @UseGuards({ canActivate }) @SubscribeMessage('look') @RateLimit(ONCE) look() {
        return OK.value;
      }
    }
    const { app, url } = await startGateways(Adapter, { providers: [Watched] });
    expect(await client(url)('look', { at: 'me' })).toEqual(OK);
    expect(seen).toEqual(['look', { at: 'me' }]);
    expect(app.get(Watched).server).toHaveProperty('on');
  });

  test('global rules leave it alone', async () => {
    const global = [{ max: 0, window: '1m' }];
    const { url } = await startGateways(Adapter, { providers: [Chat], options: { global } });
    expect(await client(url)('ping')).toEqual(OK);
  });

  test("the gateway's own filter gets the refusal", async () => {
    const caught = [];
    @Catch()
    class Own {
      catch(exception) {
        caught.push(exception.retryAfter);
      }
    }
    @WebSocketGateway()
    @UseFilters(Own)
    class Filtered extends Chat {}
    const call = client((await startGateways(Adapter, { providers: [Filtered], options })).url);
    await call('ping');
    void call('ping');
    expect(await until(() => caught[0])).toBe(60);
  });
});

test('on ws, a query name that is sent twice is a bad request, as on HTTP', async () => {
  @WebSocketGateway()
  class Keyed {
    @SubscribeMessage('ping') @RateLimit({ key: '$query.key', ...ONCE }) ping() {
      return OK.value;
    }
  }
  const { url } = await startGateways(WsAdapter, { providers: [Keyed], options });
  const call = wsClient(`${url}/?key=a&key=b`);
  expect(await call('ping')).toMatchObject({
    error: { statusCode: 400, cause: { pattern: 'ping' } },
  });
});

describe('Socket.IO', () => {
  @WebSocketGateway()
  @RateLimit({ key: '#p1', ...ONCE })
  class Replies {
    @SubscribeMessage('manual') manual(socket, text, ack) {
      ack(`manual ${text}`);
    }

    @SubscribeMessage('decorated')
    decorated(@Ack() ack, @MessageBody() text) {
      setImmediate(ack, `decorated ${text}`);
      return 'not sent';
    }

    @SubscribeMessage('stream')
    stream(socket, text) {
      return of({ event: 'part', data: 1 }, { event: 'part', data: 2 });
    }
  }

  test.each(['manual', 'decorated'])('a %s acknowledgement is delivered', async (event) => {
    const call = socketIoClient(
      (await startGateways(IoAdapter, { providers: [Replies], options })).url,
    );
    expect(await call(event, 'a')).toEqual({ value: `${event} a` });
    expect(await call(event, 'a')).toEqual(REFUSED);
  });

  test('each message of a socket counts, and a refusal leaves it open', async () => {
    const socket = openSocketIo(
      (await startGateways(IoAdapter, { providers: [Replies], options })).url,
    );
    const parts = [];
    socket.on('part', (part) => parts.push(part));
    const exception = once(socket as any, 'exception');
    for (const text of ['a', 'a', 'b']) socket.emit('stream', text);
    expect(await exception).toEqual([refused('stream').error]);
    await until(() => parts.length === 4);
    expect(parts.sort()).toEqual([1, 1, 2, 2]);
  });

  test('a client that polls has its address too', async () => {
    const { url } = await startGateways(IoAdapter, {
      providers: [Chat],
      trustProxy: true,
      options,
    });
    const from = (address: string) =>
      socketIoClient(url, {
        transports: ['polling'],
        extraHeaders: { 'x-forwarded-for': address },
      })('ping');
    expect([await from('192.0.2.1'), await from('192.0.2.1'), await from('192.0.2.2')]).toEqual([
      OK,
      REFUSED,
      OK,
    ]);
  });
});
