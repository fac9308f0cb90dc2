import { LRUCache } from 'lru-cache';
import { DateTime, FixedOffsetZone, IANAZone, type Zone } from 'luxon';
import { quote, RateLimitConfigError } from './errors.js';

/** A `Date`, ISO 8601 text, or a number of seconds or milliseconds since the epoch. */
export type Instant = Date | string | number | bigint;

export const UTC: Zone = FixedOffsetZone.utcInstance;

const MAX_TEXT_LENGTH = 64;
/** Smaller numbers are seconds: this is the year 5138 in seconds, and 1973 in milliseconds. */
const LEAST_MILLISECONDS = 1e11;
const LATEST_INSTANT = Date.UTC(9999, 0, 1);
/** Fewer digits are more likely a day of the month or a date than seconds since the epoch. */
const EPOCH_NUMBER = /^(?:0|\d{9,}(?:\.\d+)?)$/;
const DATE_FIRST = /^\d{4}-\d\d-\d\d/;

/** Looking a zone up takes about 50 µs, and plans from a database repeat a few names. */
const zones = new LRUCache<string, Zone>({ max: 1000 });

function findZone(name: string): Zone | undefined {
  if (name.length > MAX_TEXT_LENGTH || !IANAZone.isValidZone(name)) return undefined;
  const { timeZone } = new Intl.DateTimeFormat('en-US', { timeZone: name }).resolvedOptions();
  const zone = timeZone === 'UTC' ? UTC : IANAZone.create(timeZone);
  zones.set(name, zone);
  return zone;
}

export function parseTimeZone(value: unknown): Zone {
  const name = typeof value === 'string' ? value.trim() : '';
  const zone = zones.get(name) ?? findZone(name);
  if (zone) return zone;
  throw new RateLimitConfigError(
    `timeZone is ${quote(value)}. Give an IANA name such as 'Europe/Berlin' or 'UTC'.`,
  );
}

function readText(text: string, zone: Zone): number {
  if (EPOCH_NUMBER.test(text)) {
    const number = Number(text);
    return number < LEAST_MILLISECONDS ? number * 1000 : number;
  }
  if (!DATE_FIRST.test(text)) return NaN;
  try {
    return DateTime[text.includes(' ') ? 'fromSQL' : 'fromISO'](text, { zone }).toMillis();
  } catch {
    // Luxon throws here if the app has set its `throwOnInvalid`.
    return NaN;
  }
}

function readInstant(value: unknown, zone: Zone): number {
  // `valueOf` gives milliseconds for a Date, and for the dates of Luxon, Day.js and Moment.
  if (typeof value === 'object') {
    const time: unknown = value?.valueOf?.();
    return typeof time === 'number' ? time : NaN;
  }
  const text = typeof value === 'number' || typeof value === 'bigint' ? String(value) : value;
  if (typeof text !== 'string' || text.length > MAX_TEXT_LENGTH) return NaN;
  return readText(text.trim(), zone);
}

/** Gives epoch milliseconds. Text without an offset is a local time in `zone`. */
export function parseInstant(option: string, value: unknown, zone: Zone): number {
  const time = Math.round(readInstant(value, zone));
  if (time >= 0 && time < LATEST_INSTANT) return time;
  throw new RateLimitConfigError(
    `${option} is ${quote(value)}. Give a valid Date, ISO text such as '2030-01-31T09:00:00Z', ` +
      'or seconds or milliseconds since 1970.',
  );
}
