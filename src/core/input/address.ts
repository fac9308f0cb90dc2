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

const NAT64 = ipaddr.IPv6.parseCIDR('64:ff9b::/96');
const TEREDO = ipaddr.IPv6.parseCIDR('2001::/32');
const SIIT = ipaddr.IPv6.parseCIDR('::ffff:0:0:0/96');
const IPV4_COMPATIBLE = ipaddr.IPv6.parseCIDR('::/96');
/** Each operator chooses where in these addresses the client's IPv4 address goes. */
const LOCAL_NAT64 = ipaddr.IPv6.parseCIDR('64:ff9b:1::/48');

/** Gives the IPv4 client that a translator or tunnel has put into the end of an IPv6 address. */
function embeddedClientOf(address: ipaddr.IPv6): string | undefined {
  const bytes = address.toByteArray().slice(-4);
  if (address.match(TEREDO)) return bytes.map((byte) => byte ^ 0xff).join('.');
  // `::1` is the loopback, and no IPv4 address starts with 0.
  const isCompatible = address.match(IPV4_COMPATIBLE) && bytes[0] !== 0;
  return isCompatible || address.match(NAT64) || address.match(SIIT) ? bytes.join('.') : undefined;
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
    if (address instanceof ipaddr.IPv4) return `ip=${address.toString()}`;
    const client = embeddedClientOf(address);
    if (client) return `ip=${client}`;
    const prefix = address.match(LOCAL_NAT64) ? 128 : this.ipv6Prefix;
    const withoutZone = ipaddr.fromByteArray(address.toByteArray()).toString();
    const network = ipaddr.IPv6.networkAddressFromCIDR(`${withoutZone}/${prefix}`);
    return `ip=${network.toString()}/${prefix}`;
  }
}
