/* eslint-disable @typescript-eslint/no-explicit-any -- results, errors and contexts are the user's to type */
import { type Duration, parseRuleDuration } from '../input/duration.js';
import { quote, RateLimitConfigError } from '../input/errors.js';
import { type Instant, parseInstant, parseTimeZone, UTC } from '../input/instant.js';
import { parseChoice, parseFlag, parseFunction, parseUnits } from '../input/parse.js';
import { parseCalendar, type PeriodUnit } from './calendar.js';
import type { Decision } from './decision.js';
import type { Normalize } from './key.js';
import { RollingWindow, type Window } from './window.js';

const ALGORITHMS = ['sliding-window', 'token-bucket', 'fixed-window', 'concurrency'] as const;
const COUNTS = ['all', 'failures', 'successes'] as const;
const FAILURE_MODES = ['memory', 'allow', 'deny'] as const;
const MAX_NAME_LENGTH = 200;
const MAX_THRESHOLDS = 20;
/** This is the longest delay that a timer can hold. */
const MAX_WAIT_MS = 2 ** 31 - 1;

/** A concurrency slot outlives its last renewal by this long. */
export const LEASE_MS = 15_000;

type Eventually<T> = T | PromiseLike<T>;

export type Algorithm = (typeof ALGORITHMS)[number];
export type FailureMode = (typeof FAILURE_MODES)[number];

/** The `message` of a refusal (text) or its whole body (an object), or a function that gives one. */
export type RefusalMessage<Context = any> =
  | string
  | Record<string, unknown>
  | ((decision: Decision, context: Context) => Eventually<string | object>);

/** Gives the headers of an answer, in place of the built-in ones. */
export type HeadersFunction<Context = any> = (
  decision: Decision,
  context: Context,
) => Eventually<Record<string, string | number | boolean | null | undefined> | null | undefined>;

/** How a call ended, as a `count` function sees it. */
export interface CallOutcome {
  /** The HTTP status of the answer. Outside HTTP it is that of the error, or 200 for a result. */
  readonly status: number;
  /** What the method returned; undefined if it threw. */
  readonly result: any;
  /** What was thrown; undefined if nothing was. */
  readonly error: any;
}

/** Returns `true` to keep the charge of a call. */
export type CountFunction = (outcome: CallOutcome) => Eventually<boolean | undefined>;

/** The options that mean the same on a decorator and in `consume`. */
export interface SharedOptions<Context = any> {
  /** Rules with one name share a budget, anywhere in the app and across instances. */
  name?: string;
  /** Which calls stay charged. All are charged first, and the others given back. Default `'all'`. */
  count?: (typeof COUNTS)[number] | CountFunction;
  /** After a refusal by this rule, refuse the key for this long. Retries do not extend it. */
  block?: Duration;
  /** Queue for up to this long instead of refusing. */
  wait?: Duration;
  /** On an event handler: a refused event may be thrown away. */
  drop?: boolean;
  /** Count and report through `onEvent`, but never refuse. */
  shadow?: boolean;
  /** Shares of `max`, such as `[0.8, 1]`. A key that reaches one sends a `threshold` event. */
  notifyAt?: number | readonly number[];
  /**
   * Whether a busy key's units are taken from Redis ahead of time. By default they are for a
   * `window` of an hour or less, unless the module turns that off.
   */
  prefetch?: boolean;
  /**
   * `true` folds the case of any key, and is the default for `$body` and `$query`. Other keys are
   * trimmed, and folded if they are an email address or a phone number. `false` turns all that off.
   */
  ignoreCase?: boolean;
  /** Rewrites a key into its one spelling, for the decorator, the limiter and the page alike. */
  normalize?: Normalize;
  /** Store this rule's keys hashed. */
  secret?: boolean;
  /** The `message` of a refusal (text) or its whole body (an object), or a function that gives one. */
  message?: RefusalMessage<Context>;
  /** The headers of an answer, in place of the built-in ones. `Retry-After` stays. */
  headers?: HeadersFunction<Context>;
  /** What to do while Redis does not answer. Default: the module's setting. */
  whenRedisFails?: FailureMode;
}

