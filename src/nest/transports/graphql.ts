import type { EventEmitter } from 'node:events';
import { Socket } from 'node:net';
import type { ArgumentsHost } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { RateLimitException } from './exceptions.js';
import {
  CALL,
  type Carrier,
  type HttpRequest,
  type HttpResponse,
  REQUEST_PARTS,
  responseSignal,
  signalOf,
  type Transport,
} from './transport.js';

const ROOT_TYPES: unknown[] = ['Query', 'Mutation', 'Subscription'];

interface ResolverInfo extends Carrier {
  readonly parentType: { readonly name: string };
  readonly fieldName: string;
}

/** What graphql-ws knows of a connection. */
interface Extra {
  readonly request?: HttpRequest;
  readonly socket?: EventEmitter & { readonly readyState: number };
  readonly user?: unknown;
}

/** The places where Apollo, Mercurius and their subscriptions put things. Any may be absent. */
interface ResolverContext {
  readonly req?: HttpRequest & { readonly extra?: Extra; readonly res?: HttpResponse };
  readonly request?: HttpRequest;
  readonly res?: HttpResponse;
  readonly reply?: HttpResponse & { readonly request?: HttpRequest };
  readonly extra?: Extra;
  readonly user?: unknown;
}

/** The last argument of any resolver call. Each alias and each list item has its own. */
export function resolverInfoOf(args: readonly unknown[]): ResolverInfo | undefined {
  const info = args.at(-1) as Partial<ResolverInfo> | undefined;
  return info?.parentType ? (info as ResolverInfo) : undefined;
}

function contextOf(host: ArgumentsHost): ResolverContext {
  return (host.getArgs<unknown[]>().at(-2) as ResolverContext | undefined) ?? {};
}

function extraOf(host: ArgumentsHost): Extra | undefined {
  const context = contextOf(host);
  return context.extra ?? context.req?.extra;
}

function requestOf(host: ArgumentsHost): HttpRequest | undefined {
  const { req, request, reply } = contextOf(host);
  const candidates = [extraOf(host)?.request, req, request, reply?.request];
  return candidates.find((each) => each?.ip ?? each?.socket) ?? req ?? request;
}

function responseOf(host: ArgumentsHost): HttpResponse | undefined {
  const { res, reply, req } = contextOf(host);
  // Mercurius gives a subscription a stand-in for the reply.
  return [res, reply, req?.res].find((each) => each && ('setHeader' in each || 'header' in each));
}

function isField(method: object): boolean {
  const marks = ['graphql:resolve_property', 'graphql:resolve_reference'];
  return marks.some((mark) => Reflect.getMetadata(mark, method));
}

type FormatError = (
  formatted: { extensions?: object },
  error?: { originalError?: unknown },
) => unknown;

/**
 * Nest's Apollo driver gives every `HttpException` a code of its own. This restores ours on the
 * refusals that no filter of ours sees, as in field resolvers. Call before GraphQL starts.
 */
export function keepRefusalCodes(modules: ModulesContainer): void {
  for (const { providers } of modules.values()) {
    const options = providers.get('GqlModuleOptions')?.instance as
      { readonly formatError?: FormatError } | undefined;
    if (!options) continue;
    const { formatError: appsOwn = (formatted) => formatted } = options;
    const formatError: FormatError = (formatted, error) => {
      const thrown = error?.originalError;
      const isRefusal = thrown instanceof RateLimitException;
      return appsOwn(
        isRefusal ? { ...formatted, extensions: thrown.extensions } : formatted,
        error,
      );
    };
    Reflect.set(options, 'formatError', formatError);
  }
}

export const graphql: Transport = {
  kind: 'graphql',
  title: 'a resolver',
  parts: REQUEST_PARTS,
  takesGlobalRules: true,
  needsOwnEnhancers: false,
  handles: (method, type) =>
    isField(method) ||
    ROOT_TYPES.includes(
      Reflect.getMetadata('graphql:resolver_type', method) ??
        Reflect.getMetadata('graphql:resolver_type', type),
    ),
  hasEnhancers: (method) => !isField(method),
  keep: (host, call) => void (resolverInfoOf(host.getArgs())![CALL] = call),
  callOf: (host) => resolverInfoOf(host.getArgs())?.[CALL],
  request: requestOf,
  read(part, context) {
    const args = context.getArgs<unknown[]>();
    if (part === 'body') return args.at(-3);
    if (part === 'user') {
      const { req, user } = contextOf(context);
      return req?.user ?? requestOf(context)?.user ?? user ?? extraOf(context)?.user;
    }
    if (part !== 'path') return requestOf(context)?.[part];
    const { parentType, fieldName } = resolverInfoOf(args)!;
    return `${parentType.name}.${fieldName}`;
  },
  response: responseOf,
  hangUpSignal(host) {
    const [socket, response] = [extraOf(host)?.socket, responseOf(host)];
    if (socket) return signalOf(socket, 'close', socket.readyState > 1);
    if (response) return responseSignal(response);
    const connection = requestOf(host)?.socket;
    return connection instanceof Socket
      ? signalOf(connection, 'close', connection.destroyed)
      : undefined;
  },
  refuse(exception) {
    const error = new Error(exception.message, { cause: exception });
    throw Object.assign(error, { extensions: exception.extensions });
  },
};
