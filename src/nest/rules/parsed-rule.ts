import type { Declaration } from '../../core/catalog/catalog.js';
import { claimsOfLimits, LIMIT_SETTING_NAMES } from '../../core/catalog/plan-limits.js';
import { quote, RateLimitConfigError, within } from '../../core/input/errors.js';
import { checkOptionNames, parseFunction, parseMax, parseCost } from '../../core/input/parse.js';
import { describeShape } from '../../core/model/budget.js';
import type { KeyFold } from '../../core/model/key.js';
import type { Quota, Rule } from '../../core/model/rule.js';
import {
  parseSettings,
  type PlanLimit,
  SETTING_NAMES,
  type Settings,
} from '../../core/model/settings.js';
import { Match } from './match.js';
import { ContextReader } from './readers.js';
import type { RateLimitRule } from './rule-options.js';
import type { Site } from './site.js';
import {
  checkProvider,
  constantSource,
  isSource,
  labelOf,
  parseKeySources,
  parseSkipSource,
  parseSource,
  type Source,
  Stage,
} from './sources.js';

const SOURCE_OPTIONS = ['key', 'max', 'cost', 'skip', 'limits'];
const OPTION_NAMES = [...SETTING_NAMES, ...SOURCE_OPTIONS, 'finalCost', 'match'];
/** The options for which a function, or a text that starts with `$` or `#`, can be a plain value. */
const FREE_FORM_OPTIONS = ['name', 'message', 'headers', 'normalize', 'count', 'finalCost'];

/** A rule at one site, tied to its budget. */
export interface BoundRule {
  readonly parsed: ParsedRule;
  readonly rule: Rule;
  /** The rules of one decorator have one number, and are always decided together. */
  readonly group: number;
}

/** Throws if an option holds a source, unless it is one of `allowed`. */
function checkSourcePlaces(options: object, allowed: readonly string[]): void {
  for (const [name, value] of Object.entries(options)) {
    const isMisplaced = FREE_FORM_OPTIONS.includes(name)
      ? value instanceof ContextReader
      : isSource(value) && !allowed.includes(name);
    if (!isMisplaced) continue;
    throw new RateLimitConfigError(
      `${name} cannot be a source here. Give a plain value, or let one source give the whole ` +
        'limit, as in limits: fromUser((user) => user.plan.limits).',
    );
  }
}

function parseNumberSource(value: unknown, site: Site | undefined): Source | undefined {
  const source = parseSource(value, site);
  if (source?.part !== 'ip' && source?.part !== 'path') return source;
  throw new RateLimitConfigError(`${quote(`$${source.label}`)} is no number. Use it as key.`);
}

/** Checks the names in a list of limits that is written in place. Its values are checked later. */
function parseListedLimits(value: unknown): PlanLimit[] {
  if (typeof value !== 'object' || value === null) {
    throw new RateLimitConfigError(
      `limits is ${quote(value)}. Give a list of limits, or a source of them such as ` +
        "'$user.limits' or fromProvider(…).",
    );
  }
  const limits = [value].flat() as PlanLimit[];
  limits.forEach((limit, index) =>
    within(`limits[${index}]`, () => {
      checkOptionNames(limit, [...LIMIT_SETTING_NAMES, 'max', 'cost']);
      checkSourcePlaces(limit, []);
    }),
  );
  return limits;
}

/** A rule's options, checked against the method that it is to limit. */
export class ParsedRule {
  /** The given or generated name. The planner tells like generated names apart. */
  name: string;
  readonly settings: Settings;
  readonly key: readonly Source[];
  /** It is undefined if the rule leaves `max` to its `limits`. */
  readonly max: Source | number | undefined;
  readonly cost: Source | number;
  readonly skip: Source | undefined;
  readonly limits: Source | undefined;
  /** The rule's `limits`, if they are written in place. */
  readonly listed: readonly PlanLimit[] | undefined;
  readonly finalCost: RateLimitRule['finalCost'];
  readonly match: Match | undefined;
  /** The HTTP methods that `match` covers at this site. */
  readonly methods: ReadonlySet<string> | undefined;
  /** All that a call reads, in this order: `skip`, `limits`, `max`, `cost` and the key's parts. */
  readonly sources: readonly Source[];
  /** The first stage at which the rule can be decided. */
  readonly stage: number;
  readonly readsBody: boolean;
  /** A guard may supply something that the rule reads from the request. */
  readonly mayPostpone: boolean;
  /** The rule needs to know how the call ends. */
  readonly followsCall: boolean;

