import type { Decision } from './decision.js';
import { type Duration, parseRuleDuration } from '../input/duration.js';
import { quote, RateLimitConfigError } from '../input/errors.js';
import { parseChoice, parseFlag, parseUnits } from '../input/parse.js';

import { RollingWindow, type Window } from './window.js';

const ALGORITHMS = ['sliding-window', 'token-bucket', 'fixed-window', 'concurrency'] as const;
const COUNTS = ['all', 'failures', 'successes'] as const;
const FAILURE_MODES = ['memory', 'allow', 'deny'] as const;
const MAX_NAME_LENGTH = 200;
/** The longest delay that a timer can hold. */
const MAX_WAIT_MS = 2 ** 31 - 1;

/** How long a concurrency slot outlives its last renewal. */
export const LEASE_MS = 15_000;

export type Algorithm = (typeof ALGORITHMS)[number];
export type FailureMode = (typeof FAILURE_MODES)[number];
/** The `message` of a refusal (text) or its whole body (an object), or a function that gives one. */
export type RefusalMessage =
  string | Record<string, unknown> | ((decision: Decision) => string | object);

/** The options that mean the same on a decorator and in `consume`. */
export interface SharedOptions {
  /** Rules with one name share a budget, anywhere in the app and across instances. */
  name?: string;
  /** Which calls stay charged. All are charged first, and the others given back. Default `'all'`. */
  count?: (typeof COUNTS)[number];
  /** After a refusal by this rule, refuse the key for this long. Retries do not extend it. */
  block?: Duration;
  /** Queue for up to this long instead of refusing. */
  wait?: Duration;
  /** Count and report through `onEvent`, but never refuse. */
  shadow?: boolean;
  /** Trim the key and fold its case. Default: on for `$body` and `$query` keys. */
  ignoreCase?: boolean;
  /** The `message` of a refusal (text) or its whole body (an object), or a function of the decision. */
  message?: RefusalMessage;
  /** What to do while Redis does not answer. Default: the module's setting. */
  whenRedisFails?: FailureMode;
}

export interface WindowOptions {
  /**
   * `'sliding-window'` (default) admits at most `max` in any span of `window`.
   * `'fixed-window'` counts in windows aligned to the epoch: `'1d'` resets at midnight UTC.
   */
  algorithm?: 'sliding-window' | 'fixed-window';
  /** The span that `max` applies to, such as `'10s'` or `'1d'`. */
  window: Duration;
  burst?: never;
}

export interface BucketOptions {
  /** Refills `max` units per `window`, continuously, and holds `burst`. */
  algorithm: 'token-bucket';
  /** The time in which `max` units refill, such as `'1s'`. */
  window: Duration;
  /** The most units that the bucket holds. Default: `max`. */
  burst?: number | string;
}

export interface ConcurrencyOptions {
  /** Runs at most `max` calls at once. */
  algorithm: 'concurrency';
  window?: never;
  burst?: never;
}

export type AlgorithmOptions = WindowOptions | BucketOptions | ConcurrencyOptions;

export const SETTING_NAMES = [
  'name',
  'algorithm',
  'window',
  'burst',
  'count',
  'block',
  'wait',
  'shadow',
  'ignoreCase',
  'message',
  'whenRedisFails',
] as const;

export type RawSettings = { readonly [Name in (typeof SETTING_NAMES)[number]]?: unknown };

/** The parts of a rule that are the same for every call. */
export interface Settings {
  readonly name: string | undefined;
  readonly algorithm: Algorithm;
  /** For concurrency, the lease of a slot. */
  readonly window: Window;
  readonly burst: number | undefined;
  /** Shares of `max` at which a `threshold` event is sent, in rising order. */
  readonly notifyAt: readonly number[];
  /** Undefined leaves prefetch to the module's setting. */
  readonly prefetch: boolean | undefined;
  readonly count: (typeof COUNTS)[number];
  readonly blockMs: number;
  readonly waitMs: number;
  readonly shadow: boolean;
  readonly ignoreCase: boolean | undefined;
  readonly message: RefusalMessage | undefined;
  readonly whenRedisFails: FailureMode | undefined;
}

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

function optional<T>(value: unknown, parse: (value: unknown) => T): T | undefined {
  return value === undefined ? undefined : parse(value);
}

export function parseSettings(raw: RawSettings): Settings {
  const algorithm = parseChoice('algorithm', raw.algorithm ?? 'sliding-window', ALGORITHMS);
  const concurrency = algorithm === 'concurrency';
  const settings: Settings = {
    name: optional(raw.name, parseName),
    algorithm,
    window: new RollingWindow(concurrency ? LEASE_MS : parseRuleDuration('window', raw.window)),
    notifyAt: [],
    prefetch: undefined,
    burst: optional(raw.burst, (burst) => parseUnits('burst', burst, 1)),
    count: parseChoice('count', raw.count ?? 'all', COUNTS),
    blockMs: optional(raw.block, (block) => parseRuleDuration('block', block)) ?? 0,
    waitMs: optional(raw.wait, (wait) => parseRuleDuration('wait', wait)) ?? 0,
    shadow: parseFlag('shadow', raw.shadow ?? false),
    ignoreCase: optional(raw.ignoreCase, (flag) => parseFlag('ignoreCase', flag)),
    message: optional(raw.message, parseMessage),
    whenRedisFails: optional(raw.whenRedisFails, parseFailureMode),
  };
  const conflicts: [boolean, string][] = [
    [concurrency && raw.window !== undefined, 'a concurrency rule has no window. Remove it.'],
    [
      concurrency && settings.count !== 'all',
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
  return settings;
}
