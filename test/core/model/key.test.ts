import * as fc from 'fast-check';
import { BadInputError } from '../../../src/core/input/errors.js';
import { DEFAULT_FOLD, encodeKey, hashText, unescapeText } from '../../../src/core/model/key.js';

const under = (fold: object) => (text: string) => encodeKey(text, { ...DEFAULT_FOLD, ...fold });
const [usual, fromBody] = [under({}), under({ foldsByDefault: true })];
const marks = (count: number) => '\u0301'.repeat(count / 2) + '\u0316'.repeat(count / 2);

describe('a key', () => {
  it.each([
    ' Ann@Example.COM\n',
    'ánn@example.com',
    'a\u0301nn@éxample.com',
    'an\u200bn@exam\u00adple.com\ufeff',
    '\u200b ann@example.com',
    'ａｎｎ＠ｅｘａｍｐｌｅ．ｃｏｍ',
    `a${marks(48_000)}nn@example.com`,
    `ann${'\u200d'.repeat(5000)}@example.com${' '.repeat(5000)}`,
  ])('is one email address in spelling %#', (text) => {
    expect([usual(text), fromBody(text)]).toEqual(['ann@example.com', 'ann@example.com']);
  });

  it.each([
    '+1 202 555 0100',
    '(+1) 202.555.0100',
    '+1 (202) 555\u20110100',
    '\u202a+1\u00a0202-555-0100\u202c',
    '＋１２０２５５５０１００',
    `+1${'-'.repeat(5000)}2025550100`,
  ])('is one phone number in spelling %#', (text) => {
    expect([usual(text), fromBody(text)]).toEqual(['+12025550100', '+12025550100']);
  });

  it.each(['aB3', 'Émile', 'P@ssW0rd', '@Ann', '202-555-0100', '+1 2', 'a  b', 'и\u0306'])(
    'keeps the spelling %j',
    (text) => expect(unescapeText(usual(` ${text} `))).toBe(text),
  );

  it('keeps the letters of other scripts apart, and folds their case', () => {
    expect(usual('Й@почта.рф')).toBe(usual('й@ПОЧТА.рф'));
    expect(usual('й@почта.рф')).not.toBe(usual('и@почта.рф'));
  });

  it('is left alone under ignoreCase: false, and when it is secret', () => {
    expect(under({ ignoreCase: false })(' Ann@x.com')).toBe('%20Ann@x.com');
    expect(under({ secret: true })(' Ann@x.com')).toBe(`#${hashText(' Ann@x.com')}`);
  });

  it('is hashed as it is when it is long, but gains nothing from spaces', () => {
    const long = 'aB'.repeat(2000);
    expect(usual(`${long}  `)).toBe(`#${hashText(long)}`);
    expect(fromBody(long)).toBe(`#${hashText(long.toLowerCase())}`);
  });

  it('does not change when it is folded again', () => {
    const unit = fc.constantFrom(...'aÉß@.+1 -ＡİςΣй\u0301\u200b\u3164´');
    const stable = (text: string) => {
      const key = usual(text);
      return key === undefined || key.startsWith('#') || usual(unescapeText(key)) === key;
    };
    fc.assert(fc.property(fc.string({ unit }), stable), { seed: 1, numRuns: 5000 });
  });

  it.each([
    `a${marks(200_000)}`,
    `я${marks(200_000)}@x.com`,
    `a@${'.'.repeat(200_000)}@`,
    '\ufdfa'.repeat(200_000),
    `+${'1 \u200b'.repeat(70_000)}@`,
    `ｶ${'\uff9e\u0316'.repeat(100_000)}`,
  ])('takes little work for hostile text %#', (text) => {
    const before = process.cpuUsage();
    for (const encode of [usual, fromBody, under({ secret: true, ignoreCase: true })]) {
      expect(encode(text)).toMatch(/^#/);
    }
    expect(process.cpuUsage(before).user / 1000).toBeLessThan(300);
  });

  it('is refused above a million characters', () => {
    expect(() => usual('a'.repeat(2 ** 20 + 1))).toThrow(BadInputError);
  });

  describe('with normalize', () => {
    it('is rewritten before it is folded or hashed', () => {
      const normalize = (text: string) => text.replace(/\+.*@/, '@');
      expect(under({ normalize })('Ann+tag@x.com')).toBe('ann@x.com');
      expect(under({ normalize, secret: true })('a+1@x.com')).toBe(`#${hashText('a@x.com')}`);
    });

    it('is missing if the function gives nothing', () => {
      expect(under({ normalize: () => undefined })('x')).toBeUndefined();
    });

    it('is bad input if the function throws, or would get long text', () => {
      const seen: string[] = [];
      expect(() => under({ normalize: JSON.parse })('x')).toThrow(BadInputError);
      expect(() => under({ normalize: (text) => seen.push(text) })('x'.repeat(1025))).toThrow(
        /1024/,
      );
      expect(seen).toEqual([]);
    });

    it('is an error of the app if the function is async', () => {
      expect(() => under({ normalize: async () => 'x' })('x')).toThrow(/normalize gave/);
    });
  });
});
