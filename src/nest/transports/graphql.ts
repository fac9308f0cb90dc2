import type { EventEmitter } from 'node:events';
import { Socket } from 'node:net';
import type { ArgumentsHost } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { graphqlOptionsOf } from '../internals/adapters.js';
import { isFieldResolver, isRootResolver } from '../internals/handler-metadata.js';
import { isRefusal } from './exceptions.js';
import { responseSignal, signalOf } from './hang-up.js';
import type { HttpResponse } from './response/response.js';
import {
  CALL,
  type Carrier,
  type HttpRequest,
  REQUEST_PARTS,
  type Transport,
} from './transport.js';

interface ResolverInfo extends Carrier {
  readonly parentType: { readonly name: string };
  readonly fieldName: string;
}

/** The graphql-ws package describes a connection with this object. */
interface Extra {
  readonly request?: HttpRequest;
  readonly socket?: EventEmitter & { readonly readyState: number };
  readonly user?: unknown;
}

/** Apollo, Mercurius and their subscriptions each fill in different fields of the context. */
interface ResolverContext {
  readonly req?: HttpRequest & { readonly extra?: Extra; readonly res?: HttpResponse };
  readonly request?: HttpRequest;
  readonly res?: HttpResponse;
  readonly reply?: HttpResponse & { readonly request?: HttpRequest };
  readonly extra?: Extra;
  readonly user?: unknown;
}

/** Gives the `info` argument of a resolver call. Each alias and each list item has its own. */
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

type FormatError = (
  formatted: { extensions?: object },
  error?: { originalError?: unknown },
) => unknown;

/**
 * Nest's Apollo driver gives every `HttpException` a code of its own. This restores ours on the
 * refusals that no filter of ours sees, as in field resolvers. Call it before GraphQL starts.
 */
export function keepRefusalCodes(modules: ModulesContainer): void {
  for (const options of graphqlOptionsOf(modules) as { formatError?: FormatError }[]) {
    const { formatError: appsOwn = (formatted) => formatted } = options;
    const formatError: FormatError = (formatted, error) => {
      const thrown = error?.originalError;
      return appsOwn(
        isRefusal(thrown) ? { ...formatted, extensions: thrown.extensions } : formatted,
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
  handles: (method, type) => isFieldResolver(method) || isRootResolver(method, type),
  hasEnhancers: (method) => !isFieldResolver(method),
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
