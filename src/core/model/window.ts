import { formatDuration } from '../input/duration.js';

/** A span in epoch milliseconds. It includes `start` and excludes `end`. */
export interface Period {
  readonly start: number;
  readonly end: number;
}

const THIRTY_DAYS_MS = 30 * 86_400_000;

/** Tells how long after its end a billing period of this length can still be extended or renewed. */
export function keptAfterEndMs(lengthMs: number): number {
  return Math.max(lengthMs, THIRTY_DAYS_MS);
}

/** The time that a limit's `max` applies to: a length, or the periods of a calendar. */
export interface Window {
  readonly isCalendar: boolean;
  /** The one period that a billing system has given. Other windows have none. */
  readonly given?: Period;
  /** The instant from which a calendar counts its periods, if it has one. */
  readonly anchor?: number | undefined;
  /** The part of a counter's name that stands for this window. Equal ids share their counters. */
  readonly id: string;
  /** The window as users write it, such as `'1m'` or `'month'`. */
  readonly label: string;
  /** The length in milliseconds. For a calendar, this is the longest that a period can be. */
  readonly ms: number;
  /** The period that holds `now`, for the counters that start afresh at a boundary. */
  periodAt(now: number): Period;
  /** Gives options that JSON can hold, and that parse to an equal window. */
  toOptions(): object;
}

/** A window of one length. Its periods are aligned to the epoch. */
export class RollingWindow implements Window {
  readonly isCalendar = false;
  readonly id: string;
  readonly label: string;

  constructor(readonly ms: number) {
    this.id = String(ms);
    this.label = formatDuration(ms);
  }

  periodAt(now: number): Period {
    const start = Math.floor(now / this.ms) * this.ms;
    return { start, end: start + this.ms };
  }

  toOptions(): object {
    return { window: this.label };
  }
}
