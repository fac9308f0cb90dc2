import type { EventEmitter } from 'node:events';
import { type ArgumentsHost, HttpStatus } from '@nestjs/common';
import { throwError } from 'rxjs';
import {
  grpcStreamingOf,
  isGrpcMethod,
  isMessageHandler,
  parametersFor,
} from '../internals/handler-metadata.js';
import { RateLimitException, type Refusal } from './exceptions.js';
import { signalOf } from './hang-up.js';
import { microservice } from './microservice.js';
import type { Transport } from './transport.js';

const INVALID_ARGUMENT = 3;
const RESOURCE_EXHAUSTED = 8;
const INTERNAL = 13;
const UNAVAILABLE = 14;
const CODES = new Map<number, number>([
  [HttpStatus.BAD_REQUEST, INVALID_ARGUMENT],
  [HttpStatus.TOO_MANY_REQUESTS, RESOURCE_EXHAUSTED],
  [HttpStatus.SERVICE_UNAVAILABLE, UNAVAILABLE],
]);

/** A pushback is a signed 32-bit number. Timers take a longer delay for none at all. */
const MAX_PUSHBACK_MS = 2 ** 31 - 1;
/** A negative pushback tells a client not to retry. */
const NEVER = -1;

interface Metadata {
  readonly user?: unknown;
  getMap(): Record<string, unknown>;
  set(name: string, value: string): void;
}

type GrpcCall = EventEmitter & { readonly cancelled: boolean; readonly metadata: Metadata };

function isCall(arg: unknown): arg is GrpcCall {
  return typeof (arg as Partial<GrpcCall> | null | undefined)?.metadata?.getMap === 'function';
}

/** A handler of `@GrpcStreamCall` gets the call as its first argument, and others as their third. */
export function grpcCallOf(host: ArgumentsHost): GrpcCall | undefined {
  return host.getArgs<unknown[]>().find(isCall);
}

/** grpc-js reports every end of a call as `cancelled`. */
function endSignal(host: ArgumentsHost): AbortSignal | undefined {
  const call = grpcCallOf(host);
  return call && signalOf(call, 'cancelled', call.cancelled);
}

/** A client's retry policy goes by the pushback. `retry-after` is for the app's own code. */
function trailersOf(refusal: Refusal, call: GrpcCall): Metadata {
  const trailers = new (call.metadata.constructor as new () => Metadata)();
  if (!(refusal instanceof RateLimitException)) return trailers;
  const { retryAfter, decision } = refusal;
  if (retryAfter !== undefined) trailers.set('retry-after', String(retryAfter));
  const pushbackMs = decision.retryAfterMs <= MAX_PUSHBACK_MS ? decision.retryAfterMs : NEVER;
  trailers.set('grpc-retry-pushback-ms', String(Math.ceil(pushbackMs)));
  return trailers;
}

function takesStream(method: object): boolean {
  const streaming = grpcStreamingOf(method);
  return streaming === 'observable' || streaming === 'call';
}

/** This is a gRPC method that takes one request. */
export const grpc: Transport = {
  ...microservice,
  handles: (method, type) =>
    isMessageHandler(method, type) && isGrpcMethod(method) && !takesStream(method),
  defaultParameters: () => parametersFor('payload', 'metadata', 'grpcCall'),
  request: (host) => grpcCallOf(host)?.metadata,
  hangUpSignal: endSignal,
  refuse(exception, host) {
    const code = CODES.get(exception.getStatus()) ?? INTERNAL;
    const metadata = trailersOf(exception, grpcCallOf(host)!);
    return throwError(() => ({ code, message: exception.message, metadata }));
  },
};

/** This is a gRPC method that takes a stream. The whole stream is one call, and has no `$body`. */
export const grpcStream: Transport = {
  ...grpc,
  title: 'a gRPC method that takes a stream',
  parts: ['user', 'path'],
  handles: (method, type) => isMessageHandler(method, type) && takesStream(method),
  closeSignal: (context) =>
    grpcStreamingOf(context.getHandler()) === 'call' ? endSignal(context) : undefined,
};
