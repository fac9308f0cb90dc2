import ipaddr from 'ipaddr.js';
import { LRUCache } from 'lru-cache';
import { parseAddress } from './address.js';
import { quote, RateLimitConfigError } from './errors.js';

type Address = ipaddr.IPv4 | ipaddr.IPv6;
type Network = [base: Address, prefixLength: number];

/** The leading bits that mark an IPv6 address as a mapped IPv4 address. */
const MAPPED_PREFIX_LENGTH = 96;
const MAX_REMEMBERED_ADDRESSES = 10_000;

/** ipaddr.js also reads short and octal IPv4 forms, such as `10.1`, which are mistakes here. */
function isAddress(text: string): boolean {
  return ipaddr.IPv4.isValidFourPartDecimal(text) || ipaddr.IPv6.isValid(text);
}

function parseNetwork(value: unknown): Network {
  const text = typeof value === 'string' ? value.trim() : '';
  const [host = '', length] = text.split('/');
  const cidr = length === undefined ? `${host}/${host.includes(':') ? 128 : 32}` : text;
  if (!isAddress(host) || !ipaddr.isValidCIDR(cidr)) {
    throw new RateLimitConfigError(
      `${quote(value)} is not a network. Give one such as '10.0.0.0/8' or '2001:db8::/32', or a ` +
        'single address.',
    );
  }
  const [base, prefixLength] = ipaddr.parseCIDR(cidr);
  const unmapped = ipaddr.process(host);
  return unmapped.kind() !== base.kind() && prefixLength >= MAPPED_PREFIX_LENGTH
    ? [unmapped, prefixLength - MAPPED_PREFIX_LENGTH]
    : [base, prefixLength];
}

/** A set of IPv4 and IPv6 networks. */
export class Networks {
  private readonly networks: readonly Network[];
  private readonly answers = new LRUCache<string, boolean>({ max: MAX_REMEMBERED_ADDRESSES });

  /** Each value is a network, or several with commas between them, as in an environment variable. */
  constructor(values: readonly unknown[]) {
    if (values.length === 0) {
      throw new RateLimitConfigError("got no network. Give one such as '10.0.0.0/8'.");
    }
    this.networks = values
      .flatMap((value) => (typeof value === 'string' ? value.split(',') : [value]))
      .map(parseNetwork);
  }

  /** `text` is a client address as a request spells it. A malformed one is in no network. */
  includes(text: string): boolean {
    let answer = this.answers.get(text);
    if (answer === undefined) {
      const address = parseAddress(text);
      answer = this.networks.some(
        ([base, length]) => address?.kind() === base.kind() && address.match(base, length),
      );
      if (address) this.answers.set(text, answer);
    }
    return answer;
  }
}
