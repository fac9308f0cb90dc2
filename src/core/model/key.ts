import { hash } from 'node:crypto';
import { BadInputError, quote, RateLimitConfigError } from '../input/errors.js';
import { foldCase, foldIdentity, MAX_NORMALIZED_LENGTH, MAX_PLAIN_LENGTH } from '../input/fold.js';

// A stored key is ASCII. Values are escaped, which leaves these characters to the library:
// `,` joins a list, `=` marks an address, `#` marks a hash, and `*` is the key of everyone.

/** A value that identifies a caller. Objects count if their class gives them a text form. */
export type KeyValue = string | number | bigint | boolean | { toString(): string };

/** Rewrites a key into its one spelling. Giving nothing makes the key count as missing. */
export type Normalize = (text: string) => string | null | undefined;

/** How one part of a budget's keys is treated. Every rule that shares the budget follows it. */
export interface KeyFold {
  /** It is undefined while no rule has stated it, and then `foldsByDefault` decides. */
  ignoreCase: boolean | undefined;
  foldsByDefault: boolean;
  /** The part is stored hashed. */
  secret: boolean;
  /** The part is always the client address. */
  address: boolean;
  normalize?: Normalize | undefined;
}

export const EVERYONE = '*';

export const DEFAULT_FOLD: Readonly<KeyFold> = {
  ignoreCase: undefined,
  foldsByDefault: false,
  secret: false,
  address: false,
  normalize: undefined,
};

