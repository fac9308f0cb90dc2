import type { Type } from '@nestjs/common';
import type { HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import { requireInternal } from './check.js';
import { checkParameterKinds, isGateway } from './handler-metadata.js';

// This file reaches into the libraries that Nest's adapters and drivers wrap.

const GRAPHQL_OPTIONS = 'GqlModuleOptions';

/** Gives the prototype of the adapter's requests, whose `ip` applies the app's proxy setting. */
export function requestPrototypeOf({ httpAdapter }: HttpAdapterHost): object | undefined {
  const server = httpAdapter?.getInstance<Record<string | symbol, unknown> | undefined>();
  if (!server) return undefined;
  if (httpAdapter.getType() !== 'fastify') return server.request as object | undefined;
  const key = Object.getOwnPropertySymbols(server).find(
    ({ description }) => description === 'fastify.Request',
  );
  requireInternal(key !== undefined, 'Fastify request class');
  return (server[key!] as { prototype: object }).prototype;
}

/** Gives the TCP socket under a `ws` socket, for a custom adapter that passes no handshake on. */
export function tcpSocketOf(client: object): { readonly remoteAddress?: string } | undefined {
  return (client as { _socket?: { readonly remoteAddress?: string } })._socket;
}

/** Gives the options of each `GraphQLModule`. Changes count until that module has started. */
export function graphqlOptionsOf(modules: ModulesContainer): object[] {
  return [...modules.values()].flatMap(({ providers }) => {
    const options = providers.get(GRAPHQL_OPTIONS)?.instance as object | undefined;
    const hasDriver = [...providers.values()].some(({ name }) => name === 'AbstractGraphQLDriver');
    if (hasDriver) requireInternal(options !== undefined, GRAPHQL_OPTIONS);
    return options ?? [];
  });
}

/** Stops the boot if an app may serve WebSockets, and their client addresses could not be found. */
export function checkAdapter(modules: ModulesContainer, adapterHost: HttpAdapterHost): void {
  const hasGateways = [...modules.values()].some(({ providers }) =>
    [...providers.values()].some(({ metatype }) => metatype && isGateway(metatype as Type)),
  );
  if (hasGateways || graphqlOptionsOf(modules).length > 0) requestPrototypeOf(adapterHost);
}

/** Call this only for an app with gateways, since it loads `@nestjs/websockets`. */
export async function checkGatewayParameters(): Promise<void> {
  let websockets: typeof import('@nestjs/websockets');
  try {
    websockets = await import('@nestjs/websockets');
  } catch {
    // The app's copy is out of this package's reach, which is no reason to refuse its gateways.
    return;
  }
  const decorators = { socket: websockets.ConnectedSocket(), payload: websockets.MessageBody() };
  checkParameterKinds(decorators, '@ConnectedSocket and @MessageBody');
}
