// What every build of the app must do, under NestFactory and under a test runner alike.
import { deepEqual, equal, match, ok, rejects } from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Get, type INestApplication, Module, type Type } from '@nestjs/common';
import { ClientProxyFactory, Transport } from '@nestjs/microservices';
import { DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { Redis } from 'ioredis';
import { RateLimit, RateLimiter, RateLimitException, RateLimitModule } from 'nestjs-ratelimit';
import { withRateLimits } from 'nestjs-ratelimit/swagger';
import { firstValueFrom } from 'rxjs';
import { io } from 'socket.io-client';
import { AppModule, metricReader } from './app.module.js';
import { ClassService, HttpController } from './features.js';
import { checkHooks } from './hooks.js';

export type CreateApp = (module: Type) => Promise<INestApplication>;

const HOST = '127.0.0.1';
const TCP = { host: HOST, port: Number(process.env.TCP_PORT) };
const REFUSED = 429;

let createApp: CreateApp;
let app: INestApplication;
let url: string;

export async function start(create: CreateApp) {
  createApp = create;
  app = await create(AppModule);
  app.connectMicroservice({ transport: Transport.TCP, options: TCP });
  await app.startAllMicroservices();
  await app.listen(0, HOST);
  url = await app.getUrl();
}

export async function stop() {
  const redis = app.get(Redis);
  await app.close();
  redis.disconnect();
}

async function send(path: string, headers: Record<string, string> = {}, body?: object) {
  const response = await fetch(new URL(path, url), {
    method: body ? 'POST' : 'GET',
    headers: { connection: 'close', 'content-type': 'application/json', ...headers },
    body: body && JSON.stringify(body),
  });
  return { status: response.status, headers: response.headers, text: await response.text() };
}

/** `call` answers with `admitted(key)` once for each key, and then with `refused`. */
async function oncePerKey(
  call: (key: string) => Promise<unknown>,
  admitted: (key: string) => unknown = (key) => key,
  refused: unknown = REFUSED,
) {
  deepEqual(
    [await call('a'), await call('a'), await call('b')],
    [admitted('a'), refused, admitted('b')],
  );
}

async function textOrStatus(...request: Parameters<typeof send>) {
  const { status, text } = await send(...request);
  return status < 400 ? text : status;
}

async function withApp(module: Type, use: (other: INestApplication) => Promise<void>) {
  const other = await createApp(module);
  await other.listen(0, HOST);
  await use(other).finally(() => other.close());
}

@Controller()
class SmallController {
  @Get()
  @RateLimit({ max: 1, window: '1h' })
  hello() {}
}

export const scenarios: Record<string, () => Promise<void>> = {
  async 'a request key is decided before guards, and refused with headers and body'() {
    equal((await send('/address')).status, 403);
    const { status, headers, text } = await send('/address', { 'x-user': 'a' });
    equal(status, REFUSED);
    equal(headers.get('x-ratelimit-remaining'), '0');
    equal(JSON.parse(text).retryAfter, Number(headers.get('retry-after')));
  },

  async 'global rules apply unless skipped'() {
    equal((await send('/global')).headers.get('x-ratelimit-limit'), '1000');
    equal((await send('/free')).headers.get('x-ratelimit-limit'), null);
  },

  'a user key': () =>
    oncePerKey(
      (key) => textOrStatus('/user', { 'x-user': key }),
      () => '',
    ),

  async 'argument keys, by expression and by function'() {
    for (const path of ['/expression', '/function']) {
      await oncePerKey(
        (key) => textOrStatus(path, {}, { key }),
        (key) => JSON.stringify({ key }),
      );
    }
  },

  async 'an argument key is read after pipes'() {
    equal(await textOrStatus('/piped/007'), '{"id":7}');
    equal(await textOrStatus('/piped/7'), REFUSED);
  },

  'an event stream': () =>
    oncePerKey(
      async (key) => (await send(`/events/${key}`)).status,
      () => 200,
    ),

  async 'a concurrency slot is held until its call ends'() {
    const { running } = app.get(HttpController);
    const occupy = async () => {
      for (let tries = 0; tries < 100; tries++) {
        let status: number | undefined;
        const ended = send('/slot').then((response) => (status = response.status));
        while (running.length === 0 && !status) await sleep(5);
        if (!status) return { ended };
      }
      throw new Error('The slot was never free.');
    };
    for (let round = 0; round < 2; round++) {
      const { ended } = await occupy();
      equal((await send('/slot')).status, REFUSED);
      running.pop()!();
      equal(await ended, 200);
    }
  },

  'a class provider': () => oncePerKey((key) => textOrStatus(`/class/${key}`)),
  'a factory provider': () => oncePerKey((key) => textOrStatus(`/factory/${key}`)),
  'a value provider': () => oncePerKey((key) => textOrStatus(`/value/${key}`)),
  'a promised value provider': () => oncePerKey((key) => textOrStatus(`/promised/${key}`)),
  'a request-scoped provider': () => oncePerKey((key) => textOrStatus(`/scoped/${key}`)),
  'a request-scoped controller': () =>
    oncePerKey((key) => textOrStatus(`/scoped-controller/${key}`)),

  async 'a provider throws the exported exception'() {
    await app.get(ClassService).call('direct');
    await rejects(app.get(ClassService).call('direct'), RateLimitException);
  },

  async 'a Socket.IO gateway'() {
    const socket = io(url, { transports: ['websocket'], reconnection: false });
    const emit = (event: string, key: string) =>
      new Promise((resolve) => {
        socket.off('exception').on('exception', (error) => resolve(error.statusCode ?? error));
        socket.emit(event, { key }, resolve);
      });
    try {
      for (const event of ['payload', 'argument', 'plain']) {
        await oncePerKey((key) => emit(event, key));
      }
    } finally {
      socket.close();
    }
  },

  async 'a TCP message handler'() {
    const client = ClientProxyFactory.create({ transport: Transport.TCP, options: TCP });
    try {
      for (const pattern of ['payload', 'argument', 'plain']) {
        await oncePerKey((key) =>
          firstValueFrom(client.send(pattern, { key })).catch((error) => error.statusCode ?? error),
        );
      }
    } finally {
      await client.close();
    }
  },

  async 'GraphQL queries and field resolvers'() {
    for (const query of ['payload(key: $)', 'argument(key: $)', 'item(key: $) { field }']) {
      const ask = async (key: string) => {
        const body = { query: `{ answer: ${query.replace('$', `"${key}"`)} }` };
        const { data, errors } = JSON.parse((await send('/graphql', {}, body)).text);
        return errors ? errors[0].extensions.code : (data.answer.field ?? data.answer);
      };
      await oncePerKey(ask, undefined, 'RATE_LIMITED');
    }
  },

  async 'the OpenAPI document has the limits, and keeps the parameters'() {
    const document = SwaggerModule.createDocument(app, new DocumentBuilder().build());
    const { paths } = JSON.parse(JSON.stringify(withRateLimits(document, app)));
    const { parameters, responses, 'x-rate-limit': limits } = paths['/piped/{id}'].get;
    deepEqual([parameters.length, parameters[0].name], [1, 'id']);
    deepEqual([limits[0].max, limits[1].max], [1000, 1]);
    ok(responses[REFUSED].headers['Retry-After']);
    const unlimited = Object.keys(paths).filter(
      (path) => !/x-rate-limit/.test(JSON.stringify(paths[path])),
    );
    deepEqual(
      unlimited.filter((path) => !path.startsWith('/admin')),
      ['/free'],
    );
  },

  async 'the operator page and its routes answer behind their guard'() {
    const operator = { 'x-user': 'operator' };
    equal((await send('/admin')).status, 403);
    match((await send('/admin', operator)).text, /<html/);
    match((await send('/admin/api/rules', operator)).text, /"name":"api"/);
  },

  async 'decisions reach OpenTelemetry'() {
    await send('/global');
    const { resourceMetrics } = await metricReader.collect();
    match(JSON.stringify(resourceMetrics.scopeMetrics), /ratelimit\.decisions.*"rule":"api"/);
  },

  async 'the limiter counts on the borrowed client'() {
    const limit = { name: randomUUID(), key: 'a', max: 1, window: '1h' };
    equal((await app.get(RateLimiter).consume(limit)).allowed, true);
    equal((await app.get(RateLimiter).consume(limit)).allowed, false);
    ok((await app.get(Redis).keys(`*${limit.name}*`)).length > 0);
  },

  async 'forRoot counts in memory or on a borrowed client, which it leaves open'() {
    const redis = app.get(Redis);
    for (const options of [undefined, { redis, prefix: randomUUID(), timeout: '10s' }]) {
      @Module({ imports: [RateLimitModule.forRoot(options)], controllers: [SmallController] })
      class SmallModule {}
      await withApp(SmallModule, async (small) => {
        const root = await small.getUrl();
        deepEqual([(await send(root)).status, (await send(root)).status], [200, REFUSED]);
      });
    }
    equal(await redis.ping(), 'PONG');
  },

  "the hooks into Nest's pipeline": () => checkHooks(createApp),

  async 'a missing forRoot stops the boot'() {
    for (const metadata of [{ controllers: [SmallController] }, { providers: [ClassService] }]) {
      @Module(metadata)
      class Forgetful {}
      await rejects(
        withApp(Forgetful, async () => {}),
        ({ message }: Error) => {
          match(message, /(SmallController.hello|ClassService.call): .*RateLimitModule.forRoot/);
          return true;
        },
      );
    }
  },

  async 'a second forRoot stops the boot'() {
    const forRoot = (prefix: string) => RateLimitModule.forRoot({ prefix });
    const forRootAsync = (prefix: string) =>
      RateLimitModule.forRootAsync({ useFactory: () => ({ prefix }) });
    for (const configure of [forRoot, forRootAsync]) {
      @Module({ imports: ['one', 'two'].map(configure), controllers: [SmallController] })
      class Twice {}
      await rejects(
        withApp(Twice, async () => {}),
        /import it once/,
      );
    }
  },
};
