import { type EventEmitter, setMaxListeners } from 'node:events';
import type { IncomingHttpHeaders } from 'node:http';
import type { ArgumentsHost, ExecutionContext, Type } from '@nestjs/common';
import type { Call } from '../call/call.js';
import { type RateLimitException, UndecidedException } from './exceptions.js';
import { hasEnded, onResponseEnd } from './response/end.js';
import type { HttpResponse } from './response/response.js';

export { type HttpResponse, rawOf, setHeader } from './response/response.js';

/** A method of a class. A transport only reads the metadata that Nest's decorators put on it. */
type Method = object;

export const REQUEST_PARTS = ['ip', 'user', 'path', 'params', 'query', 'headers', 'body'] as const;
export type RequestPart = (typeof REQUEST_PARTS)[number];

/** What Express's, Fastify's and Node's own requests have in common, as far as they have it. */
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

/** Nest's records of parameter decorators, by `<kind>:<index>`. */
export type ParameterRecords = Record<string, { index: number; pipes: []; factory?: unknown }>;

/** One way in which calls reach a method. */
export interface Transport {
  /** As `ExecutionContext.getType` gives it. */
  readonly kind: 'http' | 'graphql' | 'ws' | 'rpc' | 'provider';
  /** For messages, as in "cannot be read in a message handler". */
  readonly title: string;
  /** The `$` sources that it has. */
  readonly parts: readonly RequestPart[];
  readonly takesGlobalRules: boolean;
  /** Global guards and filters may not reach it. */
  readonly needsOwnEnhancers: boolean;
  handles(method: Method, type: Type): boolean;
  /** Whether Nest runs guards and interceptors for this handler. */
  hasEnhancers(method: Method): boolean;
  /** Whether this handler takes events, whose sender waits for no answer. */
  isEventHandler?(method: Method): boolean;
  /** What Nest passes to a handler that has no parameter decorators. */
  defaultParameters?(method: Method): ParameterRecords;
  /** Puts the call where `callOf` finds it from any later context of the same call. */
  keep(host: ArgumentsHost, call: Call): void;
  callOf(host: ArgumentsHost): Call | undefined;
  /** What `fromRequest` gets, and where the client address comes from. */
  request(host: ArgumentsHost): HttpRequest | undefined;
  read(part: Exclude<RequestPart, 'ip'>, context: ExecutionContext): unknown;
  /** Where headers go. */
  response(host: ArgumentsHost): HttpResponse | undefined;
  /** Aborts when the caller has gone. */
  hangUpSignal(context: ExecutionContext): AbortSignal | undefined;
  /** Keeps the connection alive while a call waits for its turn, until the result is called. */
  keepAlive?(context: ExecutionContext): (() => void) | undefined;
  /** For a handler that is given a stream and may return before it ends: aborts when it has. */
  closeSignal?(context: ExecutionContext): AbortSignal | undefined;
  /** Delivers a refusal; returns what an exception filter returns on this transport. */
  refuse(exception: RateLimitException | UndecidedException, host: ArgumentsHost): unknown;
}

/** The property under which a transport keeps a call. */
export const CALL = Symbol('RateLimitCall');
export interface Carrier {
  [CALL]?: Call;
}

export function isController(type: Type): boolean {
  return Reflect.hasMetadata('__controller__', type);
}

/** The record of a custom parameter decorator. */
export function customParameter(
  index: number,
  read: (context: ExecutionContext) => unknown,
): ParameterRecords {
  const factory = (_data: unknown, context: ExecutionContext): unknown => read(context);
  return { [`rateLimit__customRouteArgs__:${index}`]: { index, factory, pipes: [] } };
}

const signals = new WeakMap<object, AbortSignal>();

/** Gives all the calls of a connection or response one signal, which `subscribe` aborts. */
function sharedSignal(owner: object, subscribe: (abort: () => void) => void): AbortSignal {
  let signal = signals.get(owner);
  if (!signal) {
    const controller = new AbortController();
    setMaxListeners(0, controller.signal);
    subscribe(() => controller.abort(UndecidedException.callerLeft()));
    signals.set(owner, (signal = controller.signal));
  }
  return signal;
}

/** A signal that aborts when a connection emits `event`, or at once if the connection is `gone`. */
export function signalOf(connection: EventEmitter, event: string, gone: boolean): AbortSignal {
  if (gone) return AbortSignal.abort(UndecidedException.callerLeft());
  return sharedSignal(connection, (abort) => connection.once(event, abort));
}

/** A signal that aborts when a response has ended, whole or not. */
export function responseSignal(response: HttpResponse): AbortSignal {
  if (hasEnded(response)) return AbortSignal.abort(UndecidedException.callerLeft());
  return sharedSignal(response, (abort) => onResponseEnd(response, abort));
}

/**
 * For transports where nothing in a call's arguments is its own: the call travels as one more
 * argument, at `position`. Nest hands the same list on from guards to interceptors.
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
