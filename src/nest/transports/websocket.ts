import type { EventEmitter } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { parse as parseQuery } from 'node:querystring';
import type { ArgumentsHost, Type } from '@nestjs/common';
import { tcpSocketOf } from '../internals/adapters.js';
import {
  isGateway,
  isSocketHandler,
  markAsServerProperty,
  parametersFor,
  socketEventOf,
} from '../internals/handler-metadata.js';
import { customParameter } from '../internals/metadata.js';
import type { Refusal } from './exceptions.js';
import { signalOf } from './hang-up.js';
import { type HttpRequest, keptInArguments, type Transport } from './transport.js';

/** A socket of Socket.IO or of `ws`. */
interface Client extends EventEmitter {
  readonly user?: unknown;
  // Only Socket.IO has these four fields.
  readonly request?: HttpRequest;
  readonly handshake?: { readonly user?: unknown };
  readonly data?: { readonly user?: unknown };
  readonly connected?: boolean;
  /** Only `ws` has this field. */
  readonly readyState?: number;
  send(text: string): void;
}

/** The request that opened each socket, since the `ws` package does not keep it. */
const handshakes = new WeakMap<object, IncomingMessage>();

function rememberHandshake(client: object, request?: IncomingMessage): void {
  if (request?.socket) handshakes.set(client, request);
}

const SERVER = '__rateLimitServer';

/** Gives a gateway a `@WebSocketServer()` property, so that Nest hands over its server on any port. */
export function watchConnections(type: Type): void {
  const prototype = type.prototype as object;
  if (SERVER in prototype) return;
  markAsServerProperty(prototype, SERVER);
  Object.defineProperty(prototype, SERVER, {
    enumerable: true,
    set(server: Partial<EventEmitter>) {
      if (server.listeners?.('connection').includes(rememberHandshake)) return;
      server.on?.('connection', rememberHandshake);
    },
  });
}

export function isGatewayHook(type: Type, name: string): boolean {
  return isGateway(type) && ['afterInit', 'handleConnection', 'handleDisconnect'].includes(name);
}

function clientOf(host: ArgumentsHost): Client {
  return host.getArgByIndex<Client>(0);
}

function requestOf(host: ArgumentsHost): HttpRequest {
  const client = clientOf(host);
  return client.request ?? handshakes.get(client) ?? { socket: tcpSocketOf(client) };
}

const queries = new WeakMap<HttpRequest, object>();

/** Parses a handshake's query once for all its messages. A repeated name gives a list, as on HTTP. */
function queryOf(request: HttpRequest): object {
  let query = queries.get(request);
  if (!query) {
    // Node limits the size of a URL. A limit on names would let padding hide the one that counts.
    query = parseQuery((request.url ?? '').replace(/^[^?]*\??/, ''), '&', '=', { maxKeys: 0 });
    queries.set(request, query);
  }
  return query;
}

/** Adds the name of the refused event in the place where Nest's own socket errors have it. */
function payloadOf(refusal: Refusal, host: ArgumentsHost): unknown {
  const body = refusal.getResponse();
  // Nest passes the event's name as the last argument.
  const pattern = host.getArgs<unknown[]>().at(-1);
  if (typeof pattern !== 'string' || typeof body !== 'object' || Array.isArray(body)) return body;
  return { cause: { pattern }, ...body };
}

export const websocket: Transport = {
  kind: 'ws',
  title: 'a gateway',
  parts: ['ip', 'user', 'path', 'query', 'headers', 'body'],
  takesGlobalRules: false,
  needsOwnEnhancers: true,
  handles: isSocketHandler,
  hasEnhancers: () => true,
  // Nest passes the socket, the payload and the acknowledgement. The last gets a custom record,
  // since Nest's own record of it turns automatic replies off.
  defaultParameters: () => ({
    ...parametersFor('socket', 'payload'),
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
    if (part === 'path') return socketEventOf(context.getHandler());
    if (part === 'user') {
      return client.user ?? client.data?.user ?? client.handshake?.user ?? request.user;
    }
    if (part === 'headers') return request.headers;
    return queryOf(request);
  },
  response: () => undefined,
  hangUpSignal(host) {
    const client = clientOf(host);
    return client.readyState === undefined
      ? signalOf(client, 'disconnect', client.connected === false)
      : signalOf(client, 'close', client.readyState > 1);
  },
  refuse(exception, host) {
    const [client, data] = [clientOf(host), payloadOf(exception, host)];
    if (client.readyState === undefined) client.emit('exception', data);
    else client.send(JSON.stringify({ event: 'exception', data }));
  },
};