  /** Without a `site`, only the form is checked. A generated name starts with `scope`. */
  constructor(
    readonly options: RateLimitRule,
    readonly site: Site | undefined,
    scope: string,
  ) {
    checkOptionNames(options, OPTION_NAMES);
    checkSourcePlaces(options, SOURCE_OPTIONS);
    const settings = (this.settings = parseSettings(options));
    this.key = parseKeySources(options.key, site);
    const limits = parseSource(options.limits, site, 'limits');
    this.listed = settings.hasLimits && !limits ? parseListedLimits(options.limits) : undefined;
    this.limits = this.listed ? constantSource(this.listed) : limits;
    const leavesMax = settings.hasLimits && options.max === undefined;
    this.max = leavesMax
      ? undefined
      : (parseNumberSource(options.max, site) ?? parseMax(options.max));
    this.cost = parseNumberSource(options.cost, site) ?? parseCost('cost', options.cost ?? 1, 1);
    this.skip = parseSkipSource(options.skip, site);
    this.finalCost = parseFunction('finalCost', options.finalCost);
    const { match } = options;
    this.match = match === undefined ? undefined : within('match', () => new Match(match));
    this.methods = site?.routes.length ? this.match?.methodsOn(site.routes) : undefined;
    const slots = settings.algorithm === 'concurrency';
    if (slots && this.finalCost) {
      throw new RateLimitConfigError('a slot has no cost to correct. Remove finalCost.');
    }
    const sources = [this.skip, this.limits, this.max, this.cost, ...this.key].map((source) =>
      typeof source === 'object' ? source : constantSource(source),
    );
    if (site) for (const source of sources) checkProvider(source, site.providers);
    const listsSlots = this.listed?.some(({ algorithm }) => /concurrency/i.test(algorithm ?? ''));
    const earliest =
      slots || listsSlots || settings.count === 'successes'
        ? Stage.afterGuards
        : Stage.beforeGuards;
    this.sources = sources;
    this.stage = Math.max(earliest, ...sources.map(({ stage }) => stage));
    this.readsBody = sources.some(({ readsBody }) => readsBody);
    this.mayPostpone = sources.some((source) => source.readEarly !== undefined);
    this.followsCall = slots || settings.count !== 'all' || this.finalCost !== undefined;
    this.name = settings.name ?? this.generateName(scope);
  }

  /** The parts of the key, if all of them are fixed texts. */
  get fixedKey(): string[] | undefined {
    const texts = this.key.flatMap(({ fixed }) => fixed ?? []);
    return texts.length > 0 && texts.length === this.key.length ? texts : undefined;
  }

  get declaration(): Declaration {
    const { name, settings, options, max, cost, key, finalCost } = this;
    const foldOf = (source?: Source): KeyFold => ({
      ignoreCase: settings.ignoreCase,
      foldsByDefault: source?.part === 'body' || source?.part === 'query',
      secret: source?.secret ?? false,
      address: source === undefined || source.part === 'ip',
    });
    const forEveryone = key.length === 0 && !(this.site && this.hasAddress);
    return {
      name,
      anonymous: settings.name === undefined && this.fixedKey !== undefined,
      settings,
      traits: {
        max: typeof max === 'number' ? max : undefined,
        weighted: options.cost !== undefined || finalCost !== undefined,
        provisional: settings.count !== 'all' || finalCost !== undefined,
      },
      cost: typeof cost === 'number' ? cost : undefined,
      folds: key.length > 0 ? key.map(foldOf) : [foldOf()],
      fixedKey: forEveryone ? [] : this.fixedKey,
    };
  }

  /** Gives the quota of each limit that is written in place, and throws if one of them is bad. */
  listedQuotas(rule: Rule): Quota[] | undefined {
    const { listed, max, cost } = this;
    // A number that each call brings is taken as 1 here.
    const known = <T>(value: Source | T): T | number => (typeof value === 'object' ? 1 : value);
    return (
      listed && claimsOfLimits(rule, listed, '', known(max), known(cost)).map(({ quota }) => quota)
    );
  }

  /** The name leaves out `max` and all other rules, so counters outlive changes to either. */
  private generateName(scope: string): string {
    const { settings, key, skip, match, options } = this;
    const keyLabel = key.map(({ label }) => label).join('+');
    const shape = describeShape(settings);
    if (this.fixedKey) return `${keyLabel}/${shape}`;
    return [
      scope,
      keyLabel || (this.hasAddress ? 'ip' : 'all'),
      shape,
      ...(settings.count === 'all'
        ? []
        : [typeof settings.count === 'string' ? settings.count : 'count']),
      ...(options.cost === undefined ? [] : ['cost']),
      ...(skip ? [`skip-${skip.label}`] : []),
      ...(match ? [labelOf('match', match.toString())] : []),
    ].join('/');
  }

  private get hasAddress(): boolean {
    // A global rule has one name on all the transports that it spans.
    return this.site?.transport.parts.includes('ip') ?? true;
  }
}