interface WithoutCalendar {
  period?: never;
  timeZone?: never;
  anchor?: never;
}

export interface WindowOptions extends WithoutCalendar {
  /**
   * `'sliding-window'` (default) admits at most `max` in any span of `window`.
   * `'fixed-window'` counts in windows aligned to the epoch: `'1d'` resets at midnight UTC.
   */
  algorithm?: 'sliding-window' | 'fixed-window';
  /** The span that `max` applies to, such as `'10s'` or `'1d'`. */
  window: Duration;
  burst?: never;
}

export interface BucketOptions extends WithoutCalendar {
  /** Refills `max` units per `window`, continuously, and holds `burst`. */
  algorithm: 'token-bucket';
  /** The time in which `max` units refill, such as `'1s'`. */
  window: Duration;
  /** The most units that the bucket holds. Default: `max`. */
  burst?: number | string;
}

export interface ConcurrencyOptions extends WithoutCalendar {
  /** Runs at most `max` calls at once. */
  algorithm: 'concurrency';
  window?: never;
  burst?: never;
}

export interface PeriodOptions {
  /** Counts by the calendar, or in one period of a billing system. Weeks start on Monday. */
  period: PeriodUnit | { start: Instant; end: Instant };
  /** An IANA name such as `'Europe/Berlin'`. Default UTC. */
  timeZone?: string;
  /** The instant from which periods are counted, such as the start of a subscription. */
  anchor?: Instant;
  algorithm?: 'fixed-window';
  window?: never;
  burst?: never;
}

export type AlgorithmOptions = WindowOptions | BucketOptions | ConcurrencyOptions | PeriodOptions;

/** A rule with `limits` may give any of these, as defaults for its limits. */
export type LimitDefaults = Partial<AlgorithmOptions> | DefaultsWithoutPeriod;

interface DefaultsWithoutPeriod extends Pick<PeriodOptions, 'timeZone' | 'anchor'> {
  algorithm?: Algorithm;
  window?: Duration;
  burst?: number | string;
  period?: never;
}

/** One of a rule's `limits`, as a database gives it. What is missing or null comes from the rule. */
export interface PlanLimit {
  name?: string | null;
  /** `Infinity` is unlimited. */
  max?: number | bigint | string | null;
  window?: Duration | null;
  algorithm?: Algorithm | (string & {}) | null;
  burst?: number | bigint | string | null;
  period?: PeriodOptions['period'] | (string & {}) | null;
  timeZone?: string | null;
  anchor?: Instant | null;
  notifyAt?: number | string | readonly (number | string)[] | null;
  cost?: number | bigint | string | null;
  block?: Duration | null;
  wait?: Duration | null;
  shadow?: boolean | null;
}

/** One limit or up to 20. `[]` is unlimited, and nothing stands for the rule's own limit. */
export type PlanLimits = PlanLimit | readonly PlanLimit[] | null | undefined;

export const SETTING_NAMES = [
  'name',
  'algorithm',
  'window',
  'period',
  'timeZone',
  'anchor',
  'burst',
  'count',
  'block',
  'wait',
  'drop',
  'shadow',
  'notifyAt',
  'prefetch',
  'ignoreCase',
  'normalize',
  'secret',
  'message',
  'headers',
  'whenRedisFails',
] as const;

export type RawSettings = { readonly [Name in (typeof SETTING_NAMES)[number]]?: unknown };