/** A longer value is refused before any work is spent on it. */
const MAX_KEY_LENGTH = 2 ** 20;
const HASH_LENGTH = 27;
/** Such text needs no trimming or escaping, and is neither an email address nor a phone number. */
const SIMPLE = /^[\w.:/-]+$/;
const NOT_PLAIN = /[^\w.@+:/-]/g;
const HASHED = /^#,?[\w-]{27}$/;
const ADDRESS = /^ip=(?:unknown|[\d.]{7,15}|[\da-f:]{2,39}\/\d{1,3})$/;
const STORED = /^[\w.@+:/%,=#*-]{1,128}$/;
/** Marks a hash, an address or everyone. None of these has a spelling. */
const NO_VALUE = /[#=*]/;
const ESCAPED = /%u([\da-f]{4})|%([\da-f]{2})/g;

/** The result is free of the characters that mean something in a Redis key. */
export function escapeText(text: string): string {
  return text.replace(NOT_PLAIN, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `%u${code.padStart(4, '0')}` : `%${code.padStart(2, '0')}`;
  });
}

export function unescapeText(escaped: string): string {
  return escaped.replace(ESCAPED, (_, long?: string, short?: string) =>
    String.fromCharCode(parseInt(long ?? short!, 16)),
  );
}

/** Gives 162 bits of SHA-256. Hashing UTF-16 keeps lone surrogates apart. */
export function hashText(text: string): string {
  return hash('sha256', Buffer.from(text, 'utf16le'), 'base64url').slice(0, HASH_LENGTH);
}

function textOf(value: unknown): string {
  switch (typeof value) {
    case 'undefined':
      return '';
    case 'bigint':
    case 'boolean':
      return String(value);
    case 'number':
      if (Number.isFinite(value)) return String(value);
      break;
    case 'object': {
      if (value === null) return '';
      const prototype = Object.getPrototypeOf(value) as object | null;
      if (Array.isArray(value) || !prototype || !Object.getPrototypeOf(prototype)) break;
      const instance = value as { toString: unknown };
      const text: unknown =
        typeof instance.toString === 'function' && instance.toString.call(value);
      if (typeof text === 'string' && !text.startsWith('[object ')) return text;
    }
  }
  throw new BadInputError('The value that identifies this call must be one text or number.');
}

function refuseIfLonger(text: string, length: number): void {
  if (text.length <= length) return;
  throw new BadInputError(`The value that identifies this call is over ${length} characters long.`);
}

function applyNormalize(text: string, normalize: Normalize): string {
  if (text === '') return text;
  refuseIfLonger(text, MAX_NORMALIZED_LENGTH);
  let result: unknown;
  try {
    result = normalize(text) ?? '';
  } catch (cause) {
    throw new BadInputError('The value that identifies this call is not valid.', { cause });
  }
  if (typeof result === 'string') return result;
  // An async function is a mistake that is reported below, so its rejection must not go unhandled.
  Promise.resolve(result).catch(() => {});
  throw new RateLimitConfigError(`normalize gave ${quote(result)}. Return text, not a promise.`);
}

/** Gives the spelling that stands for all spellings of one identity. */
function spellingOf(given: string, fold: KeyFold): string {
  const ignoresCase = fold.ignoreCase ?? fold.foldsByDefault;
  const foldsIdentity = fold.ignoreCase !== false && !fold.secret;
  const trims = foldsIdentity || ignoresCase;
  let text = given;
  if (fold.normalize) text = applyNormalize(trims ? text.trim() : text, fold.normalize);
  if (trims) text = text.trim();
  const identity = foldsIdentity ? foldIdentity(text) : undefined;
  return identity ?? (ignoresCase ? foldCase(text) : text);
}

/** Gives the stored form of one key value, or undefined if the value is missing. */
export function encodeKey(value: unknown, fold: KeyFold = DEFAULT_FOLD): string | undefined {
  const given = typeof value === 'string' ? value : textOf(value);
  if (given.length <= MAX_PLAIN_LENGTH && !fold.secret && !fold.normalize && SIMPLE.test(given)) {
    return (fold.ignoreCase ?? fold.foldsByDefault) ? given.toLowerCase() : given;
  }
  refuseIfLonger(given, MAX_KEY_LENGTH);
  const text = spellingOf(given, fold);
  if (text === '') return undefined;
  const escaped = fold.secret || text.length > MAX_PLAIN_LENGTH ? undefined : escapeText(text);
  return escaped && escaped.length <= MAX_PLAIN_LENGTH ? escaped : `#${hashText(text)}`;
}

/** Whether this is a secret or long key as events and Redis show it. */
export function isHashedKey(value: unknown): value is string {
  return typeof value === 'string' && HASHED.test(value);
}

function isStoredPart(text: string, { secret }: KeyFold = DEFAULT_FOLD): boolean {
  if (text === EVERYONE || HASHED.test(text) || ADDRESS.test(text)) return true;
  return !secret && text.includes('%') && escapeText(unescapeText(text)) === text;
}

/** Whether this could be a stored key that stands for another value, as the keys in events do. */
export function looksStored(value: unknown, folds: readonly KeyFold[]): boolean {
  const text = typeof value === 'string' ? value.trim() : '';
  if (!STORED.test(text)) return false;
  if (isStoredPart(text, folds[0])) return true;
  return folds.length > 1 && text.split(',').some((part, i) => isStoredPart(part, folds[i]));
}

/** Checks a key that is given in stored form. */
export function parseStoredKey(value: unknown): string {
  if (typeof value === 'string' && STORED.test(value.trim())) return value.trim();
  throw new RateLimitConfigError(`storedKey is ${quote(value)}. Give a key as an event has it.`);
}

/** Joins the encoded parts of a list. */
export function joinKeys(parts: readonly string[]): string {
  const joined = parts.join(',');
  return joined.length > 2 * MAX_PLAIN_LENGTH ? `#,${hashText(joined)}` : joined;
}

/**
 * Builds the stored key from one value for each of its parts. `addressFor` gives the address key
 * that takes the place of a missing value, or throws if there is none.
 */
export function buildKey(
  folds: readonly KeyFold[],
  values: readonly unknown[],
  addressFor: (index: number) => string,
): string {
  if (values.length === 1) return encodeKey(values[0], folds[0]) ?? addressFor(0);
  return joinKeys(values.map((value, i) => encodeKey(value, folds[i]) ?? addressFor(i)));
}

/** Gives the stored key that replaces one of release 0.1.0, or undefined if it stays as it is. */
export function refold(key: string, folds: readonly KeyFold[]): string | undefined {
  if (key === '' || key.startsWith('#,')) return undefined;
  try {
    const parts = key
      .split(',')
      .map((part, i) => (NO_VALUE.test(part) ? part : encodeKey(unescapeText(part), folds[i])));
    const folded = parts.includes(undefined) ? key : joinKeys(parts as string[]);
    return folded === key ? undefined : folded;
  } catch {
    // The rule's `normalize` refuses this spelling, so no call will use it again.
    return undefined;
  }
}
