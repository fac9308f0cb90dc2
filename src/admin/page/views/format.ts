import type { Expiry, RuleView, Subject } from '../../api.js';
import { now } from '../clock.js';

const [MINUTE, HOUR, DAY] = [60, 3600, 86_400];

/** A span from `from` seconds up is written in these two units. Up to two days, hours are clearer. */
const SPAN_FORMS = [
  { from: 2 * DAY, large: ['d', DAY], small: ['h', HOUR] },
  { from: HOUR, large: ['h', HOUR], small: ['min', MINUTE] },
  { from: 0, large: ['min', MINUTE], small: ['s', 1] },
] as const;

const INSTANT = new Intl.DateTimeFormat('en', {
  dateStyle: 'medium',
  timeStyle: 'long',
  hourCycle: 'h23',
});
const LIST = new Intl.ListFormat('en');

export function formatNumber(value: number): string {
  return value.toLocaleString('en');
}

export function describeSubject({ name, key, limit }: Subject & { limit?: string | null }): string {
  return `${limit ? `${name} (${limit})` : name} for ${key ?? 'all keys'}`;
}

export function formatList(items: readonly string[]): string {
  return LIST.format(items);
}

/** Gives a text such as `'36 h'` or `'9 min 58 s'`. */
export function formatSpan(ms: number): string {
  const seconds = Math.max(1, Math.ceil(ms / 1000));
  const { large, small } = SPAN_FORMS.find(({ from }) => seconds >= from)!;
  const rounded = Math.round(seconds / small[1]) * small[1];
  const parts = [
    [Math.floor(rounded / large[1]), large[0]],
    [(rounded % large[1]) / small[1], small[0]],
  ] as const;
  return parts.flatMap(([count, unit]) => (count > 0 ? `${count} ${unit}` : [])).join(' ');
}

/** Gives the date and the time to the second, in the browser's time zone, which it names. */
export function formatInstant(instant: number): string {
  return INSTANT.format(instant);
}

export function formatTimeLeft(end: number): string {
  return end > now() ? `${formatSpan(end - now())} left` : 'ended';
}

export function formatEnd({ endsAt }: Expiry): string {
  return endsAt === null ? 'until removed' : `until ${formatInstant(endsAt)}`;
}

export function formatWindow(window: string | null): string {
  return window === null ? 'at once' : `per ${window}`;
}

/** Gives a text such as `'5 per 1m'`. `rule` is undefined if this instance does not know it. */
export function formatLimit(
  rule: RuleView | undefined,
  max: number | null,
  limit: string | null = null,
): string {
  if (rule?.dynamic) {
    if (max === null) return 'Limits come with each call';
    return `${formatNumber(max)} for ${limit ?? 'every limit'}`;
  }
  const amount = max === null ? "The caller's max" : formatNumber(max);
  return rule ? `${amount} ${formatWindow(rule.window)}` : amount;
}
