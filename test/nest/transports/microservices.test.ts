import { once } from 'node:events';
import { Controller, Get, UseGuards, ValidationPipe } from '@nestjs/common';
import {
  EventPattern,
  GrpcMethod,
  GrpcStreamCall,
  GrpcStreamMethod,
  MessagePattern,
  Payload,
  Transport,
} from '@nestjs/microservices';
import { RateLimit } from 'nestjs-ratelimit';
import { concat, firstValueFrom, map, NEVER, type Observable, of, toArray } from 'rxjs';
import { fakeClock, startApp, statuses } from '../../support/apps.js';
import { describeWithRedis, HOST, until, useRedis } from '../../support/redis.js';
import { grpcClient, openGrpc, openProxy, proxyClient } from './clients.js';
import { grpcOptions, grpcRefusal, refusalBody, startMicroservice, tcpOptions } from './kits.js';

const ONCE = { max: 1, window: '1m' };
const REFUSED = { error: refusalBody(60) };

function messagesAndEvents(serverOptions: () => any) {
  describe.each(['standalone', 'hybrid', 'hybrid with inheritAppConfig'])('%s', (mode) => {
    async function start(options = {}) {
      const handled: string[] = [];
      const guard = { asked: 0, canActivate: () => !!++guard.asked };
      @Controller()
      class Jobs {
        @MessagePattern('plain') @RateLimit({ key: '#job.id', ...ONCE }) plain(job) {
          return job;
        }
        @MessagePattern({ cmd: 'guarded' })
        @UseGuards(guard)
        @RateLimit({ key: '$path', ...ONCE })
        guarded() {
          return 'ok';
        }
        @MessagePattern('free') free() {
          return 'ok';
        }
        @MessagePattern('parts') @RateLimit({ algorithm: 'concurrency', max: 1 }) parts() {
          return of(1, 2);
        }

        @EventPattern('mail')
        @RateLimit({ key: '$body', ...ONCE, drop: true })
        mail(@Payload() to: string) {
          handled.push(to);
        }

        @EventPattern('sms')
        @RateLimit({ max: 1, window: '10s', wait: '1m' })
        sms(@Payload() to: string) {
          handled.push(to);
        }
      }
      const [server, clock, queue] = [await serverOptions(), fakeClock(), { depth: 0 }];
      const onEvent = (event) => event.type === 'queue' && (queue.depth = event.depth);
      const setup = { controllers: [Jobs], options: { clock, onEvent, ...options } };
      const validate = (app) => app.useGlobalPipes(new ValidationPipe({ transform: true }));
      const connect = (app) => {
        validate(app).connectMicroservice(server, { inheritAppConfig: mode.includes('inherit') });
        return app.startAllMicroservices();
      };
      const { logs } = await (mode === 'standalone'
        ? startMicroservice(server, { ...setup, configure: validate })
        : startApp({ ...setup, configure: connect }));
      logs.length = 0;
      return {
        call: proxyClient(server),
        proxy: openProxy(server),
        handled,
        guard,
        clock,
        queue,
        logs,
      };
    }

    test('a handler without parameter decorators gets its payload, and is limited by it', async () => {
      const { call } = await start();
      expect(await call('plain', { id: 1 })).toEqual({ value: { id: 1 } });
      expect(await call('plain', { id: 1 })).toEqual(REFUSED);
      expect(await call('plain', { id: 2 })).toEqual({ value: { id: 2 } });
    });

    test('a message is charged once, before its guards', async () => {
      const { call, guard } = await start();
      const pattern = { cmd: 'guarded' } as any;
      expect([await call(pattern), await call(pattern)]).toEqual([{ value: 'ok' }, REFUSED]);
      expect(guard.asked).toBe(1);
    });

    test('a reply in parts arrives whole and frees its slot', async () => {
      const { proxy } = await start();
      for (let i = 0; i < 2; i++) {
        expect(await firstValueFrom(proxy.send('parts', {}).pipe(toArray()))).toEqual([1, 2]);
      }
    });

    test('global rules leave messages alone', async () => {
      const { call } = await start({
        global: [{ key: '$headers.x-api-key', max: 0, window: '1m' }],
      });
      expect(await call('free')).toEqual({ value: 'ok' });
    });

    test('a refused event is dropped', async () => {
      const { proxy, handled, logs } = await start();
      for (const to of ['ann', 'ann', 'bob']) await firstValueFrom(proxy.emit('mail', to));
      await until(() => handled.includes('bob'));
      expect(handled).toEqual(['ann', 'bob']);
      expect(logs).toEqual([]);
    });

    test('events that may wait are handled in order, also after their sender has gone', async () => {
      const { proxy, call, handled, clock, queue } = await start();
      for (const to of ['ann', 'bob', 'cat']) await firstValueFrom(proxy.emit('sms', to));
      await until(() => queue.depth === 2);
      await proxy.close();
      await call('free');
      for (const count of [2, 3]) {
        clock.advance(10_000);
        await until(() => handled.length === count);
      }
      expect(handled).toEqual(['ann', 'bob', 'cat']);
    });
  });
}

