// Reads the bodies of the JSON routes. A message about one field begins with that field's name,
// which lets the page put the field's label in its place.
import { parseRuleDuration } from '../../core/input/duration.js';
import { BadInputError, quote, within } from '../../core/input/errors.js';
import { checkOptionNames } from '../../core/input/parse.js';
import { looksMasked } from './masking.js';

export type Body = Record<string, unknown>;

/** A key as it was typed. `key` is one value, or a list for a key of several parts. */
export interface TypedKey {
  readonly key?: unknown;
  readonly ip?: unknown;
}

const KEY_FIELDS = ['key', 'ip', 'id'];
/** Node accepts no longer header by default, so no API key or token is longer. */
const MAX_KEY_LENGTH = 16_384;
const MAX_LIST_LENGTH = 100;
const MAX_DURATION_LENGTH = 100;
const MAX_DURATION_MS = parseRuleDuration('The longest duration', '100y');
/** Matches the spaces and invisible characters that copying leaves at either end of a value. */
const PADDING = /^[\s\p{Cf}]+|(?<![\s\p{Cf}])[\s\p{Cf}]+$/gu;

/** Checks that a body has only a name, a key and the `allowed` fields. */
export function checkFields(body: Body, ...allowed: string[]): void {
  within('The body', () => checkOptionNames(body, ['name', ...KEY_FIELDS, ...allowed]));
}

/** A key that is present but empty still counts, so that it is an error and not the whole rule. */
export function namesKey(body: Body): boolean {
  return KEY_FIELDS.some((field) => field in body);
}

export function readId(body: Body): string | undefined {
  if (!('id' in body)) return undefined;
  if (typeof body.id !== 'string' || 'key' in body || 'ip' in body) {
    throw new BadInputError('Give either the id of a row, as text, or a key or ip.');
  }
  return body.id;
}

function readValue(field: string, value: unknown): unknown {
  if (typeof value !== 'string') return value;
  if (value.length > MAX_KEY_LENGTH) {
    throw new BadInputError(`${field} is too long. Give at most ${MAX_KEY_LENGTH} characters.`);
  }
  if (looksMasked(value)) {
    throw new BadInputError(
      `${field} is masked, and many keys look like that. Give the whole key, or select its row.`,
    );
  }
  return value.replace(PADDING, '');
}

function readList(field: string, value: unknown): unknown[] {
  if (Array.isArray(value) && value.length <= MAX_LIST_LENGTH) return value;
  throw new BadInputError(`${field} needs to be a list of at most ${MAX_LIST_LENGTH} values.`);
}

/** The page shows an IPv6 caller as a network, such as `2001:db8::/64`, and operators copy that. */
export function withoutPrefixLength(ip: unknown): unknown {
  return typeof ip === 'string' && ip.includes(':') ? ip.replace(/\/\d{1,3}$/, '') : ip;
}

export function readTypedKey(body: Body): TypedKey {
  const key = Array.isArray(body.key)
    ? readList('key', body.key).map((value) => readValue('key', value))
    : readValue('key', body.key);
  const ip = withoutPrefixLength(readValue('ip', body.ip));
  return { ...('key' in body && { key }), ...('ip' in body && { ip }) };
}

export function readKeptIds({ keep = [] }: Body): ReadonlySet<unknown> {
  return new Set(readList('keep', keep));
}

/** A number in JSON means milliseconds, as in code. A person who types one may mean anything. */
export function readDuration(value: unknown): number {
  const text = typeof value === 'string' ? value.trim() : '';
  if (text.length <= MAX_DURATION_LENGTH && /^[\d.,]+$/.test(text)) {
    throw new BadInputError(
      `for needs a unit. Write '${text}s' or '${text}ms', or a time such as '15m', '2h' or '7d'.`,
    );
  }
  return parseRuleDuration('for', value);
}

/** Gives the milliseconds that a change lasts, or undefined if it has neither `for` nor `until`. */
export function readEnd(body: Body, now: number): number | undefined {
  const { until } = body;
  if (until === undefined) return body.for === undefined ? undefined : readDuration(body.for);
  if (body.for !== undefined) throw new BadInputError('Give either for or until.');
  if (typeof until !== 'number' || until > now + MAX_DURATION_MS) {
    throw new BadInputError(
      `until is ${quote(until)}. Give epoch milliseconds, at most 100 years from now.`,
    );
  }
  if (until <= now) throw new BadInputError('until is in the past by now. Give a later end.');
  return Math.ceil(until - now);
}
