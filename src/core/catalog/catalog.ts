import { LRUCache } from 'lru-cache';
import { quote, RateLimitConfigError, within } from '../input/errors.js';
import { checkOptionNames, parseMax } from '../input/parse.js';
import { Budget, describeShape } from '../model/budget.js';
import type { KeyFold } from '../model/key.js';
import { Rule, type RuleTraits } from '../model/rule.js';
import {
  inheritSettings,
  parseName,
  parseSettings,
  type RawSettings,
  rawSettingsOf,
  SETTING_NAMES,
  type Settings,
} from '../model/settings.js';
import { type FormatSync, KeyFormat, type PublishedFormat } from './key-format.js';
import { countFields, sameSettings, snapshotOf } from './same-settings.js';

const MAX_UNDECLARED_NAMES = 10_000;
const MAX_VARIANTS = 8;
const MAX_NAMES_SHOWN = 20;
const LIMIT_OPTION_NAMES = [...SETTING_NAMES, 'key', 'ip', 'storedKey', 'max', 'cost', 'limits'];

/** The argument of the limiter's methods, before it is checked. */
export type LimitOptions = RawSettings & {
  readonly key?: unknown;
  readonly ip?: unknown;
  readonly storedKey?: unknown;
  readonly max?: unknown;
  readonly cost?: unknown;
  readonly limits?: unknown;
};

/** What a decorator, policy or global rule says about its name. */
export interface Declaration {
  readonly name: string;
  /** See `BudgetOptions`. */
  readonly anonymous: boolean;
  readonly settings: Settings;
  readonly traits: RuleTraits;
  /** It is undefined if each call brings its own. */
  readonly cost: number | undefined;
  /** There is one for each part of its key. `ignoreCase`, `secret` and `normalize` are added here. */
  readonly folds: readonly KeyFold[];
  /** The parts of its key, if that is the same for every call. No parts stand for everyone. */
  readonly fixedKey: readonly string[] | undefined;
}

/** A rule that was parsed from the options of a call, with what tells a like call. */
interface Variant {
  readonly snapshot: RawSettings;
  readonly fieldCount: number;
  readonly hasKey: boolean;
  readonly hasIp: boolean;
  readonly hasStoredKey: boolean;
  readonly hasMax: boolean;
  readonly hasCost: boolean;
  readonly hasLimits: boolean;
  readonly rule: Rule;
}

/** All that this process knows about one name. */
export class RuleName {
  /** The most recent one comes first. */
  private variants: Variant[] = [];

  constructor(
    /** The first rule of the name gives the settings that the name brings. */
    public first: Rule,
    readonly keys: KeyFormat,
    readonly declared: boolean,
  ) {}

  /** Gives the rule for the options of a call by hand. */
  ruleFor(options: LimitOptions): Rule {
    const fieldCount = countFields(options);
    for (const variant of this.variants) {
      if (
        variant.fieldCount === fieldCount &&
        variant.hasKey === 'key' in options &&
        variant.hasIp === 'ip' in options &&
        variant.hasStoredKey === 'storedKey' in options &&
        variant.hasMax === (options.max !== undefined) &&
        variant.hasCost === 'cost' in options &&
        variant.hasLimits === 'limits' in options &&
        sameSettings(options, variant.snapshot)
      ) {
        return variant.rule;
      }
    }
    const rule = within(`Rate limit "${this.first.budget.name}"`, () => this.parse(options));
    const variant = {
      snapshot: snapshotOf(rawSettingsOf(options)),
      fieldCount,
      hasKey: 'key' in options,
      hasIp: 'ip' in options,
      hasStoredKey: 'storedKey' in options,
      hasMax: options.max !== undefined,
      hasCost: 'cost' in options,
      hasLimits: 'limits' in options,
      rule,
    };
    this.variants = [variant, ...this.variants].slice(0, MAX_VARIANTS);
    return rule;
  }

  /** Calls give this undeclared name different values for `max`, so from now on it brings none. */
  forgetMax(): void {
    if (!this.declared && this.first.traits.max !== undefined) this.revise({ max: undefined });
  }