/** The parts of a rule that are the same for every call. */
export interface Settings {
  /** The options that these settings were read from, for rules that inherit them. */
  readonly raw: RawSettings;
  readonly name: string | undefined;
  readonly algorithm: Algorithm;
  /** For concurrency, this is the lease of a slot. */
  readonly window: Window;
  /** The rule has `limits`, for which these settings are the defaults. */
  readonly hasLimits: boolean;
  /** It is false if a rule leaves the window to its `limits`. Then `window` means nothing. */
  readonly hasWindow: boolean;
  readonly burst: number | undefined;
  /** Shares of `max` at which a `threshold` event is sent, in rising order. */
  readonly notifyAt: readonly number[];
  /** Undefined leaves prefetch to the module's setting. */
  readonly prefetch: boolean | undefined;
  readonly count: (typeof COUNTS)[number] | CountFunction;
  readonly blockMs: number;
  readonly waitMs: number;
  readonly drop: boolean;
  readonly shadow: boolean;
  readonly ignoreCase: boolean | undefined;
  readonly normalize: Normalize | undefined;
  readonly secret: boolean;
  readonly message: RefusalMessage | undefined;
  readonly headers: HeadersFunction | undefined;
  readonly whenRedisFails: FailureMode | undefined;
}

const LEASE = new RollingWindow(LEASE_MS);

export function parseName(value: unknown): string {
  const name = typeof value === 'string' ? value.trim() : '';
  if (name === '' || name.length > MAX_NAME_LENGTH) {
    throw new RateLimitConfigError(
      `name is ${quote(value)}. Give a text of 1 to ${MAX_NAME_LENGTH} characters.`,
    );
  }
  return name;
}

export function parseFailureMode(value: unknown): FailureMode {
  return parseChoice('whenRedisFails', value, FAILURE_MODES);
}

export function parseMessage(value: unknown): RefusalMessage {
  if (value === null || !['string', 'object', 'function'].includes(typeof value)) {
    throw new RateLimitConfigError(
      `message is ${quote(value)}. Give a text, an object or a function.`,
    );
  }
  return value as RefusalMessage;
}

/** Reads one share, a list of them, or a list as text such as `'0.8, 1'`. */
function parseThresholds(value: unknown): number[] {
  const listed = typeof value === 'string' ? value.split(',', MAX_THRESHOLDS + 1) : value;
  const given: unknown[] = Array.isArray(listed) ? listed : [listed];
  if (given.length > MAX_THRESHOLDS) {
    throw new RateLimitConfigError(`notifyAt is too long. Give at most ${MAX_THRESHOLDS} shares.`);
  }
  const shares = Array.from(given, (each) => {
    const share = typeof each === 'number' || typeof each === 'string' ? Number(each) : NaN;
    if (share > 0 && share <= 1) return share;
    throw new RateLimitConfigError(
      `notifyAt has ${quote(each)}. Give shares of max above 0 and up to 1, such as [0.8, 1].`,
    );
  });
  return [...new Set(shares)].sort((a, b) => a - b);
}

function optional<T>(value: unknown, parse: (value: unknown) => T): T | undefined {
  return value === undefined ? undefined : parse(value);
}

/** Gives undefined if the rule has `limits` and leaves the window to them. */
function parseWindow(
  raw: RawSettings,
  algorithm: Algorithm,
  hasLimits: boolean,
): Window | undefined {
  if (algorithm === 'concurrency') return LEASE;
  if (raw.period !== undefined) return parseCalendar(raw.period, raw.timeZone, raw.anchor);
  optional(raw.timeZone, parseTimeZone);
  optional(raw.anchor, (anchor) => parseInstant('anchor', anchor, UTC));
  if (hasLimits && raw.window === undefined) return undefined;
  return new RollingWindow(parseRuleDuration('window', raw.window));
}

function checkConflicts({ raw, algorithm, hasLimits, ...settings }: Settings): void {
  const slots = algorithm === 'concurrency';
  const calendar = raw.period !== undefined;
  const ofCalendar = raw.timeZone !== undefined ? 'timeZone' : raw.anchor !== undefined && 'anchor';
  const conflicts: [boolean, string][] = [
    [slots && raw.window !== undefined, 'a concurrency rule has no window. Remove it.'],
    [calendar && raw.window !== undefined, 'period takes the place of window. Keep one of them.'],
    [
      calendar && algorithm !== 'fixed-window',
      `a period is counted as a fixed window, not as '${algorithm}'. Remove algorithm or period.`,
    ],
    [
      !calendar && !hasLimits && ofCalendar !== false,
      `${ofCalendar} belongs to a period. Remove it, or give a period such as 'day' for window.`,
    ],
    [
      typeof raw.period === 'object' && raw.anchor !== undefined && !hasLimits,
      'a period with start and end needs no anchor. Remove anchor.',
    ],
    [
      slots && settings.count !== 'all',
      'a concurrency rule frees every slot when its call ends. Remove count.',
    ],
    [
      settings.burst !== undefined && algorithm !== 'token-bucket',
      "burst belongs to a bucket. Remove it, or set algorithm: 'token-bucket'.",
    ],
    [
      settings.waitMs > 0 && settings.blockMs > 0,
      'wait queues the calls that block would lock out. Keep one of them.',
    ],
    [settings.waitMs > MAX_WAIT_MS, 'wait is too long. Give at most 24 days.'],
  ];
  for (const [found, remedy] of conflicts) if (found) throw new RateLimitConfigError(remedy);
}

