// What it takes to serve one class of handlers on each transport, and how each refuses.
import { ApolloDriver } from '@nestjs/apollo';
import { Body, Controller, type ExecutionContext, Post, type Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Args, GraphQLModule, Query, Resolver } from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import { GrpcMethod, MessagePattern, Payload, Transport } from '@nestjs/microservices';
import { IoAdapter } from '@nestjs/platform-socket.io';
import { WsAdapter } from '@nestjs/platform-ws';
import { MessageBody, SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import {
  afterTest,
  type AppSetup,
  recordingLogger,
  rootModule,
  startApp,
} from '../../support/apps.js';
import { freePort, HOST } from '../../support/redis.js';
import {
  graphqlClient,
  grpcClient,
  httpClient,
  PROTO,
  proxyClient,
  type Send,
  socketIoClient,
  wsClient,
} from './clients.js';

export interface Kit {
  name: string;
  Host(): ClassDecorator;
  /** Serves a method called `one`, `two` or `three` under its name. */
  Handler(): MethodDecorator;
  Input(field: string, ...pipes: any[]): ParameterDecorator;
  inputOf(context: ExecutionContext): any;
  /** Where a guard puts `user`. */
  userHolder(context: ExecutionContext): any;
  start(host: Type, setup?: AppSetup): Promise<{ call: Send; logs: string[] }>;
  /** Matches the error of a refusal. */
  refusal(retryAfter: number): object;
  badRequest: object;
}

const MESSAGE = 'Too many requests. Please try again later.';

export function refusalBody(retryAfter: number) {
  return { statusCode: 429, error: 'Too Many Requests', message: MESSAGE, retryAfter };
}

const byName =
  (decorator: (name: string) => MethodDecorator) =>
  (): MethodDecorator =>
  (target, name, descriptor) =>
    decorator(name as string)(target, name, descriptor);

function httpKit(adapter: AppSetup['adapter']): Kit {
  return {
    name: adapter,
    Host: Controller,
    Handler: byName(Post),
    Input: Body,
    inputOf: (context) => context.getArgByIndex(0).body,
    userHolder: (context) => context.getArgByIndex(0),
    async start(host, setup) {
      const { url, logs } = await startApp({ ...setup, adapter, controllers: [host] });
      return { call: httpClient(url), logs };
    },
    refusal: (seconds) => ({ status: 429, retryAfter: `${seconds}`, body: refusalBody(seconds) }),
    badRequest: { status: 400 },
  };
}

const FIELD = '(id: String, token: String, tags: [String]): Output';
const SCHEMA = `type Output { text: String } type Query { one${FIELD} two${FIELD} three${FIELD} }`;

export const DRIVERS = ['apollo', 'mercurius'] as const;

export function startGraphql(driver: string, graphql: object, setup: AppSetup) {
  const own =
    driver === 'apollo'
      ? { driver: ApolloDriver, includeStacktraceInErrorResponses: false }
      : { driver: MercuriusDriver, graphiql: false };
  return startApp({
    ...setup,
    adapter: driver === 'apollo' ? 'express' : 'fastify',
    imports: [GraphQLModule.forRoot<any>({ ...own, ...graphql })],
  });
}

export function graphqlRefusal(retryAfter: number) {
  return { message: MESSAGE, extensions: { code: 'RATE_LIMITED', retryAfter } };
}

function graphqlKit(name: string): Kit {
  return {
    name,
    Host: () => Resolver() as ClassDecorator,
    Handler: byName(Query),
    Input: Args,
    inputOf: (context) => context.getArgByIndex(1),
    userHolder: (context) => context.getArgByIndex(2).req,
    async start(host, setup = {}) {
      const providers = [host, ...(setup.providers ?? [])];
      const { url, logs } = await startGraphql(name, { typeDefs: SCHEMA }, { ...setup, providers });
      return { call: graphqlClient(url), logs };
    },
    refusal: graphqlRefusal,
    badRequest: { extensions: { code: 'BAD_REQUEST' } },
  };
}

export const SOCKETS = [
  {
    name: 'socket.io',
    Adapter: IoAdapter,
    client: (url: string, extraHeaders = {}) => socketIoClient(url, { extraHeaders }),
  },
  { name: 'ws', Adapter: WsAdapter, client: wsClient },
];

export function startGateways(Adapter: Type, setup: AppSetup) {
  const configure = (app) => {
    app.useWebSocketAdapter(new Adapter(app));
    return setup.configure?.(app);
  };
  return startApp({ ...setup, configure });
}

function gatewayKit({ name, Adapter, client }: (typeof SOCKETS)[number]): Kit {
  return {
    name,
    Host: WebSocketGateway,
    Handler: byName(SubscribeMessage),
    Input: MessageBody,
    inputOf: (context) => context.switchToWs().getData(),
    userHolder: (context) => context.switchToWs().getClient(),
    async start(host, setup = {}) {
      const providers = [host, ...(setup.providers ?? [])];
      const { url, logs } = await startGateways(Adapter, { ...setup, providers });
      return { call: client(url), logs };
    },
    refusal: refusalBody,
    badRequest: { statusCode: 400 },
  };
}

export async function tcpOptions() {
  return { transport: Transport.TCP, options: { host: HOST, port: await freePort() } };
}

export async function grpcOptions() {
  const options = { url: `${HOST}:${await freePort()}`, package: 'jobs', protoPath: PROTO };
  return { transport: Transport.GRPC, options };
}

/** A microservice without an HTTP server. It is closed after the test. */
export async function startMicroservice(
  server: any,
  { options, configure, ...metadata }: AppSetup,
) {
  const logger = recordingLogger();
  const module = rootModule(options, metadata);
  const app = await NestFactory.createMicroservice(module, {
    ...server,
    logger,
    abortOnError: false,
  });
  afterTest(() => app.close());
  await configure?.(app);
  await app.listen();
  return { app, logs: logger.lines };
}

export function messageKit(name: string, serverOptions: () => any, client = proxyClient): Kit {
  return {
    name,
    Host: Controller,
    Handler: byName(MessagePattern),
    Input: Payload,
    inputOf: (context) => context.switchToRpc().getData(),
    userHolder: (context) => context.switchToRpc().getContext(),
    async start(host, setup) {
      const server = await serverOptions();
      const { logs } = await startMicroservice(server, { ...setup, controllers: [host] });
      return { call: client(server), logs };
    },
    refusal: refusalBody,
    badRequest: { statusCode: 400 },
  };
}

export function grpcRefusal(retryAfter: number) {
  const metadata = { asymmetricMatch: (sent) => sent.get('retry-after')[0] === `${retryAfter}` };
  return { code: 8, details: MESSAGE, metadata };
}

export const HTTP_KITS = [httpKit('express'), httpKit('fastify')];

/** Those whose arguments all go through pipes. */
export const OTHER_KITS: Kit[] = [
  ...DRIVERS.map(graphqlKit),
  ...SOCKETS.map(gatewayKit),
  messageKit('tcp', tcpOptions),
  {
    ...messageKit('grpc', grpcOptions, ({ options }) => grpcClient(options.url)),
    Handler: () => GrpcMethod('Jobs'),
    refusal: grpcRefusal,
    badRequest: { code: 3 },
  },
];