  /** Follows the declaration of another process. Calls are then checked against it anew. */
  adopt(format: PublishedFormat): void {
    this.keys.adopt(format);
    this.variants = [];
  }

  private revise(changes: Partial<RuleTraits>): void {
    const { budget, settings, traits } = this.first;
    this.first = new Rule(budget, settings, { ...traits, ...changes });
    this.variants = [];
  }

  private parse(options: LimitOptions): Rule {
    checkOptionNames(options, LIMIT_OPTION_NAMES);
    const { first, declared, keys } = this;
    const inherits = declared || !isComplete(options);
    const own = snapshotOf(rawSettingsOf(options));
    const hasLimits = 'limits' in options || (inherits && first.settings.hasLimits);
    const raw = inherits ? inheritSettings(first.settings.raw, own) : own;
    const settings = parseSettings({ ...raw, limits: hasLimits || undefined });
    const { name, window } = first.budget;
    const comparable = !hasLimits && !first.settings.hasLimits;
    if (comparable) checkShape(name, first.settings, settings);
    keys.admit(settings);
    const sameWindow = !window.isCalendar || window === settings.window;
    const isAlike = comparable && sameWindow && settings.burst === first.settings.burst;
    // Each caller has its own calendar, burst or limits, so only the index knows those of a key.
    if (!inherits && !isAlike && !first.traits.dynamic) this.revise({ dynamic: true });
    const budget =
      comparable && sameWindow ? first.budget : new Budget(name, settings, { folds: keys.folds });
    const traits = traitsOf(options, settings, inherits ? first : undefined);
    const dynamic = traits.dynamic || this.first.traits.dynamic;
    return new Rule(budget, settings, { ...traits, dynamic });
  }
}

/** Whether the options describe a limit without the help of a known name. */
export function isComplete(options: LimitOptions): boolean {
  const { max, window, period, algorithm } = options;
  return (
    'limits' in options || (max !== undefined && (window ?? period ?? algorithm) !== undefined)
  );
}

function traitsOf(options: LimitOptions, settings: Settings, base: Rule | undefined): RuleTraits {
  const ownMax = options.max === undefined ? undefined : parseMax(options.max);
  return {
    max: base ? base.traits.max : ownMax,
    cost: base?.traits.cost,
    fixedKey: base ? base.traits.fixedKey : [],
    weighted: 'cost' in options || (base?.traits.weighted ?? false),
    provisional: settings.count !== 'all',
    undeclared: base ? base.traits.undeclared : true,
    // Only the call knows the bounds of a billing period.
    dynamic: settings.hasLimits || typeof options.period === 'object',
  };
}

function checkShape(name: string, first: Settings, other: Settings): void {
  const [known, wanted] = [describeShape(first), describeShape(other)];
  if (known === wanted) return;
  throw new RateLimitConfigError(
    `the name "${name}" is used with both ${known} and ${wanted}. Rules that share a name must ` +
      'agree on algorithm, window and shadow. Make them agree, or rename one.',
  );
}

function checkCalendar(name: string, first: Settings, other: Settings): void {
  if (first.hasLimits || !first.window.isCalendar) return;
  const periodOf = ({ window }: Settings): string => JSON.stringify(window.periodAt(Date.now()));
  if (periodOf(first) === periodOf(other)) return;
  throw new RateLimitConfigError(
    `the name "${name}" is used with periods that start at different times. Give its rules one ` +
      'timeZone and anchor, or rename one.',
  );
}

/** Knows every rule name of an app: those declared, and those that calls by hand have brought. */
export class Catalog {
  /** It is present if other processes share the store. */
  sync: FormatSync | undefined;
  private readonly declared = new Map<unknown, RuleName>();
  private readonly undeclared = new LRUCache<string, RuleName>({ max: MAX_UNDECLARED_NAMES });
  private published: ReadonlyMap<string, PublishedFormat> = new Map();

