import ipaddr from 'ipaddr.js';
import { LRUCache } from 'lru-cache';

/** Callers whose address is missing or malformed share one budget, so that garbage buys nothing. */
export const UNKNOWN_ADDRESS = 'ip=unknown';

const MAX_ADDRESS_LENGTH = 100;
const WITH_PORT = /^\[(.+)\](?::\d+)?$|^((?:::ffff:)?[\d.]+\.\d+):\d+$/i;

/** Turns client addresses into keys: no port, IPv4-mapped forms unified, IPv6 by network. */
export class AddressKeys {
  private readonly known = new LRUCache<string, string>({ max: 10_000 });

  constructor(private readonly ipv6Prefix: number) {}

  keyOf(address: unknown): string {
    if (typeof address !== 'string' || address.length > MAX_ADDRESS_LENGTH) return UNKNOWN_ADDRESS;
    let key = this.known.get(address);
    if (key === undefined) this.known.set(address, (key = this.normalise(address.trim())));
    return key;
  }

  private normalise(address: string): string {
    const parts = WITH_PORT.exec(address);
    const host = parts?.[1] ?? parts?.[2] ?? address;
    if (!ipaddr.IPv4.isValidFourPartDecimal(host) && !ipaddr.IPv6.isValid(host)) {
      return UNKNOWN_ADDRESS;
    }
    const parsed = ipaddr.process(host);
    if (parsed.kind() === 'ipv4') return `ip=${parsed.toString()}`;
    const network = ipaddr.IPv6.networkAddressFromCIDR(
      `${ipaddr.fromByteArray(parsed.toByteArray()).toString()}/${this.ipv6Prefix}`,
    );
    return `ip=${network.toString()}/${this.ipv6Prefix}`;
  }
}
