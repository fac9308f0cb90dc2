import { describeShape } from '../../core/model/budget.js';
import type { Declaration } from '../../core/catalog/catalog.js';
import { quote, RateLimitConfigError } from '../../core/input/errors.js';
import type { KeyFold } from '../../core/model/key.js';
import { checkOptionNames, parseFunction, parseUnits } from '../../core/input/parse.js';
import { parseSettings, SETTING_NAMES, type Settings } from '../../core/model/settings.js';
import type { RateLimitRule } from './rule-options.js';
import type { Site } from './site.js';
import { parseKeySources, parseSource, Stage, type Source } from './sources.js';

const OPTION_NAMES = [...SETTING_NAMES, 'key', 'max', 'cost', 'finalCost', 'skip'];

/** A rule's options, checked against the method that it is to limit. */
export class ParsedRule {
  readonly settings: Settings;
  readonly key: readonly Source[];
  readonly max: Source | number;
  readonly cost: Source | number;
  readonly skip: Source | undefined;
  readonly finalCost: RateLimitRule['finalCost'];
  /** The first point at which it can be decided. */
  readonly point: number;
  readonly readsBody: boolean;
  /** The end of the call matters to it. */
  readonly followsCall: boolean;

  /** Without a `site`, only the form is checked. */
  constructor(
    readonly options: RateLimitRule,
    private readonly site: Site | undefined,
  ) {
    checkOptionNames(options, OPTION_NAMES);
    const settings = (this.settings = parseSettings(options));
    this.key = parseKeySources(options.key, site);
    this.max = parseSource(options.max, site) ?? parseUnits('max', options.max, 0);
    this.cost = parseSource(options.cost, site) ?? parseUnits('cost', options.cost ?? 1, 1);
    this.skip = typeof options.skip === 'string' ? undefined : parseSource(options.skip, site);
    if (!this.skip) parseFunction('skip', options.skip);
    this.finalCost = parseFunction('finalCost', options.finalCost);
    const slots = settings.algorithm === 'concurrency';
    if (slots && this.finalCost) {
      throw new RateLimitConfigError('a slot has no cost to correct. Remove finalCost.');
    }
    const numbers = [this.max, this.cost].filter((source) => typeof source === 'object');
    const misplaced = numbers.find(({ part }) => part === 'ip' || part === 'path');
    if (misplaced) {
      throw new RateLimitConfigError(
        `${quote(`$${misplaced.label}`)} is no number. Use it as key.`,
      );
    }
    const sources = [...this.key, ...numbers, ...(this.skip ? [this.skip] : [])];
    const earliest =
      slots || settings.count === 'successes' ? Stage.afterGuards : Stage.beforeGuards;
    this.point = Math.max(earliest, ...sources.map(({ point }) => point));
    this.readsBody = sources.some(({ readsBody }) => readsBody);
    this.followsCall = slots || settings.count !== 'all' || this.finalCost !== undefined;
  }

  /** Its key if that is one or more fixed texts. */
  get fixedKey(): string[] | undefined {
    const texts = this.key.flatMap(({ fixed }) => fixed ?? []);
    return texts.length > 0 && texts.length === this.key.length ? texts : undefined;
  }

  /**
   * The name of an unnamed rule in `scope`. It leaves out `max` and all about other rules, so
   * counters and overrides outlive changes to either.
   */
  nameIn(scope: string): string {
    const { settings, key, skip, options } = this;
    const keyLabel = key.map(({ label }) => label).join('+');
    if (this.fixedKey) return `${keyLabel}/${describeShape(settings)}`;
    return [
      scope,
      keyLabel || (this.hasAddress ? 'ip' : 'all'),
      describeShape(settings),
      ...(settings.count === 'all' ? [] : [settings.count]),
      ...(options.cost === undefined ? [] : ['cost']),
      ...(skip ? [`skip-${skip.label}`] : []),
    ].join('/');
  }

  declaration(name: string): Declaration {
    const { settings, options, max, cost, key, finalCost } = this;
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
      raw: options,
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

  private get hasAddress(): boolean {
    // A global rule has one name on all the transports that it spans.
    return this.site?.transport.parts.includes('ip') ?? true;
  }
}
