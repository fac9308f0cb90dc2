import type { ExecutionContext } from '@nestjs/common';
import type { HttpAdapterHost } from '@nestjs/core';
import { type AddressKeys, UNKNOWN_ADDRESS } from '../../core/input/address.js';
import type { Reporter } from '../../core/model/events.js';
import { requestPrototypeOf } from '../internals/adapters.js';
import type { HttpRequest, Transport } from './transport.js';

/** Reads the `clientAddress` option from a call. The result may be any value. */
export type AddressReader = (transport: Transport, context: ExecutionContext) => unknown;

function requestWithAddress(
  transport: Transport,
  context: ExecutionContext,
): HttpRequest | undefined {
  return transport.parts.includes('ip') ? transport.request(context) : undefined;
}

/** Finds a call's client address: by the `clientAddress` option, or else as the adapter sees it. */
export class ClientAddresses {
  private proxyExplained = false;
  /** A socket's handshake serves all its messages. */
  private readonly ofHandshake = new WeakMap<object, string | undefined>();

  constructor(
    private readonly keys: AddressKeys,
    private readonly adapterHost: HttpAdapterHost,
    private readonly reporter: Reporter,
    private readonly readConfigured: AddressReader | undefined,
  ) {}

  /** Gives the address as a key, with IPv6 grouped by network, or undefined without a request. */
  keyOfCall(transport: Transport, context: ExecutionContext): string | undefined {
    const request = requestWithAddress(transport, context);
    return (
      request &&
      this.keys.keyOf(this.configuredAddress(transport, context) ?? this.adapterAddress(request))
    );
  }

  /** Gives the client's own address as the request spells it, which may include a port. */
  addressOf(transport: Transport, context: ExecutionContext): string | undefined {
    const request = requestWithAddress(transport, context);
    return request && (this.configuredAddress(transport, context) ?? this.adapterAddress(request));
  }

  /** Gives the value of the `clientAddress` option, unless it is missing or malformed. */
  private configuredAddress(transport: Transport, context: ExecutionContext): string | undefined {
    const value = this.readConfigured?.(transport, context);
    const isAddress = typeof value === 'string' && this.keys.keyOf(value) !== UNKNOWN_ADDRESS;
    return isAddress ? value : undefined;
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

  /** A handshake never passes through the adapter, so it borrows the `ip` of the adapter's requests. */
  private handshakeAddress(raw: HttpRequest): string | undefined {
    if (!this.ofHandshake.has(raw)) {
      const prototype = raw.socket && raw.headers && requestPrototypeOf(this.adapterHost);
      const adapted = Object.create(prototype ?? null, {
        raw: { value: raw },
        headers: { value: raw.headers },
        socket: { value: raw.socket },
      }) as HttpRequest;
      this.ofHandshake.set(raw, adapted.ip ?? raw.socket?.remoteAddress);
    }
    return this.ofHandshake.get(raw);
  }
}
