import * as fc from 'fast-check';
import { parseCalendar } from '../../../src/core/model/calendar.js';

const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];
const ZONES = [
  'UTC',
  'Europe/Berlin',
  'America/New_York',
  'America/Santiago',
  'America/Havana',
  'America/St_Johns',
  'Asia/Kolkata',
  'Asia/Kathmandu',
  'Australia/Lord_Howe',
  'Pacific/Chatham',
];
const UNITS = ['hour', 'day', 'week', 'month', 'year'] as const;
type Unit = (typeof UNITS)[number];

// The model uses only Intl and Date, and finds instants by searching.
const formats = new Map(
  ZONES.map((timeZone) => [
    timeZone,
    new Intl.DateTimeFormat('sv-SE', { timeZone, dateStyle: 'short', timeStyle: 'medium' }),
  ]),
);

/** Gives what the clocks of a zone show, as if that were a time in UTC. */
function localOf(time: number, zone: string): number {
  return Date.parse(`${formats.get(zone).format(time).replace(' ', 'T')}Z`) + (time % 1000);
}

/** Gives the first instant with this local time. A skipped time keeps the offset before the gap. */
function firstAt(local: number, zone: string): number {
  for (let time = local - 14 * HOUR; time <= local + 5 * HOUR; time += 15 * MINUTE) {
    if (localOf(time, zone) === local) return time;
  }
  return local - (localOf(local - 2 * DAY, zone) - (local - 2 * DAY));
}

function add(local: number, unit: Unit, count: number): number {
  if (unit === 'day' || unit === 'week') return local + count * (unit === 'day' ? DAY : 7 * DAY);
  const date = new Date(local);
  const [year, month] = [
    date.getUTCFullYear(),
    date.getUTCMonth() + count * (unit === 'year' ? 12 : 1),
  ];
  const lastDay = new Date(Date.UTC(year, month + 1, 0)).getUTCDate();
  return Date.UTC(year, month, Math.min(date.getUTCDate(), lastDay)) + (local % DAY);
}

function modelAt(now: number, unit: Unit, zone: string, anchor: number | undefined) {
  let boundaries: number[];
  if (unit === 'hour') {
    const step = anchor === undefined ? 15 * MINUTE : HOUR;
    const near = now - ((now - (anchor ?? 0)) % step);
    boundaries = Array.from({ length: 17 }, (_, i) => near + (i - 8) * step).filter(
      (time) => anchor !== undefined || localOf(time, zone) % HOUR === 0,
    );
  } else {
    // 1 January 2018 was a Monday.
    const origin = anchor === undefined ? Date.UTC(2018, 0, 1) : localOf(anchor, zone);
    let count = 0;
    while (add(origin, unit, count) > now) count--;
    while (add(origin, unit, count + 1) <= now) count++;
    boundaries = [-1, 0, 1, 2].map((i) =>
      count + i === 0 && anchor ? anchor : firstAt(add(origin, unit, count + i), zone),
    );
  }
  return {
    start: boundaries.findLast((time) => time <= now),
    end: boundaries.find((time) => time > now),
  };
}

/** Lists the hours of 2027 and 2028 in which a zone changes its offset. */
function changesIn(zone: string): number[] {
  const offset = (time: number) => localOf(time, zone) - time;
  const changes = [];
  for (let day = Date.UTC(2027, 0); day < Date.UTC(2029, 0); day += DAY) {
    if (offset(day) === offset(day + DAY)) continue;
    let time = day;
    while (offset(time) === offset(day)) time += HOUR;
    changes.push(time);
  }
  return changes;
}

const iso = (time: number) => new Date(time).toISOString().slice(0, 16);

function periodAt(now: string, ...options: [unknown, unknown?, unknown?]): string[] {
  const { start, end } = parseCalendar(options[0], options[1], options[2]).periodAt(
    Date.parse(`${now}Z`),
  );
  return [iso(start), iso(end)];
}

