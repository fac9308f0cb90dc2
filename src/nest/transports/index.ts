import type { ArgumentsHost, ExecutionContext, Type } from '@nestjs/common';
import type { Call } from '../call/call.js';
import { graphql } from './graphql.js';
import { http } from './http.js';
import { grpcStream, microservice } from './microservice.js';
import { provider } from './provider.js';
import type { Transport } from './transport.js';
import { websocket } from './websocket.js';

const TRANSPORTS = [http, graphql, websocket, microservice, grpcStream];

/** At least one. */
export function transportsOf(method: object, type: Type): Transport[] {
  const found = TRANSPORTS.filter((transport) => transport.handles(method, type));
  return found.length > 0 ? found : [provider];
}

export function transportOfKind(kind: string): Transport | undefined {
  return TRANSPORTS.find((transport) => transport.kind === kind);
}

export function callOf(host: ArgumentsHost): Call | undefined {
  return transportOfKind(host.getType())?.callOf(host);
}

/** Runs a decision that may wait. `decide` gets a signal that aborts when the caller has gone. */
export async function whileWaiting<T>(
  context: ExecutionContext,
  decide: (signal: AbortSignal | undefined) => T | Promise<T>,
): Promise<T> {
  const transport = transportOfKind(context.getType());
  const stop = transport?.keepAlive?.(context);
  try {
    return await decide(transport?.hangUpSignal(context));
  } finally {
    stop?.();
  }
}
