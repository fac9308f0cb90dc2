import type { ExecutionContext } from '@nestjs/common';
import type { HttpAdapterHost } from '@nestjs/core';
import { type AddressKeys, UNKNOWN_ADDRESS } from '../../core/input/address.js';
import type { Reporter } from '../../core/model/events.js';
import type { HttpRequest, Transport } from './transport.js';

/** Reads the `clientAddress` option from a call. The result may be any value. */
export type AddressReader = (transport: Transport, context: ExecutionContext) => unknown;

/** The prototype whose `ip` applies the app's proxy setting. */
function requestPrototypeOf(server: Record<string | symbol, unknown>): object | undefined {
  const fastifyKey = Object.getOwnPropertySymbols(server).find(
    ({ description }) => description === 'fastify.Request',
  );
  const fastifyRequest = fastifyKey && (server[fastifyKey] as { prototype: object });
  return fastifyRequest ? fastifyRequest.prototype : (server.request as object | undefined);
}

/** Gives the key of a request's client address, as the HTTP adapter sees it. */
export class ClientAddresses {
  private proxyExplained = false;
  /** A socket's handshake serves all its messages. */
  private readonly ofHandshake = new WeakMap<object, string | undefined>();

  constructor(
    private readonly keys: AddressKeys,
    private readonly adapterHost: HttpAdapterHost,
    private readonly reporter: Reporter,
    private readonly readConfigured?: AddressReader,
  ) {}

  keyOf(request: HttpRequest): string {
    return this.keys.keyOf(this.adapterAddress(request));
  }

  /** The client's address as a key, with IPv6 grouped by network. Undefined if there is none. */
  keyOfCall(transport: Transport, context: ExecutionContext): string | undefined {
    const request = transport.parts.includes('ip') ? transport.request(context) : undefined;
    return request && this.keys.keyOf(this.find(transport, context, request));
  }

  /** The client's own address, as the request spells it. */
  addressOf(transport: Transport, context: ExecutionContext): string | undefined {
    const request = transport.parts.includes('ip') ? transport.request(context) : undefined;
    return request && this.find(transport, context, request);
  }

  private find(
    transport: Transport,
    context: ExecutionContext,
    request: HttpRequest,
  ): string | undefined {
    const configured = this.readConfigured?.(transport, context);
    const isUsable =
      typeof configured === 'string' && this.keys.keyOf(configured) !== UNKNOWN_ADDRESS;
    return isUsable ? configured : this.adapterAddress(request);
  }

  private adapterAddress(request: HttpRequest): string | undefined {
    const address = request.ip ?? this.handshakeAddress(request);
    const forwarded = !this.proxyExplained && request.headers?.['x-forwarded-for'];
    if (forwarded && address === request.socket?.remoteAddress && !forwarded.includes(address!)) {
      this.proxyExplained = true;
      this.reporter.log.warn(
        'X-Forwarded-For is ignored, since this app does not trust the sender as a proxy. Behind ' +
          "a proxy, all clients now share one limit: set app.set('trust proxy', …) on Express, or " +
          'new FastifyAdapter({ trustProxy: … }).',
      );
    }
    return address;
  }

  /** A WebSocket handshake never passes through the adapter, so it is dressed as its request. */
  private handshakeAddress(raw: HttpRequest): string | undefined {
    if (!this.ofHandshake.has(raw)) {
      const server = this.adapterHost.httpAdapter?.getInstance<Record<string, unknown>>();
      const prototype = server && raw.socket && raw.headers && requestPrototypeOf(server);
      const dressed = Object.create(prototype ?? null, {
        raw: { value: raw },
        headers: { value: raw.headers },
        socket: { value: raw.socket },
      }) as HttpRequest;
      this.ofHandshake.set(raw, dressed.ip ?? raw.socket?.remoteAddress);
    }
    return this.ofHandshake.get(raw);
  }
}
