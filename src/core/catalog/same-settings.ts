import type { RawSettings } from '../model/settings.js';

// Calls bring their options in fresh objects, or in objects that are changed in place. These
// functions tell by value whether options were parsed before. They run on every call, so they name
// each field: a loop over the names would take longer than the decision itself.

type Span = { readonly start?: unknown; readonly end?: unknown };

const MAX_MESSAGE_DEPTH = 8;

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null;
}

/** Gives the time of a date, and leaves other values as they are. */
export function timeOf(instant: unknown): unknown {
  return isObject(instant) ? instant.valueOf?.() : instant;
}

function copyInstant(instant: unknown): unknown {
  return isObject(instant) ? new Date(timeOf(instant) as number) : instant;
}

/** Copies the values of valid settings that their owner could change in place. */
export function snapshotOf<T extends RawSettings>(raw: T): T {
  const { period, anchor, notifyAt } = raw;
  const copy: Record<string, unknown> = { ...raw };
  if (isObject(period)) {
    copy.period = { start: copyInstant(period.start), end: copyInstant(period.end) };
  }
  if (isObject(anchor)) copy.anchor = copyInstant(anchor);
  if (Array.isArray(notifyAt)) copy.notifyAt = notifyAt.slice();
  return copy as T;
}

function sameInstant(a: unknown, b: unknown): boolean {
  return a === b || (isObject(a) && isObject(b) && timeOf(a) === timeOf(b));
}

function samePeriod(a: unknown, b: unknown): boolean {
  if (!isObject(a) || !isObject(b)) return a === b;
  return sameInstant((a as Span).start, b.start) && sameInstant((a as Span).end, b.end);
}

function sameList(a: unknown, b: unknown): boolean {
  if (!Array.isArray(a) || !Array.isArray(b)) return a === b;
  if (a.length !== b.length) return false;
  for (let i = 0; i < a.length; i++) if (a[i] !== b[i]) return false;
  return true;
}

/** Compares plain data. Objects without fields, such as dates, are equal only to themselves. */
function sameData(a: unknown, b: unknown, depth: number): boolean {
  if (a === b) return true;
  if (!isObject(a) || !isObject(b) || depth === 0 || a.constructor !== b.constructor) return false;
  const names = Object.keys(a);
  if (names.length !== Object.keys(b).length) return false;
  for (const name of names) if (!sameData(a[name], b[name], depth - 1)) return false;
  return names.length > 0 || !('toJSON' in a);
}

/** Compares the settings that one of a rule's `limits` may give. `known` is a snapshot. */
export function sameLimitSettings(given: RawSettings, known: RawSettings): boolean {
  return (
    given.window === known.window &&
    given.name === known.name &&
    given.algorithm === known.algorithm &&
    given.burst === known.burst &&
    given.block === known.block &&
    given.wait === known.wait &&
    given.shadow === known.shadow &&
    given.timeZone === known.timeZone &&
    samePeriod(given.period, known.period) &&
    sameInstant(given.anchor, known.anchor) &&
    sameList(given.notifyAt, known.notifyAt)
  );
}

/** Compares all settings. `known` is a snapshot. */
export function sameSettings(given: RawSettings, known: RawSettings): boolean {
  return (
    sameLimitSettings(given, known) &&
    given.count === known.count &&
    given.drop === known.drop &&
    given.prefetch === known.prefetch &&
    given.ignoreCase === known.ignoreCase &&
    given.normalize === known.normalize &&
    given.secret === known.secret &&
    given.headers === known.headers &&
    given.whenRedisFails === known.whenRedisFails &&
    sameData(given.message, known.message, MAX_MESSAGE_DEPTH)
  );
}

/** Counts the fields of an object, which tells whether it has one that the comparisons ignore. */
export function countFields(options: object): number {
  let count = 0;
  for (const name in options) if (name !== '') count++;
  return count;
}
