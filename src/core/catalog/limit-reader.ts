import { type AddressKeys, UNKNOWN_ADDRESS } from '../input/address.js';
import type { Catalog, Entry, LimitOptions } from './catalog.js';
import { BadInputError, quote, RateLimitConfigError, within } from '../input/errors.js';
import { encodeKey, EVERYONE, joinKeys, type KeyFold } from '../model/key.js';
import { parseUnits, toUnits } from '../input/parse.js';
import type { Claim } from '../model/claim.js';

import { ResolvedLimit } from './resolved-limit.js';

const FOLDED: KeyFold = { ignoreCase: true, foldsByDefault: false, secret: false, address: false };

const SINGLE_VALUE: ReadonlySet<number> = new Set([1]);

/** A cost that came with a call. */
export function readCost(value: unknown, least: number): number {
  const cost = toUnits(value, least);
  if (cost === undefined) {
    throw new BadInputError(`The cost of this call must be a whole number of at least ${least}.`);
  }
  return cost;
}

/** Reads the arguments of the limiter's methods, where keys are values and never expressions. */
export class LimitReader {
  constructor(
    private readonly catalog: Catalog,
    private readonly addresses: AddressKeys,
  ) {}

  claim(options: LimitOptions): Claim {
    if (options instanceof ResolvedLimit) return options;
    const entry = this.catalog.resolve(options);
    const max = this.max(entry, options);
    if (max === undefined) {
      throw new RateLimitConfigError(
        `Rate limit "${entry.rule.budget.name}" reads its max from each call. Pass max as well.`,
      );
    }
    if (entry.keyLengths === undefined) entry.rule.budget.lastMax = max;
    return {
      quota: entry.rule.quota(max, this.cost(entry, options)),
      key: this.key(entry, options),
    };
  }

  max({ rule }: Entry, { max }: LimitOptions): number | undefined {
    if (max === undefined) return rule.budget.lastMax ?? rule.traits.max;
    return toUnits(max, 0) ?? this.badMax(rule.budget.name, max);
  }

  cost(entry: Entry, { cost }: LimitOptions): number {
    return cost === undefined ? (entry.cost ?? 1) : readCost(cost, 0);
  }

  /** The stored key, as the rules of this name would have made it. */
  key(entry: Entry, options: LimitOptions): string {
    const { key } = options;
    if (Array.isArray(key)) return this.listKey(entry, key, options.ip);
    if (key === undefined && entry.fixedKey && !('key' in options || 'ip' in options)) {
      return entry.fixedKey.length > 0 ? this.listKey(entry, entry.fixedKey, undefined) : EVERYONE;
    }
    if (entry.keyLengths?.has(1) === false) return this.listKey(entry, [key], options.ip);
    return this.part(entry, 0, key, options.ip);
  }

  private badMax(name: string, max: unknown): number {
    return within(`Rate limit "${name}"`, () => parseUnits('max', max, 0));
  }

  private listKey(entry: Entry, values: readonly unknown[], ip: unknown): string {
    const { folds, name } = entry.rule.budget;
    let parts = values;
    // `{ key: email, ip }` names the key `['$body.email', '$ip']`.
    if (ip !== undefined && values.length < folds.length) {
      let next = 0;
      parts = folds.map(({ address }) => (address ? undefined : values[next++]));
    }
    // An array from a client would buy a fresh budget, so only a rule with a list key takes one.
    const lengths = entry.keyLengths ?? SINGLE_VALUE;
    if (!lengths.has(parts.length)) {
      throw new BadInputError(
        `The key of rate limit "${name}" must have ${[...lengths].join(' or ')} value(s).`,
      );
    }
    return joinKeys(parts.map((value, index) => this.part(entry, index, value, ip)));
  }

  private part({ rule }: Entry, index: number, value: unknown, ip: unknown): string {
    const fold = rule.budget.folds[index] ?? (rule.settings.ignoreCase ? FOLDED : undefined);
    const asAddress = fold?.address ? this.addresses.keyOf(value) : UNKNOWN_ADDRESS;
    if (asAddress !== UNKNOWN_ADDRESS) return asAddress;
    const encoded = encodeKey(value, fold);
    if (encoded !== undefined) return encoded;
    if (ip === undefined) {
      throw new RateLimitConfigError(
        `Rate limit "${rule.budget.name}" got no key. Pass a key that is not empty, or an ip.`,
      );
    }
    const address = this.addresses.keyOf(ip);
    if (address === UNKNOWN_ADDRESS) {
      throw new BadInputError(`${quote(ip)} is not an IPv4 or IPv6 address.`);
    }
    return address;
  }
}
