import { LRUCache } from 'lru-cache';
import { Budget, describeShape } from '../model/budget.js';
import { quote, RateLimitConfigError, within } from '../input/errors.js';
import type { KeyFold } from '../model/key.js';
import { checkOptionNames, parseUnits } from '../input/parse.js';
import { Rule, type RuleTraits } from '../model/rule.js';
import {
  parseSettings,
  type RawSettings,
  SETTING_NAMES,
  type Settings,
} from '../model/settings.js';

const MAX_UNDECLARED_NAMES = 10_000;
const PER_CALL_NAMES = ['key', 'ip', 'max', 'cost'];
const LIMIT_OPTION_NAMES = [...SETTING_NAMES, ...PER_CALL_NAMES];

export type LimitOptions = RawSettings & {
  readonly key?: unknown;
  readonly ip?: unknown;
  readonly max?: unknown;
  readonly cost?: unknown;
};

/** What a decorator, policy or global rule says about its name. */
export interface Declaration {
  readonly name: string;
  /** See `Budget`. */
  readonly anonymous: boolean;
  readonly raw: RawSettings;
  readonly settings: Settings;
  readonly traits: RuleTraits;
  /** Undefined if each call brings its own. */
  readonly cost: number | undefined;
  readonly folds: readonly KeyFold[];
  /** The parts of its key if that is the same for every call; none for everyone. */
  readonly fixedKey: readonly string[] | undefined;
}

/** What a name brings to a call of the limiter. */
export interface Entry {
  readonly rule: Rule;
  /** The settings that `rule` was made from. */
  readonly raw: RawSettings;
  readonly cost: number | undefined;
  readonly fixedKey: readonly string[] | undefined;
  /** Lengths of the keys of its declared rules; undefined if it has none. */
  readonly keyLengths: ReadonlySet<number> | undefined;
}

/** The options of a call and what they came to. */
interface Precedent {
  readonly names: readonly string[];
  /** `VARIES` for those that each call reads anew. */
  readonly values: readonly unknown[];
  readonly entry: Entry;
}

interface Listing {
  base: Entry;
  /** Calls like the last one skip the parsing. */
  last: Precedent | undefined;
}

const VARIES = Symbol('varies');

function precedentOf(options: LimitOptions, entry: Entry): Precedent {
  const names = Object.keys(options) as (keyof LimitOptions)[];
  const values = names.map((name) =>
    PER_CALL_NAMES.includes(name) && options[name] !== undefined ? VARIES : options[name],
  );
  return { names, values, entry };
}

function follows(options: LimitOptions, { names, values }: Precedent): boolean {
  let index = 0;
  for (const name in options) {
    const value = options[name as keyof LimitOptions];
    const known = values[index];
    if (name !== names[index++]) return false;
    if (known === VARIES ? value === undefined : value !== known) return false;
  }
  return index === names.length;
}

function definedSettings(options: LimitOptions): RawSettings {
  return Object.fromEntries(
    SETTING_NAMES.filter((name) => options[name] !== undefined).map((name) => [
      name,
      options[name],
    ]),
  );
}

/** Knows every rule name of an app: those declared, and those that `consume` has been given. */
export class Catalog {
  private readonly declared = new Map<unknown, Listing & { keyLengths: Set<number> }>();
  private readonly undeclared = new LRUCache<string, Listing>({ max: MAX_UNDECLARED_NAMES });
  /** By `window`, as it was given. */
  private readonly unnamed = new LRUCache<string | number, Listing>({ max: MAX_UNDECLARED_NAMES });
  /** That of the latest call, which spares a like one the search for its name. */
  private latest: Precedent | undefined = undefined;

  /** The first declaration of a name gives the settings that the name brings. */
  declare(declaration: Declaration): Rule {
    const { name, settings, folds, raw, cost, fixedKey } = declaration;
    const listing = this.declared.get(name);
    this.latest = undefined;
    const budget = listing?.base.rule.budget ?? new Budget(name, settings, declaration.anonymous);
    budget.admit(settings, folds);
    const rule = new Rule(budget, settings, declaration.traits);
    const keyLengths = (listing?.keyLengths ?? new Set<number>()).add(folds.length);
    if (!listing) {
      const base = { rule, raw: definedSettings(raw), cost, fixedKey, keyLengths };
      this.declared.set(name, { base, keyLengths, last: undefined });
    }
    return rule;
  }

  /** The first rule of each declared name, then those that only `consume` has used. */
  list(): Entry[] {
    return [...this.declared.values(), ...this.undeclared.values()].map(({ base }) => base);
  }

  /** The entry of a known name, for calls that only point at a rule. */
  find(name: unknown): Entry {
    const listing = this.listingOf(typeof name === 'string' ? name.trim() : '');
    if (listing) return listing.base;
    const known = [...this.declared.keys()].slice(0, 20).join(', ');
    throw new RateLimitConfigError(
      `No rule is named ${quote(name)}. Give max and window as well, or declare it under ` +
        `policies.${known && ` Declared: ${known}.`}`,
    );
  }

  /** The rule that these options describe or name. */
  resolve(options: LimitOptions): Entry {
    if (this.latest !== undefined && follows(options, this.latest)) return this.latest.entry;
    const name = (options as LimitOptions | undefined)?.name;
    const listing =
      name === undefined ? this.unnamed.get(unnamedId(options)) : this.listingOf(name as string);
    const last = listing?.last;
    if (last !== undefined && follows(options, last)) return (this.latest = last).entry;
    return within(name === undefined ? 'Rate limit' : `Rate limit ${quote(name)}`, () =>
      this.parse(options),
    );
  }

  private listingOf(name: string): Listing | undefined {
    return this.declared.get(name) ?? this.undeclared.get(name);
  }

  private parse(options: LimitOptions): Entry {
    checkOptionNames(options, LIMIT_OPTION_NAMES);
    const given = definedSettings(options);
    const named = given.name !== undefined;
    const complete = options.max !== undefined && (given.window ?? given.algorithm) !== undefined;
    const name = typeof given.name === 'string' ? given.name.trim() : '';
    let listing = named ? this.listingOf(name) : undefined;
    const inherited =
      named && (!complete || this.declared.has(name)) ? this.find(given.name) : undefined;
    const raw = { ...inherited?.raw, ...given };
    const settings = parseSettings(raw);
    const budget =
      listing?.base.rule.budget ??
      new Budget(named ? name : `unnamed/${describeShape(settings)}`, settings, !named);
    budget.admit(settings, []);
    const rule = new Rule(budget, settings, {
      max: inherited ? inherited.rule.traits.max : parseUnits('max', options.max, 0),
      weighted: 'cost' in options || (inherited?.rule.traits.weighted ?? false),
      provisional: settings.count !== 'all',
    });
    const entry = { cost: 1, fixedKey: [], keyLengths: undefined, ...inherited, rule, raw };
    if (!listing) {
      listing = { base: entry, last: undefined };
      if (named) this.undeclared.set(name, listing);
      else this.unnamed.set(unnamedId(options), listing);
      if (!named && !this.undeclared.has(budget.name)) {
        this.undeclared.set(budget.name, { base: entry, last: undefined });
      }
    } else if (!inherited) listing.base = entry;
    this.latest = listing.last = precedentOf(options, entry);
    return entry;
  }
}

function unnamedId(options: LimitOptions | undefined): string | number {
  return (options?.window as string | number | undefined) ?? '';
}
