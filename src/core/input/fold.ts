// These functions get text from strangers. Each step is linear in the length of its input, except
// Unicode normalization, which is quadratic in a run of marks and so only gets short text.

/** Longer text is never given to `String.prototype.normalize`, or to a user's `normalize`. */
export const MAX_NORMALIZED_LENGTH = 1024;
/** Longer keys are stored hashed, and keep their spelling. */
export const MAX_PLAIN_LENGTH = 64;

const ASCII = /^[ -~]*$/;
const INVISIBLE = /[\p{Default_Ignorable_Code_Point}\p{Cc}\p{Cf}]+/gu;
/** In other scripts than Latin, a mark can make another letter, so it stays. */
const LATIN_ACCENTS = /(?<=^|[ -~\p{Script=Latin}])\p{M}+/gu;
/** Unicode does not split these letters into a base and an accent. */
const BASE_LETTERS: Record<string, string> = {
  ø: 'o',
  ł: 'l',
  đ: 'd',
  ħ: 'h',
  ŧ: 't',
  ı: 'i',
  ß: 'ss',
  ς: 'σ',
};
const WHOLE_LETTERS = new RegExp(`[${Object.keys(BASE_LETTERS).join('')}]`, 'g');
const AT_SIGN = /[@＠﹫]/;
const EMAIL = /^[^\s@]+@[^\s@/:]+\.[^\s@/:]+$/;
const PLUS_SIGN = /[+＋﹢⁺₊]/;
const PHONE_SEPARATORS = /[\s()./\p{Pd}−]+/gu;
const PHONE = /^\+\d{7,15}$/;

function withoutInvisible(text: string): string {
  return text.replace(INVISIBLE, '').trim();
}

function withoutAccents(text: string): string {
  const bare = withoutInvisible(text).replace(LATIN_ACCENTS, '');
  if (bare.length > MAX_NORMALIZED_LENGTH) return bare;
  return withoutInvisible(bare.normalize('NFKD').toLowerCase())
    .replace(LATIN_ACCENTS, '')
    .replace(WHOLE_LETTERS, (letter) => BASE_LETTERS[letter]!)
    .normalize('NFC');
}

function foldEmail(text: string): string | undefined {
  if (!AT_SIGN.test(text)) return undefined;
  const folded = ASCII.test(text) ? text.toLowerCase() : withoutAccents(text);
  return folded.length <= MAX_PLAIN_LENGTH && EMAIL.test(folded) ? folded : undefined;
}

function foldPhone(text: string): string | undefined {
  if (!PLUS_SIGN.test(text)) return undefined;
  if (PHONE.test(text)) return text;
  const compact = withoutInvisible(text).replace(PHONE_SEPARATORS, '');
  if (compact.length > MAX_PLAIN_LENGTH) return undefined;
  const folded = compact.normalize('NFKC').replace(PHONE_SEPARATORS, '');
  return PHONE.test(folded) ? folded : undefined;
}

/** Gives the one spelling of an email address or international phone number, else undefined. */
export function foldIdentity(trimmed: string): string | undefined {
  return foldEmail(trimmed) ?? foldPhone(trimmed);
}

/** Applies NFKC and lowers the case. Very long text only has its case lowered. */
export function foldCase(trimmed: string): string {
  const text = trimmed.length > MAX_NORMALIZED_LENGTH ? trimmed : trimmed.normalize('NFKC').trim();
  return text.toLowerCase();
}
