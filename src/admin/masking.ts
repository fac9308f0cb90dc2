import { EVERYONE, hashText } from '../core/model/key.js';

const DOTS = '••••';
const ADDRESS = 'ip=';
const MOST_SHOWN_PER_END = 3;

function unescapeText(part: string): string {
  return part.replace(/%u(\w{4})|%(\w{2})/g, (_, long?: string, short?: string) =>
    String.fromCharCode(parseInt(long ?? short!, 16)),
  );
}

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

/** A stored key as lists and logs show it: at most a third of each value, and addresses whole. */
export function maskKey(key: string): string {
  return key.startsWith('#,')
    ? maskPart(key.replace(',', ''))
    : key.split(',').map(maskPart).join(', ');
}

/** Stands for a stored key on the page, and is the same on every instance. */
export function idOf(name: string, key: string): string {
  return hashText(`${key} ${name}`);
}
