import type { EventEmitter } from 'node:events';
import type { Socket } from 'node:net';
import { type ArgumentsHost, type ExecutionContext, HttpStatus } from '@nestjs/common';
import { throwError } from 'rxjs';
import { RateLimitException } from './exceptions.js';
import { isController, keptInArguments, signalOf, type Transport } from './transport.js';

/** Nest's `Transport.GRPC`. */
const GRPC = 4;
/** Nest's `PatternHandler.EVENT`. */
const EVENT = 2;
const GRPC_INTERNAL = 13;
const GRPC_CODES = new Map<number, number>([
  [HttpStatus.BAD_REQUEST, 3],
  [HttpStatus.TOO_MANY_REQUESTS, 8],
  [HttpStatus.SERVICE_UNAVAILABLE, 14],
]);

interface GrpcMetadata {
  getMap(): Record<string, unknown>;
  set(name: string, value: string): void;
}

type GrpcCall = EventEmitter & { readonly cancelled: boolean; readonly metadata: GrpcMetadata };

/** A handler of `@GrpcStreamCall` gets it first, the others third. */
function grpcCallOf(host: ArgumentsHost): GrpcCall | undefined {
  const isCall = (arg: unknown): arg is GrpcCall =>
    typeof (arg as Partial<GrpcCall> | null | undefined)?.metadata?.getMap === 'function';
  return host.getArgs<unknown[]>().find(isCall);
}

interface MessageContext {
  readonly user?: unknown;
  /** TCP. */
  getSocketRef?(): { readonly socket?: Socket };
}

/** The broker's context, or gRPC's metadata. The payload is the sender's, and names no user. */
function contextOf(host: ArgumentsHost): MessageContext | undefined {
  const context = host.getArgByIndex<object | undefined>(1);
  return typeof context === 'object' ? context : (grpcCallOf(host)?.metadata as object | undefined);
}

function patternOf(method: object): unknown {
  return (Reflect.getMetadata('microservices:pattern', method) as unknown[] | undefined)?.[0];
}

function streamingOf(method: object): string | undefined {
  return (patternOf(method) as { streaming?: string } | undefined)?.streaming;
}

function takesStream(method: object): boolean {
  return /^(rx|pt)_stream$/.test(streamingOf(method) ?? '');
}

function isEventHandler(method: object): boolean {
  return Reflect.getMetadata('microservices:handler_type', method) === EVENT;
}

function hangUpSignal(context: ExecutionContext): AbortSignal | undefined {
  const call = grpcCallOf(context);
  if (call) return signalOf(call, 'cancelled', call.cancelled);
  // The sender of an event waits for nothing, so its leaving withdraws nothing.
  if (isEventHandler(context.getHandler())) return;
  const socket = contextOf(context)?.getSocketRef?.().socket;
  return socket && signalOf(socket, 'close', socket.destroyed);
}

export const microservice: Transport = {
  kind: 'rpc',
  title: 'a message handler',
  parts: ['user', 'path', 'body'],
  takesGlobalRules: false,
  needsOwnEnhancers: true,
  handles: (method, type) =>
    Reflect.hasMetadata('microservices:handler_type', method) &&
    isController(type) &&
    !takesStream(method),
  hasEnhancers: () => true,
  isEventHandler,
  // The payload; for gRPC also the metadata and the call.
  defaultParameters: (method) => ({
    '3:0': { index: 0, pipes: [] },
    ...(Reflect.getMetadata('microservices:transport', method) === GRPC && {
      '6:1': { index: 1, pipes: [] },
      '9:2': { index: 2, pipes: [] },
    }),
  }),
  ...keptInArguments((args) => (args.length = Math.max(3, args.length))),
  request: contextOf,
  read(part, context) {
    if (part === 'body') return context.getArgByIndex<unknown>(0);
    if (part === 'user') return contextOf(context)?.user;
    const pattern = patternOf(context.getHandler());
    return typeof pattern === 'string' ? pattern : JSON.stringify(pattern);
  },
  response: () => undefined,
  hangUpSignal,
  refuse(exception, host) {
    const call = grpcCallOf(host);
    if (!call) return throwError(() => exception.getResponse());
    const metadata = new (call.metadata.constructor as new () => GrpcMetadata)();
    if (exception instanceof RateLimitException && exception.retryAfter !== undefined) {
      metadata.set('retry-after', String(exception.retryAfter));
    }
    const code = GRPC_CODES.get(exception.getStatus()) ?? GRPC_INTERNAL;
    return throwError(() => ({ code, message: exception.message, metadata }));
  },
};

/** A gRPC method whose request is a stream. The whole stream is one call, with no payload to read. */
export const grpcStream: Transport = {
  ...microservice,
  title: 'a gRPC method that takes a stream',
  parts: ['user', 'path'],
  handles: (method, type) => takesStream(method) && isController(type),
  // grpc-js reports every end of a call as 'cancelled'.
  closeSignal: (context) =>
    streamingOf(context.getHandler()) === 'pt_stream' ? hangUpSignal(context) : undefined,
};
