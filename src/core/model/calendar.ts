import { LRUCache } from 'lru-cache';
import { DateTime, type Zone } from 'luxon';
import { RateLimitConfigError } from '../input/errors.js';
import { parseInstant, parseTimeZone, UTC } from '../input/instant.js';
import { parseChoice } from '../input/parse.js';
import type { Period, Window } from './window.js';

const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;

/** The longest lengths allow for a change of the clocks. */
const UNITS = {
  hour: { usualMs: HOUR_MS, longestMs: 1.5 * HOUR_MS },
  day: { usualMs: DAY_MS, longestMs: DAY_MS + 2 * HOUR_MS },
  week: { usualMs: 7 * DAY_MS, longestMs: 7 * DAY_MS + 2 * HOUR_MS },
  month: { usualMs: (365.2425 / 12) * DAY_MS, longestMs: 31 * DAY_MS + 2 * HOUR_MS },
  year: { usualMs: 365.2425 * DAY_MS, longestMs: 366 * DAY_MS + 2 * HOUR_MS },
};

export type PeriodUnit = keyof typeof UNITS;

const UNIT_NAMES = Object.keys(UNITS) as PeriodUnit[];
/** This midnight starts a week, a month and a year, so it serves as the anchor of all of them. */
const DEFAULT_ORIGIN = Date.UTC(2001, 0, 1);
/** A store may ask for the periods before and after the current one as well. */
const PERIODS_KEPT = 4;

function offsetMs(zone: Zone, time: number): number {
  return Math.round(zone.offset(time) * 60_000);
}

/**
 * Gives the instant at which the clocks of `zone` show `local`, a local time written as if in UTC.
 * A time that occurs twice is its first occurrence. A skipped one moves on by the length of the gap.
 */
function instantOf(local: number, zone: Zone): number {
  const [before, after] = [offsetMs(zone, local - DAY_MS), offsetMs(zone, local + DAY_MS)];
  if (before === after || offsetMs(zone, local - before) === before) return local - before;
  return local - (offsetMs(zone, local - after) === after ? after : before);
}

/** Hours, days, weeks, months or years in a time zone, counted from an anchor if there is one. */
export class CalendarWindow implements Window {
  readonly isCalendar = true;
  readonly id: string;
  readonly label: string;
  readonly ms: number;
  /** The newest period comes first. */
  private recent: Period[] = [];

  constructor(
    readonly unit: PeriodUnit,
    private readonly zone: Zone,
    readonly anchor: number | undefined,
  ) {
    this.id = this.label = unit;
    this.ms = UNITS[unit].longestMs;
  }

  get timeZone(): string {
    return this.zone.name;
  }

  periodAt(now: number): Period {
    for (const period of this.recent) if (period.start <= now && now < period.end) return period;
    const period = this.unit === 'hour' ? this.hourAt(now) : this.countedPeriodAt(now);
    this.recent = [period, ...this.recent].slice(0, PERIODS_KEPT);
    return period;
  }

  toOptions(): object {
    const { unit, timeZone, anchor } = this;
    return { period: unit, timeZone, anchor: anchor === undefined ? anchor : new Date(anchor) };
  }

  /** Without an anchor, an hour ends whenever the local clocks show a full hour. */
  private hourAt(now: number): Period {
    const { anchor, zone } = this;
    const gridAround = (origin: number): number[] => {
      const start = origin + Math.floor((now - origin) / HOUR_MS) * HOUR_MS;
      return [-1, 0, 1, 2].map((hours) => start + hours * HOUR_MS);
    };
    const boundaries =
      anchor !== undefined
        ? gridAround(anchor)
        : [now - DAY_MS, now + DAY_MS]
            .flatMap((time) => gridAround(-offsetMs(zone, time)))
            .filter((time) => (time + offsetMs(zone, time)) % HOUR_MS === 0);
    return {
      start: Math.max(...boundaries.filter((time) => time <= now)),
      end: Math.min(...boundaries.filter((time) => time > now)),
    };
  }

  /** Each boundary is counted from the anchor itself, so 28 February is followed by 31 March. */
  private countedPeriodAt(now: number): Period {
    const { anchor, zone, unit } = this;
    const local = anchor === undefined ? DEFAULT_ORIGIN : anchor + offsetMs(zone, anchor);
    const origin = DateTime.fromMillis(local, { zone: UTC });
    const boundary = (count: number): number =>
      count === 0 && anchor !== undefined
        ? anchor
        : instantOf(origin.plus({ [unit]: count }).toMillis(), zone);
    let count = Math.floor((now - (anchor ?? DEFAULT_ORIGIN)) / UNITS[unit].usualMs);
    let [start, end] = [boundary(count), boundary(count + 1)];
    while (start > now) [start, end] = [boundary(--count), start];
    while (end <= now) [start, end] = [end, boundary(++count + 1)];
    return { start, end };
  }
}

/** A calendar whose periods are all as long as this one. */
export class RepeatedPeriod implements Window {
  constructor(protected readonly period: Period) {}

  get isCalendar(): boolean {
    return true;
  }

  get id(): string {
    return '';
  }

  get label(): string {
    return 'period';
  }

  get ms(): number {
    return this.period.end - this.period.start;
  }

  periodAt(now: number): Period {
    const { period, ms } = this;
    const start = period.start + Math.floor((now - period.start) / ms) * ms;
    return start === period.start ? period : { start, end: start + ms };
  }

  toOptions(): object {
    return { period: { start: new Date(this.period.start), end: new Date(this.period.end) } };
  }
}

/**
 * One period as a billing system gives it. It repeats before and after, so that a late renewal
 * never leaves a key without a limit.
 */
export class BillingWindow extends RepeatedPeriod {
  get given(): Period {
    return this.period;
  }
}

/** Equal calendars are one object, so that they compare by identity and share their boundaries. */
const calendars = new LRUCache<string, Window>({ max: 10_000 });

function shared(id: string, create: () => Window): Window {
  let window = calendars.get(id);
  if (window === undefined) calendars.set(id, (window = create()));
  return window;
}

function parseBillingPeriod(period: { start?: unknown; end?: unknown }, zone: Zone): Window {
  const start = parseInstant('period.start', period.start, zone);
  const end = parseInstant('period.end', period.end, zone);
  if (end <= start) {
    throw new RateLimitConfigError('period.end is not after period.start. Give a later end.');
  }
  return shared(`${start} ${end}`, () => new BillingWindow({ start, end }));
}

/** Reads the options `period`, `timeZone` and `anchor`. */
export function parseCalendar(period: unknown, timeZone: unknown, anchor: unknown): Window {
  const zone = timeZone === undefined ? UTC : parseTimeZone(timeZone);
  if (typeof period === 'object' && period !== null) return parseBillingPeriod(period, zone);
  const unit = parseChoice('period', period, UNIT_NAMES);
  const from = anchor === undefined ? undefined : parseInstant('anchor', anchor, zone);
  return shared(`${unit} ${zone.name} ${from}`, () => new CalendarWindow(unit, zone, from));
}