describe('a calendar', () => {
  it.each(ZONES)('agrees with an independent model in %s', (zone) => {
    const monthEnds = [1, 2, 3, 4, 12, 13, 14, 15].map((month) => Date.UTC(2027, month, 0, 12));
    const near = (times: number[]) =>
      fc
        .tuple(fc.constantFrom(...times), fc.integer({ min: -12, max: 12 }), fc.constantFrom(-1, 0))
        .map(([time, quarters, ms]) => time + quarters * 15 * MINUTE + ms);
    const changes = changesIn(zone).flatMap((time) => [time, time, time - 7 * DAY, time + DAY]);
    const instant = fc.oneof(
      fc.integer({ min: Date.UTC(2024, 0), max: Date.UTC(2033, 0) }),
      near(monthEnds),
      near(changes.length > 0 ? changes : monthEnds),
    );
    const anchors = fc.option(instant, { nil: undefined, freq: 3 });
    const agrees = (unit: Unit, now: number, anchor: number | undefined) => {
      const window = parseCalendar(unit, zone, anchor);
      const period = window.periodAt(now);
      expect(period).toEqual(modelAt(now, unit, zone, anchor));
      expect(window.periodAt(period.end).start).toBe(period.end);
      expect(period.end - period.start).toBeLessThanOrEqual(window.ms);
    };
    fc.assert(fc.property(fc.constantFrom(...UNITS), instant, anchors, agrees), {
      seed: 1,
      numRuns: 200,
    });
  });

  it.each<[string, string, string, ...[unknown, unknown?, unknown?]]>([
    [
      '2030-02-15T00:00',
      '2030-01-31T09:00',
      '2030-02-28T09:00',
      'month',
      'UTC',
      '2030-01-31T09:00Z',
    ],
    [
      '2030-03-01T00:00',
      '2030-02-28T09:00',
      '2030-03-31T09:00',
      'month',
      'UTC',
      '2030-01-31 09:00',
    ],
    ['2031-06-01T00:00', '2031-02-28T00:00', '2032-02-29T00:00', 'year', 'utc', '2028-02-29'],
    ['2030-03-31T12:00', '2030-03-30T23:00', '2030-03-31T22:00', ' Day ', 'europe/berlin '],
    ['2030-10-27T12:00', '2030-10-26T22:00', '2030-10-27T23:00', 'day', 'Europe/Berlin'],
    ['2030-01-06T23:59', '2029-12-31T00:00', '2030-01-07T00:00', 'week'],
    ['2030-01-01T00:00', '2029-12-31T23:30', '2030-01-01T00:30', 'hour', 'Asia/Kolkata'],
    [
      '2030-01-20T00:00',
      '2030-01-14T23:00',
      '2030-02-14T23:00',
      'month',
      'Europe/Berlin',
      '2029-12-15',
    ],
  ])('at %s runs from %s to %s', (now, start, end, ...options) => {
    expect(periodAt(now, ...options)).toEqual([start, end]);
  });

  it('works each period out once', () => {
    const now = Date.UTC(2030, 0, 5);
    const first = parseCalendar('month', 'Asia/Tokyo', new Date(1.7e12)).periodAt(now);
    expect(parseCalendar('month', 'Asia/Tokyo', 1.7e9).periodAt(now + DAY)).toBe(first);
  });

  it("reads a billing system's seconds, and repeats a period that has ended", () => {
    const period = {
      start: Date.UTC(2030, 0, 1) / 1000,
      end: String(Date.UTC(2030, 0, 11) / 1000),
    };
    expect(periodAt('2030-01-05T00:00', period)).toEqual(['2030-01-01T00:00', '2030-01-11T00:00']);
    expect(periodAt('2030-01-11T00:00', period)).toEqual(['2030-01-11T00:00', '2030-01-21T00:00']);
    expect(periodAt('2029-12-31T00:00', period)).toEqual(['2029-12-22T00:00', '2030-01-01T00:00']);
  });

  it.each<[RegExp, unknown, unknown?, unknown?]>([
    [/period is "monthly"/, 'monthly', undefined, undefined],
    [/timeZone is "Berlin"/, 'day', 'Berlin', undefined],
    [/anchor is "2030-02-30"/, 'day', 'UTC', '2030-02-30'],
    [/anchor is 15/, 'month', 'UTC', 15],
    [/anchor is an object/, 'day', 'UTC', new Date(NaN)],
    [/period.end is undefined/, { start: 1.7e9 }, undefined, undefined],
    [/end is not after/, { start: 1.7e9, end: 1.7e12 }, undefined, undefined],
  ])('says %s', (message, period, timeZone, anchor) => {
    expect(() => parseCalendar(period, timeZone, anchor)).toThrow(message);
  });
});
