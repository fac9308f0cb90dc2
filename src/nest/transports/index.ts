import type { ArgumentsHost, ExecutionContext, Type } from '@nestjs/common';
import { deliveryOf } from './brokers/refused-message.js';
import { UndecidedException } from './exceptions.js';
import { graphql } from './graphql.js';
import { grpc, grpcCallOf, grpcStream } from './grpc.js';
import { http } from './http.js';
import { microservice } from './microservice.js';
import { provider } from './provider.js';
import type { Transport } from './transport.js';
import { websocket } from './websocket.js';

const TRANSPORTS = [http, graphql, websocket, microservice, grpc, grpcStream];

/** Gives the transports on which Nest serves a method. For any other method it gives `provider`. */
export function transportsOf(method: object, type: Type): Transport[] {
  const found = TRANSPORTS.filter((transport) => transport.handles(method, type));
  return found.length > 0 ? found : [provider];
}

/** Gives the transport of a running call, or undefined if the call is not a handler's. */
export function transportOf(host: ArgumentsHost): Transport | undefined {
  const kind = host.getType<string>();
  // Nest gives gRPC calls the same type as messages.
  if (kind === 'rpc' && grpcCallOf(host)) return grpc;
  return TRANSPORTS.find((transport) => transport.kind === kind);
}

export function callOf(host: ArgumentsHost): object | undefined {
  return transportOf(host)?.callOf(host);
}

/**
 * Runs a decision that may wait. `decide` gets a signal that aborts when the caller has gone, or
 * when a broker has taken the message back.
 */
export async function whileWaiting<T>(
  context: ExecutionContext,
  decide: (signal: AbortSignal | undefined) => T | Promise<T>,
): Promise<T> {
  const transport = transportOf(context);
  const delivery = transport === microservice ? deliveryOf(context) : undefined;
  if (!delivery) return await decide(transport?.hangUpSignal(context));
  const recalled = new AbortController();
  const stopWatching = delivery.watch(() => recalled.abort(UndecidedException.callerLeft()));
  try {
    return await decide(recalled.signal);
  } finally {
    stopWatching();
  }
}
