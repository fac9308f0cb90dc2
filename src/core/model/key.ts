import { hash } from 'node:crypto';
import { BadInputError } from '../input/errors.js';

// A stored key is ASCII. Values are escaped, which leaves these characters to the library:
// `,` joins a list, `=` chargeIds an address, `#` chargeIds a hash, and `*` is the key of everyone.

/** A value that identifies a caller. Objects count if their class gives them a text form. */
export type KeyValue = string | number | bigint | boolean | { toString(): string };

/** How one part of a budget's keys is treated. Every rule that shares the budget follows it. */
export interface KeyFold {
  /** Undefined while no rule has stated it; then `foldsByDefault` decides. */
  ignoreCase: boolean | undefined;
  foldsByDefault: boolean;
  /** Stored hashed. */
  secret: boolean;
  /** Always the client address. */
  address: boolean;
}

export const EVERYONE = '*';

const MAX_PLAIN_LENGTH = 64;
const HASH_LENGTH = 27;
const PLAIN = /^[\w.@+:/-]+$/;
const NOT_PLAIN = /[^\w.@+:/-]/g;

/** Reversible, and free of the characters that mean something in a Redis key. */
export function escapeText(text: string): string {
  return text.replace(NOT_PLAIN, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `%u${code.padStart(4, '0')}` : `%${code.padStart(2, '0')}`;
  });
}

/** 162 bits of SHA-256. Hashing UTF-16 keeps lone surrogates apart. */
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

/** The stored form of one key value, or undefined if the value is missing. */
export function encodeKey(value: unknown, fold?: KeyFold): string | undefined {
  let text = typeof value === 'string' ? value : textOf(value);
  if (fold !== undefined && (fold.ignoreCase ?? fold.foldsByDefault)) {
    text = text.normalize('NFKC').trim().toLowerCase();
  }
  if (text === '') return undefined;
  if (text.length <= MAX_PLAIN_LENGTH && fold?.secret !== true) {
    if (PLAIN.test(text)) return text;
    const escaped = escapeText(text);
    if (escaped.length <= MAX_PLAIN_LENGTH) return escaped;
  }
  return `#${hashText(text)}`;
}

/** Joins the encoded parts of a list. */
export function joinKeys(parts: readonly string[]): string {
  const joined = parts.join(',');
  return joined.length > 2 * MAX_PLAIN_LENGTH ? `#,${hashText(joined)}` : joined;
}
