import type { HttpAdapterHost } from '@nestjs/core';
import { type AddressKeys, UNKNOWN_ADDRESS } from '../../core/input/address.js';
import type { Reporter } from '../../core/model/events.js';
import type { HttpRequest } from './transport.js';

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
  ) {}

  /** The client's address as a key, with IPv6 addresses grouped by network. */
  keyOf(request: HttpRequest, configured?: unknown): string {
    return this.keys.keyOf(this.addressOf(request, configured));
  }

  /**
   * The client's own address, as text that may carry a port. `configured` is what the
   * `clientAddress` option read from this call. It counts unless it is missing or malformed.
   */
  addressOf(request: HttpRequest, configured?: unknown): string | undefined {
    if (configured !== undefined && this.keys.keyOf(configured) !== UNKNOWN_ADDRESS) {
      return configured as string;
    }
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