describe('TCP', () => {
  messagesAndEvents(tcpOptions);

  test('one class serves routes and messages, each refusing in its own way', async () => {
    @Controller()
    @RateLimit({ name: 'shared', key: 'everyone', max: 2, window: '1m' })
    class Both {
      @Get() route() {}
      @MessagePattern('message') message() {
        return 'ok';
      }
    }
    const server = await tcpOptions();
    const configure = (app) => app.connectMicroservice(server).listen();
    const { get } = await startApp({
      controllers: [Both],
      options: { clock: fakeClock() },
      configure,
    });
    expect(await proxyClient(server)('message')).toEqual({ value: 'ok' });
    expect(await statuses(2, () => get('/'))).toEqual([200, 429]);
    expect(await proxyClient(server)('message')).toEqual(REFUSED);
  });
});

describeWithRedis('Redis as the broker', () => {
  const redis = useRedis();
  messagesAndEvents(() => ({
    transport: Transport.REDIS,
    options: { host: HOST, port: redis.server.port },
  }));
});

describe('gRPC', () => {
  const SLOT = { algorithm: 'concurrency', max: 1 } as const;

  async function start(controller) {
    const server = await grpcOptions();
    const configure = (app) => app.connectMicroservice(server).listen();
    await startApp({ controllers: [controller], options: { clock: fakeClock() }, configure });
    return { client: openGrpc(server.options.url), call: grpcClient(server.options.url) };
  }

  /** The first reply or error of a stream, which stays open. */
  function firstOf(stream) {
    return new Promise<any>((resolve) => stream.on('data', resolve).on('error', resolve));
  }

  test('a handler without parameter decorators gets the payload, metadata and call', async () => {
    @Controller()
    class Jobs {
      @GrpcMethod()
      @RateLimit({ key: '#input.id', ...ONCE })
      one(input, metadata, call) {
        return { text: `${input.id} ${metadata === call.metadata} ${call.getPath()}` };
      }
    }
    const { call } = await start(Jobs);
    expect(await call('one', { id: 'a' })).toEqual({ value: { text: 'a true /jobs.Jobs/One' } });
    expect(await call('one', { id: 'a' })).toMatchObject({ error: grpcRefusal(60) });
  });

  test('a refusal tells a retry policy how long to back off, or not to retry', async () => {
    @Controller()
    class Jobs {
      @GrpcMethod() @RateLimit({ cost: '#input.id', ...ONCE }) one(input) {
        return {};
      }
    }
    const { call } = await start(Jobs);
    const pushback = async (id) =>
      (await call('one', { id })).error?.metadata.get('grpc-retry-pushback-ms');
    expect(await pushback('1')).toBeUndefined();
    expect([await pushback('1'), await pushback('2')]).toEqual([['60000'], ['-1']]);
  });

  test('a streamed reply holds its slot until it is cancelled', async () => {
    @Controller()
    class Jobs {
      @GrpcMethod() @RateLimit(SLOT) download() {
        return concat(of({ text: 'part' }), NEVER);
      }
    }
    const { client } = await start(Jobs);
    const holder = client.download({});
    expect(await firstOf(holder)).toEqual({ text: 'part' });
    expect(await firstOf(client.download({}))).toMatchObject({ code: 8 });
    holder.cancel();
    let next;
    await until(async () => (await firstOf((next = client.download({})))).text);
    next.cancel();
  });

  test.each([
    ['above', (...decorators) => decorators],
    ['below', (...decorators) => decorators.reverse()],
  ])(
    'a streamed request is one call and loses nothing, with the rule %s',
    async (_where, order) => {
      const [First, Second] = order(RateLimit({ ...ONCE, finalCost: () => 1 }), GrpcStreamMethod());
      @Controller()
      class Jobs {
        @First
        @Second
        upload(inputs: Observable<{ id: string }>) {
          return inputs.pipe(
            toArray(),
            map((all) => ({ text: all.map(({ id }) => id).join('') })),
          );
        }
      }
      const { client } = await start(Jobs);
      const upload = () =>
        new Promise((resolve) => {
          const stream = client.upload((error, reply) => resolve(error ?? reply));
          for (const id of 'abc') stream.write({ id });
          stream.end();
        });
      expect(await upload()).toEqual({ text: 'abc' });
      expect(await upload()).toMatchObject(grpcRefusal(60));
    },
  );

  test('a raw stream holds its slot after the handler returns, until it ends', async () => {
    @Controller()
    class Jobs {
      @GrpcStreamCall()
      @RateLimit(SLOT)
      chat(stream) {
        stream.on('data', ({ id }) => stream.write({ text: id })).on('end', () => stream.end());
      }
    }
    const { client } = await start(Jobs);
    const chat = () => {
      const stream = client.chat();
      stream.write({ id: 'hi' });
      return stream;
    };
    const holder = chat();
    expect(await firstOf(holder)).toEqual({ text: 'hi' });
    expect(await firstOf(chat())).toMatchObject({ code: 8 });
    await once(holder.end(), 'end');
    let next;
    await until(async () => (await firstOf((next = chat()))).text);
    await once(next.end(), 'end');
  });

  test('a raw stream with one reply gets its callback', async () => {
    @Controller()
    class Jobs {
      @GrpcStreamCall()
      @RateLimit({ ...ONCE, count: 'successes' })
      upload(stream, reply) {
        stream.resume().on('end', () => reply(null, { text: 'done' }));
      }
    }
    const { client } = await start(Jobs);
    const upload = () =>
      new Promise((resolve) => client.upload((error, reply) => resolve(error ?? reply)).end());
    expect(await upload()).toEqual({ text: 'done' });
    expect(await upload()).toMatchObject(grpcRefusal(60));
  });
});
