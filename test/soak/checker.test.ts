import { findViolations } from './checker.js';

const at = (askedAt: number, tookMs = 0, key = 'a') => ({
  key,
  askedAt,
  answeredAt: askedAt + tookMs,
});
const check = (admissions: object[], excused = []) =>
  findViolations(admissions, { max: 2, windowMs: 100 }, excused).violations;

describe('the soak checker', () => {
  it('reports a span above the limit, wherever it starts', () => {
    expect(check([at(249), at(0), at(150), at(210)])).toEqual([{ key: 'a', from: 150, count: 3 }]);
  });

  it('accepts a full span, other keys, and a call that may have been charged later', () => {
    expect(check([at(0), at(50), at(100), at(60, 0, 'b')])).toEqual([]);
    expect(check([at(0), at(50), at(90, 10)])).toEqual([]);
  });

  it('excuses only the spans that overlap an outage', () => {
    const admissions = [0, 1, 2, 500, 501, 502].map((time) => at(time));
    expect(check(admissions, [{ from: 50, to: 60 }])).toMatchObject([{ from: 500 }]);
  });
});