  declare({ name, anonymous, settings, traits, cost, folds, fixedKey }: Declaration): Rule {
    const known = this.declared.get(name);
    const keys = known?.keys ?? new KeyFormat(name);
    if (known) checkShape(name, known.first.settings, settings);
    if (known) checkCalendar(name, known.first.settings, settings);
    keys.declare(settings, folds);
    const budget =
      known && !settings.hasLimits
        ? known.first.budget
        : new Budget(name, settings, {
            anonymous: anonymous && !settings.hasLimits,
            folds: keys.folds,
          });
    const dynamic = settings.hasLimits;
    const rule = new Rule(budget, settings, { ...traits, cost, fixedKey, dynamic });
    if (!known) this.declared.set(name, new RuleName(rule, keys, true));
    this.undeclared.delete(name);
    if (settings.name !== undefined) this.sync?.declared();
    return rule;
  }

  /** Lists the first rule of each declared name, then those that only calls by hand have used. */
  list(): Rule[] {
    return [...this.declared.values(), ...this.undeclared.values()].map(({ first }) => first);
  }

  /** Gives the first rule of a name, or undefined if this process does not know the name. */
  get(name: string): Rule | undefined {
    return this.lookUp(name)?.first;
  }

  lookUp(name: unknown): RuleName | undefined {
    return this.declared.get(name) ?? this.undeclared.get(name as string);
  }

  /** Finds a name for a call that only points at a rule, and throws if it is unknown. */
  find(name: unknown): RuleName {
    const known = this.lookUp(typeof name === 'string' ? name.trim() : '');
    if (known) return known;
    const names = [...this.declared.keys()].slice(0, MAX_NAMES_SHOWN).join(', ');
    throw new RateLimitConfigError(
      `No rule is named ${quote(name)}. Give max and window as well, or declare it under ` +
        `policies.${names && ` Declared: ${names}.`}`,
    );
  }

  /** Finds the name that the options of a call use, and learns it if they describe a whole limit. */
  nameOf(options: LimitOptions): RuleName {
    return this.lookUp((options as LimitOptions | undefined)?.name) ?? this.learn(options);
  }

  /** Lists how the names that the user wrote in declarations treat their keys. */
  declaredFormats(): Map<string, PublishedFormat> {
    const named = [...this.declared.values()].filter(({ first }) => first.budget.isNamed);
    return new Map(named.map(({ first, keys }) => [first.budget.name, keys.publish()]));
  }

  /** Tells how a name's keys are folded. Nothing is known of a name that gives an empty list. */
  foldsOf(name: string): readonly KeyFold[] {
    const published = this.published.get(name)?.folds ?? [];
    return (
      this.lookUp(name)?.keys.folds ?? published.map((fold) => ({ ...fold, normalize: undefined }))
    );
  }

  /** Makes the names that this process does not declare follow the declarations of the others. */
  adopt(formats: ReadonlyMap<string, PublishedFormat>): void {
    this.published = formats;
    for (const [name, format] of formats) this.undeclared.peek(name)?.adopt(format);
  }

  private learn(options: LimitOptions): RuleName {
    const name = within('Rate limit', () => {
      checkOptionNames(options, LIMIT_OPTION_NAMES);
      if (options.name !== undefined) return parseName(options.name);
      throw new RateLimitConfigError(
        "it has no name. Give one such as name: 'sms', so that it shares no counter with another.",
      );
    });
    const known = this.lookUp(name);
    if (known || !isComplete(options)) return known ?? this.find(name);
    return within(`Rate limit ${quote(name)}`, () => {
      const limits = 'limits' in options || undefined;
      const settings = parseSettings({ ...snapshotOf(rawSettingsOf(options)), limits });
      const keys = new KeyFormat(name);
      const budget = new Budget(name, settings, { folds: keys.folds });
      const first = new Rule(budget, settings, traitsOf(options, settings, undefined));
      const learned = new RuleName(first, keys, false);
      const format = this.published.get(name);
      if (format) learned.adopt(format);
      this.undeclared.set(name, learned);
      this.sync?.learned();
      return learned;
    });
  }
}
