import type { EventEmitter } from 'node:events';
import type { IncomingMessage } from 'node:http';
import type { ArgumentsHost, Type } from '@nestjs/common';
import {
  customParameter,
  type HttpRequest,
  keptInArguments,
  signalOf,
  type Transport,
} from './transport.js';

/** A socket of Socket.IO or of `ws`. */
interface Client extends EventEmitter {
  readonly user?: unknown;
  /** Socket.IO. */
  readonly request?: HttpRequest;
  readonly handshake?: { readonly user?: unknown };
  readonly data?: { readonly user?: unknown };
  readonly connected?: boolean;
  /** `ws`. */
  readonly _socket?: { readonly remoteAddress?: string };
  readonly readyState?: number;
  send(text: string): void;
}

/** `ws` does not keep the request that opened a socket. */
const handshakes = new WeakMap<object, IncomingMessage>();

function rememberHandshake(_client: unknown, request?: IncomingMessage): void {
  if (request?.socket) handshakes.set(request.socket, request);
}

const SERVER = '__rateLimitServer';

/** Gives a gateway a `@WebSocketServer()` property, so that Nest hands over its server on any port. */
export function watchConnections(type: Type): void {
  const prototype = type.prototype as object;
  if (SERVER in prototype) return;
  Reflect.defineMetadata('websockets:is_socket', true, prototype, SERVER);
  Object.defineProperty(prototype, SERVER, {
    enumerable: true,
    set(server: Partial<EventEmitter>) {
      if (server.listeners?.('connection').includes(rememberHandshake)) return;
      server.on?.('connection', rememberHandshake);
    },
  });
}

function isGateway(type: Type): boolean {
  return Reflect.hasMetadata('websockets:is_gateway', type);
}

export function isGatewayHook(type: Type, name: string): boolean {
  return isGateway(type) && ['afterInit', 'handleConnection', 'handleDisconnect'].includes(name);
}

function clientOf(host: ArgumentsHost): Client {
  return host.getArgByIndex<Client>(0);
}

function requestOf(host: ArgumentsHost): HttpRequest {
  const { request, _socket: socket } = clientOf(host);
  return request ?? (socket && handshakes.get(socket)) ?? { socket };
}

export const websocket: Transport = {
  kind: 'ws',
  title: 'a gateway',
  parts: ['ip', 'user', 'path', 'query', 'headers', 'body'],
  takesGlobalRules: false,
  needsOwnEnhancers: true,
  handles: (method, type) =>
    Reflect.hasMetadata('websockets:message_mapping', method) && isGateway(type),
  hasEnhancers: () => true,
  // The socket, the payload and the acknowledgement. Nest's own record of the last turns replies off.
  defaultParameters: () => ({
    '0:0': { index: 0, pipes: [] },
    '3:1': { index: 1, pipes: [] },
    ...customParameter(2, (context) =>
      context.getArgs<unknown[]>().find((arg) => typeof arg === 'function'),
    ),
  }),
  // Nest takes the last argument for the event's name.
  ...keptInArguments((args) => Math.max(2, args.length - 1)),
  request: requestOf,
  read(part, context) {
    const [client, request] = [clientOf(context), requestOf(context)];
    if (part === 'body') return context.getArgByIndex<unknown>(1);
    if (part === 'path') return Reflect.getMetadata('message', context.getHandler()) as unknown;
    if (part === 'user') {
      return client.user ?? client.data?.user ?? client.handshake?.user ?? request.user;
    }
    if (part === 'headers') return request.headers;
    return Object.fromEntries(new URLSearchParams(request.url?.replace(/^[^?]*/, '')));
  },
  response: () => undefined,
  hangUpSignal(host) {
    const client = clientOf(host);
    return client.readyState === undefined
      ? signalOf(client, 'disconnect', client.connected === false)
      : signalOf(client, 'close', client.readyState > 1);
  },
  refuse(exception, host) {
    const [client, data] = [clientOf(host), exception.getResponse()];
    if (client.readyState === undefined) client.emit('exception', data);
    else client.send(JSON.stringify({ event: 'exception', data }));
  },
};
