// One Nest app in a process of its own: a single handler, limited as the settings say.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { ThrottlerStorageRedisService } from '@nest-lab/throttler-storage-redis';
import { ApolloDriver } from '@nestjs/apollo';
import { Controller, Get, HttpException, Module, Param, UseGuards } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Args, GraphQLModule, Query, Resolver } from '@nestjs/graphql';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { WsAdapter } from '@nestjs/platform-ws';
import { ThrottlerGuard, ThrottlerModule } from '@nestjs/throttler';
import { MessageBody, SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { RateLimit } from '../dist/esm/index.js';
import { connect, decorate, flexibleLimiter, health, logger, ourModule } from './contenders.js';

const settings = JSON.parse(process.argv[2]);
const { transport = 'http', peer, key, max, windowMs } = settings;

/** The key of a call, as a peer's guard has to find it. */
function keyOf(context) {
  const [first, second] = context.getArgs();
  return transport === 'http' ? first.params.key : second.key;
}

function limiting() {
  if (peer === '@nestjs/throttler') {
    const storage = new ThrottlerStorageRedisService(connect(settings, settings.pipelined));
    const throttlers = [{ ttl: windowMs, limit: max, name: settings.id }];
    const getTracker = (_request, context) => keyOf(context);
    return [
      [ThrottlerModule.forRoot({ throttlers, storage, getTracker })],
      [UseGuards(ThrottlerGuard)],
    ];
  }
  if (peer === 'rate-limiter-flexible') {
    const limiter = flexibleLimiter(settings, connect(settings, settings.pipelined), settings.id);
    const refuse = () => Promise.reject(new HttpException('Too Many Requests', 429));
    const canActivate = (context) => limiter.consume(keyOf(context)).then(() => true, refuse);
    return [[], [UseGuards({ canActivate })]];
  }
  const others = settings.yields ? [UseGuards({ canActivate: () => nextTurn(true) })] : [];
  if (settings.bare) return [[], others];
  const rule = { name: settings.id, key, max, window: windowMs, ...settings.rule };
  const global = settings.match
    ? [{ ...rule, key: '$params.key', match: { method: 'GET', path: '/*' } }]
    : [];
  return [[ourModule(settings, { global })], key ? [RateLimit(rule)] : others];
}

class Handlers {
  handle(key) {
    return transport === 'ws' ? { event: 'ok', data: key } : key;
  }
}

const [imports, limits] = limiting();
const [forClass, forMethod, forParameter] = {
  http: [Controller(), Get(':key'), Param('key')],
  graphql: [Resolver(), Query('handle'), Args('key')],
  ws: [WebSocketGateway(), SubscribeMessage('handle'), MessageBody('key')],
}[transport];
Reflect.defineMetadata('design:paramtypes', [String], Handlers.prototype, 'handle');
forParameter(Handlers.prototype, 'handle', 0);
decorate(Handlers, 'handle', forMethod, ...limits);
decorate(Handlers, undefined, forClass);
if (transport === 'graphql') {
  const typeDefs = 'type Query { handle(key: String): String }';
  imports.push(GraphQLModule.forRoot({ driver: ApolloDriver, typeDefs }));
}
class App {}
decorate(
  App,
  undefined,
  Module({ imports, [transport === 'http' ? 'controllers' : 'providers']: [Handlers] }),
);

const adapter =
  settings.express || transport === 'graphql' ? new ExpressAdapter() : new FastifyAdapter();
const app = await NestFactory.create(App, adapter, { logger });
if (transport === 'ws') app.useWebSocketAdapter(new WsAdapter(app));
await app.listen(0, '127.0.0.1');
let cpu = process.cpuUsage();
process.on('message', () => {
  const { user, system } = process.cpuUsage(cpu);
  cpu = process.cpuUsage();
  process.send({
    outages: health.outages,
    cpuUs: user + system,
    heapMb: process.memoryUsage().heapUsed / 2 ** 20,
  });
  health.outages = 0;
});
process.send({ port: app.getHttpServer().address().port });
