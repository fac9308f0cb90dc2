import { parseDuration, parseRuleDuration } from '../../../src/core/input/duration.js';

describe('a duration', () => {
  it.each([1000, 36_000, 60_000, 90_000, 450_000, 900_000, 3_600_000, 86_400_000, 2_592_000_000])(
    'may be %i milliseconds',
    (ms) => {
      const forms = [ms, ` ${ms} `, BigInt(ms), `${ms}ms`];
      expect(forms.map((form) => parseRuleDuration('window', form))).toEqual([ms, ms, ms, ms]);
    },
  );

  it.each([
    60,
    3600,
    86_400,
    604_800,
    864_000,
    2_592_000,
    '2592000',
    2_628_000,
    7_776_000,
    31_536_000,
  ])('is not %j, which looks like seconds', (value) =>
    expect(() => parseRuleDuration('window', value)).toThrow(`Write '${value}s'`),
  );

  it.each(['1M', ' 3 M', '1.5M', '1mo', '1 month', '6 Months'])('is not %j', (text) => {
    expect(() => parseDuration('timeout', text)).toThrow(/timeout is .*period: 'month'/);
  });

  it.each([
    ['1H', 3_600_000],
    ['5 MIN', 300_000],
    ['500MS', 500],
  ])('reads %s, whose case leaves no doubt', (text, ms) => {
    expect(parseRuleDuration('window', text)).toBe(ms);
  });
});
