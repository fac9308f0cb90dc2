import type { ExecutionContext } from '@nestjs/common';
import { type Duration, parseDuration } from '../core/input/duration.js';
import { quote, RateLimitConfigError, within } from '../core/input/errors.js';
import type { RateLimitListener } from '../core/model/events.js';
import {
  checkOptionNames,
  parseChoice,
  parseFlag,
  parseFunction,
  parseUnits,
} from '../core/input/parse.js';
import {
  type FailureMode,
  type HeadersFunction,
  parseFailureMode,
  parseMessage,
  type RefusalMessage,
} from '../core/model/settings.js';
import type { Clock } from '../core/model/store.js';
import { HEADER_STYLES, type HeaderStyle } from './transports/response/headers.js';
import type { RedisSource } from '../redis/open-redis.js';
import { ModuleSkip, parseClientAddress } from './rules/module-sources.js';
import type { ContextReader } from './rules/readers.js';
import type { AddressReader } from './transports/client-address.js';
import type { RateLimitRule } from './rules/rule-options.js';

export interface RateLimitModuleOptions {
  /**
   * A URL or ioredis options (the module owns the client), or a `Redis` or `Cluster` (it borrows
   * it). Omitted: memory. Present but empty: memory with a warning, and no boot in production.
   */
  redis?: RedisSource | null;
  /** The start of every Redis key. Apps that share a prefix share their budgets. Default `'ratelimit'`. */
  prefix?: string;
  /** Named rules, for `@RateLimit('name')`, `global` and the limiter's methods. */
  policies?: Record<string, RateLimitRule>;
  /** Rules or policy names that apply to every HTTP route and root resolver. */
  global?: readonly (RateLimitRule | string)[];
  /**
   * Exempts a call from all rules when it gives `true`. It takes `inNetworks(…)`, `fromRequest(…)`,
   * `fromUser(…)`, `fromProvider(…)` or a function of the execution context.
   */
  skip?:
    | ContextReader<boolean | undefined>
    | ((context: ExecutionContext) => boolean | undefined | PromiseLike<boolean | undefined>);
  /**
   * Where the client address is, such as `'$headers.cf-connecting-ip'`. If that value is missing or
   * malformed, `request.ip` counts. Name only a header that your proxy always overwrites.
   */
  clientAddress?: string | ContextReader<unknown>;
  /** Which rate-limit headers responses carry, or a function that gives them. Default `'x-ratelimit'`. */
  headers?: 'x-ratelimit' | 'ietf' | 'both' | false | HeadersFunction<ExecutionContext>;
  /** `false` makes every call ask Redis, even for a busy key with a large `max`. Default `true`. */
  prefetch?: boolean | string;
  /** While Redis does not answer: count in each process (default), admit all, or answer 503. */
  whenRedisFails?: FailureMode;
  /** The longest that a call waits for Redis. Default `'250ms'`. */
  timeout?: Duration;
  /** The most keys that the memory store holds, also as the fallback. Default 500,000. */
  maxMemoryKeys?: number | string;
  /** For tests: the time in milliseconds, for either store. */
  clock?: () => number;
  /** Receives decisions, outages and changes. What it throws is logged once and ignored. */
  onEvent?: RateLimitListener;
  /** `false` admits every call and opens no connection. Rules are still checked at boot. */
  enabled?: boolean | string;
  /** The `message` of a refusal (text) or its whole body (an object), or a function that gives one. */
  message?: RefusalMessage<ExecutionContext>;
  /** IPv6 addresses that share this many leading bits are one client. Default 64. */
  ipv6Prefix?: number | string;
}

export interface ModuleSettings {
  /** It is undefined if the counters are kept in memory. */
  readonly redis: unknown;
  /** `redis` was given, but empty. */
  readonly redisIsUnset: boolean;
  readonly prefix: string;
  readonly policies: Readonly<Record<string, RateLimitRule>>;
  readonly global: readonly unknown[];
  readonly skip: ModuleSkip | undefined;
  readonly clientAddress: AddressReader | undefined;
  /** The style of the built-in headers. It is `'false'` when `customHeaders` replaces them. */
  readonly headers: HeaderStyle;
  readonly customHeaders: HeadersFunction | undefined;
  readonly prefetch: boolean;
  readonly whenRedisFails: FailureMode;
  readonly timeoutMs: number;
  readonly maxMemoryKeys: number;
  readonly clock: Clock;
  readonly clockIsInjected: boolean;
  readonly onEvent: RateLimitListener | undefined;
  readonly enabled: boolean;
  readonly message: RefusalMessage | undefined;
  readonly ipv6Prefix: number;
}

