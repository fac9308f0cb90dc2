import { EVERYONE, hashText, unescapeText } from '../../core/model/key.js';

const DOTS = '••••';
const ADDRESS = 'ip=';
const MOST_SHOWN_PER_END = 3;

function maskPart(part: string): string {
  if (part === EVERYONE) return 'everyone';
  if (part.startsWith(ADDRESS)) return part.slice(ADDRESS.length);
  if (part.startsWith('#')) return part.slice(0, 5) + DOTS;
  // Control characters could break a log line, or turn the text around them backwards.
  const characters = [...unescapeText(part).replace(/[\p{C}\p{Zl}\p{Zp}]/gu, '\uFFFD')];
  const shown = Math.min(MOST_SHOWN_PER_END, Math.floor(characters.length / 6));
  characters.splice(shown, characters.length - 2 * shown, DOTS);
  return characters.join('');
}

/** Gives a stored key as lists and logs show it: a third of each value at most, addresses whole. */
export function maskKey(key: string): string {
  return key.startsWith('#,')
    ? maskPart(key.replace(',', ''))
    : key.split(',').map(maskPart).join(', ');
}

/** Gives the id that stands for a stored key on the page. It is the same on every instance. */
export function idOf(name: string, key: string): string {
  return hashText(`${key} ${name}`);
}

export function looksMasked(text: string): boolean {
  return text.includes(DOTS);
}

/** Gives the values and the address in a stored key. A hashed part cannot be read, and is left out. */
export function readStoredKey(key: string): { values: string[]; ip: string | undefined } {
  const parts = key.startsWith('#,') || key === EVERYONE ? [] : key.split(',');
  const address = parts.find((part) => part.startsWith(ADDRESS));
  return {
    values: parts.filter((part) => part !== address && !part.startsWith('#')).map(unescapeText),
    ip: address?.slice(ADDRESS.length).split('/')[0],
  };
}
