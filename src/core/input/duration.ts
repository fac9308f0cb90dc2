import ms from 'ms';
import { quote, RateLimitConfigError } from './errors.js';

/** Text such as `'500ms'`, `'10s'`, `'15 minutes'` or `'1d'`, or milliseconds. */
export type Duration = string | number;

const MAX_DURATION_MS = ms('100y');

/** Milliseconds, from 1 ms to 100 years. */
export function parseDuration(option: string, value: unknown): number {
  const text = typeof value === 'string' ? value.trim() : '';
  const parsed = typeof value === 'number' ? value : text ? ms(text as ms.StringValue) : NaN;
  if (!(parsed >= 1 && parsed <= MAX_DURATION_MS)) {
    throw new RateLimitConfigError(
      `${option} is ${quote(value)}. Give a duration from 1 ms to 100 years, ` +
        `such as '500ms', '10s', '15 minutes' or '1d'.`,
    );
  }
  return Math.round(parsed);
}

/** As `parseDuration`, but refuses bare numbers that were probably meant as seconds. */
export function parseRuleDuration(option: string, value: unknown): number {
  const milliseconds = parseDuration(option, value);
  const bare = Number(value);
  if (!Number.isNaN(bare) && bare % 1000 !== 0) {
    throw new RateLimitConfigError(
      `${option} is ${bare}, which is ambiguous. Write '${bare}s' or '${bare}ms'.`,
    );
  }
  return milliseconds;
}

/** The shortest exact text, such as `'90s'`. */
export function formatDuration(milliseconds: number): string {
  const unit = (['d', 'h', 'm', 's'] as const).find((name) => milliseconds % ms(`1${name}`) === 0);
  return unit ? `${milliseconds / ms(`1${unit}`)}${unit}` : `${milliseconds}ms`;
}
