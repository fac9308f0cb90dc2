import ipaddr from 'ipaddr.js';
import { LRUCache } from 'lru-cache';

/** Callers whose address is missing or malformed share one budget, so that garbage buys nothing. */
export const UNKNOWN_ADDRESS = 'ip=unknown';

const MAX_ADDRESS_LENGTH = 100;
const WITH_PORT = /^\[(.+)\](?::\d+)?$|^((?:::ffff:)?[\d.]+\.\d+):\d+$/i;

/** Reads an address without its port, and an IPv4-mapped one as IPv4. Garbage gives undefined. */
export function parseAddress(text: unknown): ipaddr.IPv4 | ipaddr.IPv6 | undefined {
  if (typeof text !== 'string' || text.length > MAX_ADDRESS_LENGTH) return undefined;
  const parts = WITH_PORT.exec(text.trim());
  const host = parts?.[1] ?? parts?.[2] ?? text.trim();
  const valid = ipaddr.IPv4.isValidFourPartDecimal(host) || ipaddr.IPv6.isValid(host);
  return valid ? ipaddr.process(host) : undefined;
}

/** Turns client addresses into keys. IPv6 addresses of one network share a key. */
export class AddressKeys {
  private readonly known = new LRUCache<string, string>({ max: 10_000 });

  constructor(private readonly ipv6Prefix: number) {}

  keyOf(address: unknown): string {
    if (typeof address !== 'string' || address.length > MAX_ADDRESS_LENGTH) return UNKNOWN_ADDRESS;
    let key = this.known.get(address);
    if (key === undefined) this.known.set(address, (key = this.build(address)));
    return key;
  }

  private build(text: string): string {
    const address = parseAddress(text);
    if (address === undefined) return UNKNOWN_ADDRESS;
    if (address.kind() === 'ipv4') return `ip=${address.toString()}`;
    const withoutZone = ipaddr.fromByteArray(address.toByteArray()).toString();
    const network = ipaddr.IPv6.networkAddressFromCIDR(`${withoutZone}/${this.ipv6Prefix}`);
    return `ip=${network.toString()}/${this.ipv6Prefix}`;
  }
}
