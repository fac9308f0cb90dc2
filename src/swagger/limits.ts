import { formatDuration } from '../core/input/duration.js';
import type { Algorithm, Settings } from '../core/model/settings.js';
import type { BoundRule } from '../nest/rules/parsed-rule.js';
import type { Source } from '../nest/rules/sources.js';

/** One entry of `x-rate-limit`. Durations are seconds; null is a number that each call brings. */
export interface DocumentedLimit {
  readonly name: string;
  readonly algorithm: Algorithm;
  readonly max: number | null;
  readonly window?: number;
  readonly burst?: number;
  readonly cost?: number | null;
  /** What tells callers apart; empty if all share one budget. */
  readonly per: readonly string[];
  readonly count?: Settings['count'];
  readonly block?: number;
  readonly wait?: number;
  /** Some calls are left out. */
  readonly conditional?: true;
}

const ADDRESS = 'client address';
/** The label of a source that is a function. */
const FUNCTION_LABEL = /^(fn|user|request)-[\w-]{6}$/;
const PART_NAMES = {
  params: 'path parameter',
  query: 'query parameter',
  headers: 'header',
  body: 'body field',
};

/** A key in the caller's quota. */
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

export function documentLimit({ rule, parsed }: BoundRule): DocumentedLimit {
  const { algorithm, window, burst, count, blockMs, waitMs } = parsed.settings;
  const cost = typeof parsed.cost === 'number' && !parsed.finalCost ? parsed.cost : null;
  const varying = parsed.key.filter(({ fixed }) => fixed === undefined);
  return {
    name: rule.budget.name,
    algorithm,
    max: typeof parsed.max === 'number' ? parsed.max : null,
    ...(algorithm !== 'concurrency' && { window: window.ms / 1000 }),
    ...(burst !== undefined && { burst }),
    ...(cost !== 1 && { cost }),
    per: parsed.key.length === 0 ? [ADDRESS] : varying.map(subjectOf),
    ...(count !== 'all' && { count }),
    ...(blockMs > 0 && { block: blockMs / 1000 }),
    ...(waitMs > 0 && { wait: waitMs / 1000 }),
    ...(parsed.skip && { conditional: true }),
  };
}

function duration(seconds: number): string {
  return formatDuration(Math.round(seconds * 1000));
}

/** Such as "5 failed requests per 15m, for each client address." */
function sentencesOf(limit: DocumentedLimit): string {
  const { max, window, burst, cost, per, count, block, wait } = limit;
  const outcome = count === undefined ? '' : count === 'failures' ? 'failed ' : 'successful ';
  const noun = `${cost === undefined ? `${outcome}request` : 'unit'}${max === 1 ? '' : 's'}`;
  const span = window === undefined ? 'at once' : `per ${duration(window)}`;
  const whose = per.length > 0 ? `for each ${per.join(' and ')}` : 'shared by all callers';
  const sentences = [
    `${max ?? 'A varying number of'} ${noun} ${span}, ${whose}.`,
    limit.algorithm === 'fixed-window' && 'Windows are fixed, in UTC.',
    burst && `Bursts of up to ${burst} pass.`,
    cost !== undefined && `Each ${outcome}request costs ${cost ?? 'a varying number'}.`,
    block && `Going over the limit blocks for ${duration(block)}.`,
    wait && `A request over the limit waits for up to ${duration(wait)}.`,
    limit.conditional && 'Some requests are exempt.',
  ];
  return sentences.filter(Boolean).join(' ');
}

/** Markdown, for an operation's description. */
export function describeLimits(limits: readonly DocumentedLimit[]): string {
  const items = limits.map((limit) => `- ${sentencesOf(limit).replace(/[_$]/g, '\\$&')}`);
  return ['**Rate limits**', '', ...items].join('\n');
}
