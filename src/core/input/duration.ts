import ms from 'ms';
import { quote, RateLimitConfigError } from './errors.js';

/** Text such as `'500ms'`, `'10s'`, `'15 minutes'` or `'1d'`, or milliseconds. */
export type Duration = string | number;

const MAX_DURATION_MS = ms('100y');
const MAX_TEXT_LENGTH = 100;
/** `ms` ignores letter case, so it would read `'1M'` as a minute. */
const CAPITAL_M = /^([\d.]+) *M$/;
const MONTHS = /^[\d.]+ *(?:mo|mos|mon|mth|mths|months?)$/i;
const SECONDS_IN_AN_HOUR = 3600;
const SECONDS_IN_FIVE_DAYS = 432_000;
const HALF_A_MINUTE_MS = 30_000;

function millisecondsOf(option: string, value: unknown): number {
  if (typeof value === 'number' || typeof value === 'bigint') return Number(value);
  const text = typeof value === 'string' && value.length <= MAX_TEXT_LENGTH ? value.trim() : '';
  const count = CAPITAL_M.exec(text)?.[1];
  if (count === undefined && !MONTHS.test(text)) return text ? ms(text as ms.StringValue) : NaN;
  const problem =
    count === undefined
      ? ', but months differ in length. Write'
      : `, which could mean minutes or months. Write '${count}m' for minutes, or`;
  throw new RateLimitConfigError(
    `${option} is ${quote(value)}${problem} days, such as '30d'. ` +
      "A quota by the calendar takes period: 'month'.",
  );
}

/** Gives milliseconds, from 1 ms to 100 years. */
export function parseDuration(option: string, value: unknown): number {
  const milliseconds = millisecondsOf(option, value);
  if (!(milliseconds >= 1 && milliseconds <= MAX_DURATION_MS)) {
    throw new RateLimitConfigError(
      `${option} is ${quote(value)}. Give a duration from 1 ms to 100 years, ` +
        `such as '500ms', '10s', '15 minutes' or '1d'.`,
    );
  }
  return Math.round(milliseconds);
}

/**
 * A bare number was probably meant as seconds if it is odd as milliseconds: 60 is no whole second,
 * and 2592000 is 43.2 minutes, while it is exactly 30 days in seconds.
 */
function looksLikeSeconds(bare: number): boolean {
  if (bare % 1000 !== 0) return true;
  return (
    bare >= SECONDS_IN_FIVE_DAYS && bare % SECONDS_IN_AN_HOUR === 0 && bare % HALF_A_MINUTE_MS !== 0
  );
}

/** Works like `parseDuration`, but refuses bare numbers that were probably meant as seconds. */
export function parseRuleDuration(option: string, value: unknown): number {
  const milliseconds = parseDuration(option, value);
  const bare = Number(value);
  if (!Number.isNaN(bare) && looksLikeSeconds(bare)) {
    throw new RateLimitConfigError(
      `${option} is ${bare}, which is ambiguous. Write '${bare}s' or '${bare}ms'.`,
    );
  }
  return milliseconds;
}

const UNITS = (['d', 'h', 'm', 's'] as const).map((name) => ({ name, size: ms(`1${name}`) }));

/** Gives the shortest exact text, such as `'90s'`. */
export function formatDuration(milliseconds: number): string {
  const unit = UNITS.find(({ size }) => milliseconds % size === 0);
  return unit ? `${milliseconds / unit.size}${unit.name}` : `${milliseconds}ms`;
}
