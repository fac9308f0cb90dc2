import { type AddressKeys, UNKNOWN_ADDRESS } from '../input/address.js';
import { BadInputError, quote, RateLimitConfigError, within } from '../input/errors.js';
import { parseMax, readCost, toMax } from '../input/parse.js';
import type { Claim } from '../model/claim.js';
import { buildKey, encodeKey, EVERYONE, looksStored, parseStoredKey } from '../model/key.js';
import type { Rule } from '../model/rule.js';
import { type Catalog, isComplete, type LimitOptions, type RuleName } from './catalog.js';
import { claimsOfLimits } from './plan-limits.js';

const SINGLE_VALUE: ReadonlySet<number> = new Set([1]);

function storedKeyOf(name: string, { storedKey, key, ip }: LimitOptions): string {
  return within(`Rate limit "${name}"`, () => {
    if (key === undefined && ip === undefined) return parseStoredKey(storedKey);
    throw new RateLimitConfigError('storedKey takes the place of key and ip. Remove them.');
  });
}

/** Reads the arguments of the limiter's methods, where keys are values and never expressions. */
export class LimitReader {
  constructor(
    private readonly catalog: Catalog,
    private readonly addresses: AddressKeys,
  ) {}

  /** Gives one claim, or one for each of the call's `limits`. */
  claims(options: LimitOptions): Claim[] {
    const named = this.catalog.nameOf(options);
    const rule = named.ruleFor(options);
    const max = this.maxOf(named, rule, options);
    const cost = this.cost(rule, options);
    if (rule.settings.hasLimits) {
      const key = this.keyOf(named, rule, options);
      return within(`Rate limit "${rule.budget.name}"`, () =>
        claimsOfLimits(rule, options.limits, key, max, cost),
      );
    }
    if (rule.traits.dynamic && !named.declared && !isComplete(options)) {
      throw new RateLimitConfigError(
        `Rate limit "${rule.budget.name}" has no one period or burst for all keys. Pass the whole limit.`,
      );
    }
    if (max === undefined) {
      const why = named.declared ? 'reads its max from each call' : 'has no one max for all keys';
      throw new RateLimitConfigError(`Rate limit "${rule.budget.name}" ${why}. Pass max as well.`);
    }
    return [{ quota: rule.quota(max, cost), key: this.keyOf(named, rule, options) }];
  }

  /** Gives the call's `max`, or else the one that its name brings for all keys. */
  private maxOf(named: RuleName, rule: Rule, options: LimitOptions): number | undefined {
    if (options.max === undefined) return rule.traits.max;
    const max =
      toMax(options.max) ?? within(`Rate limit "${rule.budget.name}"`, () => parseMax(options.max));
    if (max !== named.first.traits.max) named.forgetMax();
    return max;
  }

  cost(rule: Rule, { cost }: LimitOptions): number {
    return cost === undefined ? (rule.traits.cost ?? 1) : readCost(cost, 0);
  }

  /** Finds the rule and the stored key that a call points at. */
  locate(options: LimitOptions): { rule: Rule; key: string } {
    const named = this.catalog.nameOf(options);
    const rule = named.ruleFor(options);
    return { rule, key: this.keyOf(named, rule, options) };
  }

  /** Throws if the call's `key` may come from an event, since as a value it would name nobody. */
  refuseStoredForm(options: LimitOptions): void {
    const { name, folds } = this.catalog.nameOf(options).first.budget;
    if (!looksStored(options.key, folds)) return;
    throw new BadInputError(
      `The key for rate limit "${name}" looks like one from an event. If it is, pass it as ` +
        'storedKey. If it is the value itself, pass it in a list: key: [value].',
    );
  }

  /** Gives the stored key, as the decorators of this rule's name would have made it. */
  key(rule: Rule, options: LimitOptions): string {
    return this.keyOf(this.catalog.find(rule.budget.name), rule, options);
  }

  private keyOf({ keys }: RuleName, rule: Rule, options: LimitOptions): string {
    const { name, folds } = rule.budget;
    if ('storedKey' in options) return storedKeyOf(name, options);
    if (keys.lacksNormalize) {
      throw new RateLimitConfigError(
        `Rate limit "${name}" is declared with normalize in another process, so its keys would ` +
          'differ here. Pass the same normalize, or declare the rule here too, under policies.',
      );
    }
    const lengths = keys.lengths.size > 0 ? keys.lengths : SINGLE_VALUE;
    // Most keys are one text, which needs none of the lists below.
    if (typeof options.key === 'string' && folds.length <= 1 && !folds[0]?.address) {
      return encodeKey(options.key, folds[0]) ?? this.addressOf(name, options.ip);
    }
    const values = this.valuesOf(rule, options, lengths);
    if (values.length === 0) return EVERYONE;
    let addresses: string[] | undefined;
    for (let i = 0; i < values.length; i++) {
      const address = folds[i]?.address ? this.addresses.keyOf(values[i]) : UNKNOWN_ADDRESS;
      if (address === UNKNOWN_ADDRESS) continue;
      (addresses ??= [])[i] = address;
      values[i] = undefined;
    }
    return buildKey(folds, values, (i) => addresses?.[i] ?? this.addressOf(name, options.ip));
  }

  /** Gives one value for each part of the key, in a new list. No values stand for everyone. */
  private valuesOf(rule: Rule, options: LimitOptions, lengths: ReadonlySet<number>): unknown[] {
    const { key, ip } = options;
    const { folds, name } = rule.budget;
    const { fixedKey } = rule.traits;
    if (key === undefined && fixedKey && !('key' in options || 'ip' in options)) {
      return [...fixedKey];
    }
    const isList = Array.isArray(key);
    if (!isList && (lengths === SINGLE_VALUE || lengths.has(1))) return [key];
    let values: readonly unknown[] = isList ? key : [key];
    // `{ key: email, ip }` names the key `['$body.email', '$ip']`.
    if (ip !== undefined && values.length < folds.length) {
      const given = values.values();
      values = folds.map(({ address }): unknown => (address ? undefined : given.next().value));
    }
    // An array from a client would buy a fresh budget, so only a rule with a list key takes one.
    if (lengths.has(values.length)) return [...values];
    throw new BadInputError(
      `The key of rate limit "${name}" must have ${[...lengths].join(' or ')} value(s).`,
    );
  }

  private addressOf(name: string, ip: unknown): string {
    if (ip === undefined) {
      throw new RateLimitConfigError(
        `Rate limit "${name}" got no key. Pass a key that is not empty, or an ip.`,
      );
    }
    const address = this.addresses.keyOf(ip);
    if (address !== UNKNOWN_ADDRESS) return address;
    throw new BadInputError(`${quote(ip)} is not an IPv4 or IPv6 address.`);
  }
}