const OPTION_NAMES: readonly (keyof RateLimitModuleOptions)[] = [
  'redis',
  'prefix',
  'policies',
  'global',
  'skip',
  'clientAddress',
  'headers',
  'prefetch',
  'whenRedisFails',
  'timeout',
  'maxMemoryKeys',
  'clock',
  'onEvent',
  'enabled',
  'message',
  'ipv6Prefix',
];
const MIN_TIMEOUT_MS = 10;
const MAX_TIMEOUT_MS = 600_000;
const MIN_MEMORY_KEYS = 10;

function demand(holds: boolean, option: string, value: unknown, remedy: string): void {
  if (!holds) throw new RateLimitConfigError(`${option} is ${quote(value)}. ${remedy}`);
}

function wholeClock(clock: () => number): Clock {
  const read = (): number => Math.floor(Number(clock()));
  demand(read() >= 0, 'what clock returns', read(), 'Return milliseconds, as Date.now does.');
  return read;
}

function parse(options: RateLimitModuleOptions): ModuleSettings {
  checkOptionNames(options, OPTION_NAMES);
  const { prefix = 'ratelimit', policies = {}, global = [], message, headers } = options;
  const timeoutMs = parseDuration('timeout', options.timeout ?? '250ms');
  const ipv6Prefix = parseUnits('ipv6Prefix', options.ipv6Prefix ?? 64, 1);
  const clock = parseFunction('clock', options.clock);
  const redis = typeof options.redis === 'string' ? options.redis.trim() : options.redis;
  const validPrefix = typeof prefix === 'string' && /^[^{}]{1,100}$/.test(prefix.trim());
  demand(validPrefix, 'prefix', prefix, 'Give a text of 1 to 100 characters without braces.');
  const validPolicies = typeof policies === 'object' && !!policies && !Array.isArray(policies);
  demand(validPolicies, 'policies', policies, 'Give an object with a rule under each name.');
  demand(Array.isArray(global), 'global', global, 'Give a list of rules or policy names.');
  demand(ipv6Prefix <= 128, 'ipv6Prefix', ipv6Prefix, 'Give a number of bits from 1 to 128.');
  const validTimeout = timeoutMs >= MIN_TIMEOUT_MS && timeoutMs <= MAX_TIMEOUT_MS;
  demand(validTimeout, 'timeout', options.timeout, "Give 10 ms to 10 minutes, such as '250ms'.");
  return {
    redis: redis || undefined,
    redisIsUnset: 'redis' in options && !redis,
    prefix: prefix.trim(),
    policies,
    global,
    skip: options.skip === undefined ? undefined : new ModuleSkip(options.skip),
    clientAddress: parseClientAddress(options.clientAddress),
    headers:
      headers === false || typeof headers === 'function'
        ? 'false'
        : parseChoice('headers', headers ?? 'x-ratelimit', HEADER_STYLES),
    customHeaders: typeof headers === 'function' ? headers : undefined,
    prefetch: parseFlag('prefetch', options.prefetch ?? true),
    whenRedisFails: parseFailureMode(options.whenRedisFails ?? 'memory'),
    timeoutMs,
    maxMemoryKeys: parseUnits('maxMemoryKeys', options.maxMemoryKeys ?? 500_000, MIN_MEMORY_KEYS),
    clock: clock ? wholeClock(clock) : () => Date.now(),
    clockIsInjected: clock !== undefined,
    onEvent: parseFunction('onEvent', options.onEvent),
    enabled: parseFlag('enabled', options.enabled ?? true),
    message: message === undefined ? undefined : parseMessage(message),
    ipv6Prefix,
  };
}

export function parseModuleOptions(options: RateLimitModuleOptions): ModuleSettings {
  return within('RateLimitModule', () => parse(options));
}
