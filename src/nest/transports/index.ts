import type { ArgumentsHost, Type } from '@nestjs/common';
import type { Call } from '../call/call.js';
import type { Method } from '../rules/declarations.js';
import { graphql } from './graphql.js';
import { http } from './http.js';
import { grpcStream, microservice } from './microservice.js';
import { provider } from './provider.js';
import type { Transport } from './transport.js';
import { websocket } from './websocket.js';

const TRANSPORTS = [http, graphql, websocket, microservice, grpcStream];

/** At least one. */
export function transportsOf(method: Method, type: Type): Transport[] {
  const found = TRANSPORTS.filter((transport) => transport.handles(method, type));
  return found.length > 0 ? found : [provider];
}

export function transportOfKind(kind: string): Transport | undefined {
  return TRANSPORTS.find((transport) => transport.kind === kind);
}

export function callOf(host: ArgumentsHost): Call | undefined {
  return transportOfKind(host.getType())?.callOf(host);
}
