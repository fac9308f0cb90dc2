import type { IncomingHttpHeaders } from 'node:http';
import type { ArgumentsHost, ExecutionContext, Type } from '@nestjs/common';
import type { ParameterRecords } from '../internals/metadata.js';
import type { Refusal } from './exceptions.js';
import type { HttpResponse } from './response/response.js';

export const REQUEST_PARTS = ['ip', 'user', 'path', 'params', 'query', 'headers', 'body'] as const;
export type RequestPart = (typeof REQUEST_PARTS)[number];

/** These are the fields that are read from the requests of Express, Fastify and Node itself. */
export interface HttpRequest {
  readonly ip?: string;
  readonly url?: string;
  readonly headers?: IncomingHttpHeaders;
  readonly socket?: { readonly remoteAddress?: string };
  readonly user?: unknown;
  readonly params?: Record<string, unknown>;
  readonly query?: unknown;
  readonly body?: unknown;
}

/** One way in which calls reach a method. */
export interface Transport {
  /** This is what `ExecutionContext.getType` gives for its calls. */
  readonly kind: 'http' | 'graphql' | 'ws' | 'rpc' | 'provider';
  /** Error messages name the transport with this, as in "cannot be read in a message handler". */
  readonly title: string;
  /** Rules on this transport can read these `$` sources. */
  readonly parts: readonly RequestPart[];
  readonly takesGlobalRules: boolean;
  /** This is true if global guards and filters may not reach its handlers. */
  readonly needsOwnEnhancers: boolean;
  handles(method: object, type: Type): boolean;
  /** Tells whether Nest runs guards and interceptors for this handler. */
  hasEnhancers(method: object): boolean;
  /** Tells whether this handler takes events, whose sender waits for no answer. */
  isEventHandler?(method: object): boolean;
  /** Describes what Nest passes to a handler that has no parameter decorators. */
  defaultParameters?(method: object): ParameterRecords;
  /** Puts a call's state where `callOf` finds it from any later context of the same call. */
  keep(host: ArgumentsHost, call: object): void;
  callOf(host: ArgumentsHost): object | undefined;
  /** Gives the object that `fromRequest` gets, and that the client address is read from. */
  request(host: ArgumentsHost): HttpRequest | undefined;
  read(part: Exclude<RequestPart, 'ip'>, context: ExecutionContext): unknown;
  /** Gives the response that takes a call's headers, if there is one. */
  response(host: ArgumentsHost): HttpResponse | undefined;
  /** Gives a signal that aborts when the caller has gone. A connection's calls share one signal. */
  hangUpSignal(context: ExecutionContext): AbortSignal | undefined;
  /** Gives a signal that aborts when a handler's stream ends, which may be after it returns. */
  closeSignal?(context: ExecutionContext): AbortSignal | undefined;
  /** Delivers a refusal, and returns what an exception filter returns on this transport. */
  refuse(exception: Refusal, host: ArgumentsHost): unknown;
}

/** A transport keeps a call's state under this property. */
export const CALL = Symbol('RateLimitCall');
export interface Carrier {
  [CALL]?: object;
}

/**
 * Keeps a call's state as one more argument, at `position`, for transports whose arguments may all
 * be shared with other calls. Nest hands the same list on from guards to interceptors.
 */
export function keptInArguments(
  position: (args: unknown[]) => number,
): Pick<Transport, 'keep' | 'callOf'> {
  return {
    keep(host, call) {
      const args = host.getArgs<unknown[]>();
      args.splice(position(args), 0, { [CALL]: call });
    },
    callOf: (host) =>
      host.getArgs<(Carrier | undefined)[]>().findLast((arg) => arg?.[CALL] !== undefined)?.[CALL],
  };
}