/** Picks the settings that `options` defines. */
export function rawSettingsOf(options: RawSettings): RawSettings {
  const raw: Record<string, unknown> = {};
  for (const name of SETTING_NAMES) if (options[name] !== undefined) raw[name] = options[name];
  return raw;
}

/** Reads a rule's settings. Of `limits`, it only matters whether the rule has them. */
export function parseSettings(options: RawSettings & { readonly limits?: unknown }): Settings {
  const raw = rawSettingsOf(options);
  const hasLimits = options.limits !== undefined;
  const usual = raw.period === undefined ? 'sliding-window' : 'fixed-window';
  const algorithm = parseChoice('algorithm', raw.algorithm ?? usual, ALGORITHMS);
  const name = optional(raw.name, parseName);
  const window = parseWindow(raw, algorithm, hasLimits);
  const settings: Settings = {
    raw,
    name,
    algorithm,
    window: window ?? LEASE,
    hasLimits,
    hasWindow: window !== undefined,
    burst: optional(raw.burst, (burst) => parseUnits('burst', burst, 1)),
    notifyAt: optional(raw.notifyAt, parseThresholds) ?? [],
    prefetch: optional(raw.prefetch, (flag) => parseFlag('prefetch', flag)),
    count:
      typeof raw.count === 'function'
        ? (raw.count as CountFunction)
        : parseChoice('count', raw.count ?? 'all', COUNTS),
    blockMs: optional(raw.block, (block) => parseRuleDuration('block', block)) ?? 0,
    waitMs: optional(raw.wait, (wait) => parseRuleDuration('wait', wait)) ?? 0,
    drop: parseFlag('drop', raw.drop ?? false),
    shadow: parseFlag('shadow', raw.shadow ?? false),
    ignoreCase: optional(raw.ignoreCase, (flag) => parseFlag('ignoreCase', flag)),
    normalize: parseFunction('normalize', raw.normalize) as Normalize | undefined,
    secret: parseFlag('secret', raw.secret ?? false),
    message: optional(raw.message, parseMessage),
    headers: parseFunction('headers', raw.headers) as HeadersFunction | undefined,
    whenRedisFails: optional(raw.whenRedisFails, parseFailureMode),
  };
  checkConflicts(settings);
  return settings;
}

/** Lays `own` over `defaults`, and leaves out the defaults that contradict it. */
export function inheritSettings(defaults: RawSettings, own: RawSettings): RawSettings {
  const base = { ...defaults };
  const algorithm = optional(own.algorithm, (name) => parseChoice('algorithm', name, ALGORITHMS));
  const slots = algorithm === 'concurrency';
  const inheritsSlots = String(defaults.algorithm).trim().toLowerCase() === 'concurrency';
  if (own.period !== undefined || (own.window !== undefined && inheritsSlots)) {
    base.algorithm = base.burst = base.window = undefined;
  }
  if (own.window !== undefined || (algorithm && algorithm !== 'fixed-window')) {
    base.period = undefined;
  }
  if (algorithm && algorithm !== 'token-bucket') base.burst = undefined;
  if (slots) base.window = base.count = undefined;
  if (own.wait !== undefined) base.block = undefined;
  if (own.block !== undefined) base.wait = undefined;
  return { ...base, ...own };
}
