import { formatDuration } from '../core/input/duration.js';
import type { PeriodUnit } from '../core/model/calendar.js';
import type { Rule } from '../core/model/rule.js';
import type { Algorithm } from '../core/model/settings.js';
import type { Window } from '../core/model/window.js';
import type { BoundRule, ParsedRule } from '../nest/rules/parsed-rule.js';
import type { Source } from '../nest/rules/sources.js';

interface DocumentedSpan {
  readonly window?: number;
  /** Instants are ISO 8601 texts. */
  readonly period?: PeriodUnit | { readonly start: string; readonly end: string };
  readonly timeZone?: string;
  readonly anchor?: string;
}

/** One entry of `x-rate-limit`. Durations are seconds, and null is a value that each call brings. */
export interface DocumentedLimit extends DocumentedSpan {
  readonly name: string;
  readonly algorithm: Algorithm | null;
  readonly max: number | null;
  readonly burst?: number;
  readonly cost?: number | null;
  /** What tells callers apart. The list is empty if all share one budget. */
  readonly per: readonly string[];
  /** `'custom'` stands for a function. */
  readonly count?: 'failures' | 'successes' | 'custom';
  readonly block?: number;
  readonly wait?: number;
  /** Some calls are left out. */
  readonly conditional?: true;
  /** Each call brings its own limits, and the other fields are only their defaults. */
  readonly dynamic?: true;
}

const ADDRESS = 'client address';
/** Matches the label of a source that is a function. */
const FUNCTION_LABEL = /^(fn|user|request|provider)-[\w-]{6}$/;
const PART_NAMES = {
  params: 'path parameter',
  query: 'query parameter',
  headers: 'header',
  body: 'body field',
};

/** Describes one part of a key in words that the API's callers know. */
function subjectOf({ part, label }: Source): string {
  const path = label.slice(label.indexOf('.') + 1);
  if (part === 'ip') return ADDRESS;
  if (part === 'user') return ['user', 'id', 'sub'].includes(path) ? 'user' : `user's ${path}`;
  if (part === 'path' || label === part) return part;
  if (part) return `${PART_NAMES[part]} ${path}`;
  const reader = FUNCTION_LABEL.exec(label)?.[1];
  if (!reader) return path;
  return reader === 'user' ? 'user' : 'key taken from the request';
}

function spanOf(window: Window): DocumentedSpan {
  if (!window.isCalendar) return { window: window.ms / 1000 };
  // JSON writes each date as ISO 8601 text, and drops an anchor that is undefined.
  return JSON.parse(JSON.stringify(window.toOptions())) as DocumentedSpan;
}

function documentLimit(
  parsed: ParsedRule,
  { budget, settings }: Rule,
  max: Source | number | undefined,
  givenCost: Source | number,
): DocumentedLimit {
  const { algorithm, window, hasWindow, burst, count, blockMs, waitMs } = settings;
  const cost = typeof givenCost === 'number' && !parsed.finalCost ? givenCost : null;
  const varying = parsed.key.filter(({ fixed }) => fixed === undefined);
  return {
    name: budget.limitName,
    algorithm: hasWindow ? algorithm : null,
    max: typeof max === 'number' && max !== Infinity ? max : null,
    ...(hasWindow && !budget.leased && spanOf(window)),
    ...(burst !== undefined && { burst }),
    ...(cost !== 1 && { cost }),
    per: parsed.key.length === 0 ? [ADDRESS] : varying.map(subjectOf),
    ...(count !== 'all' && { count: typeof count === 'function' ? 'custom' : count }),
    ...(blockMs > 0 && { block: blockMs / 1000 }),
    ...(waitMs > 0 && { wait: waitMs / 1000 }),
    ...(parsed.skip && { conditional: true }),
  };
}

/** Gives an entry for each limit of a rule that can refuse a call. */
export function documentRule({ rule, parsed }: BoundRule): DocumentedLimit[] {
  const { listed, limits, max, cost } = parsed;
  if (listed) {
    return parsed.listedQuotas(rule)!.flatMap((quota, index) => {
      if (quota.budget.shadow || quota.max === Infinity) return [];
      const { max: ownMax, cost: ownCost } = listed[index]!;
      const knowsMax = (ownMax ?? null) !== null || typeof max === 'number';
      const knowsCost = (ownCost ?? null) !== null || typeof cost === 'number';
      return documentLimit(
        parsed,
        quota.rule,
        knowsMax ? quota.max : max,
        knowsCost ? quota.cost : cost,
      );
    });
  }
  if (rule.settings.shadow) return [];
  if (limits) return [{ ...documentLimit(parsed, rule, max, cost), dynamic: true }];
  return max === Infinity ? [] : [documentLimit(parsed, rule, max, cost)];
}

function duration(seconds: number): string {
  return formatDuration(Math.round(seconds * 1000));
}

function spanInWords({ window, period, timeZone, anchor }: DocumentedSpan): string {
  if (period === undefined) return window === undefined ? 'at once' : `per ${duration(window)}`;
  if (typeof period === 'object') return `from ${period.start} to ${period.end}`;
  return anchor
    ? `per ${period} (${timeZone}, counted from ${anchor})`
    : `per calendar ${period} (${timeZone})`;
}

/** Gives sentences such as "5 failed requests per 15m, for each client address." */
function sentencesOf(limit: DocumentedLimit): string {
  const { max, window, burst, cost, per, count, block, wait } = limit;
  const outcome = count === 'failures' ? 'failed ' : count === 'successes' ? 'successful ' : '';
  const noun = `${cost === undefined ? `${outcome}request` : 'unit'}${max === 1 ? '' : 's'}`;
  const whose = per.length > 0 ? `for each ${per.join(' and ')}` : 'shared by all callers';
  const amount = `${max ?? 'A varying number of'} ${noun} ${spanInWords(limit)}`;
  const hasDefault = max !== null && limit.algorithm !== null;
  const sentences = [
    `${limit.dynamic ? 'Limits that depend on the caller' : amount}, ${whose}.`,
    limit.dynamic && hasDefault && `The default is ${amount}.`,
    limit.algorithm === 'fixed-window' && window && 'Windows are fixed, in UTC.',
    burst && `Bursts of up to ${burst} pass.`,
    cost !== undefined && `Each ${outcome}request costs ${cost ?? 'a varying number'}.`,
    count === 'custom' && 'Only some outcomes count.',
    block && `Going over the limit blocks for ${duration(block)}.`,
    wait && `A request over the limit waits for up to ${duration(wait)}.`,
    limit.conditional && 'Some requests are exempt.',
  ];
  return sentences.filter(Boolean).join(' ');
}

/** Gives Markdown for an operation's description. */
export function describeLimits(limits: readonly DocumentedLimit[]): string {
  const items = limits.map((limit) => `- ${sentencesOf(limit).replace(/[_$]/g, '\\$&')}`);
  return ['**Rate limits**', '', ...items].join('\n');
}
