import { checkTotal, findUnderAdmissions, findViolations } from './checker.js';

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

describe('the check for under-admission', () => {
  const admitted = [0, 50].map((time) => ({ ...at(time), allowed: true }));
  const unexplained = (refusedAt: number, more = {}) =>
    findUnderAdmissions([...admitted, at(refusedAt)], { max: 2, windowMs: 100, lateMs: 0, ...more })
      .unexplained;

  it('reports a refusal while there was room', () => {
    expect(unexplained(101)).toEqual([{ key: 'a', askedAt: 101, count: 1 }]);
  });

  it('accepts one by a full window, by late units or by units taken ahead', () => {
    expect([
      unexplained(99),
      unexplained(101, { lateMs: 1 }),
      unexplained(101, { heldUnits: 1 }),
    ]).toEqual([[], [], []]);
  });
});

it('tells a charge that counts twice, and one that is forgotten', () => {
  const calls = [{ reserved: 10, final: 4 }];
  const verdicts = (repliesWereLost: boolean) =>
    [0, 4, 10, 14].map((used) => checkTotal(calls, used, { repliesWereLost })?.split(':')[0]);
  expect(verdicts(false)).toEqual(['forgotten', undefined, 'charged twice', 'charged twice']);
  expect(verdicts(true)).toEqual([undefined, undefined, undefined, 'charged twice']);
});
