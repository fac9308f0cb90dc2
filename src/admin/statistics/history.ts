import { Tally } from './tally.js';

export const MINUTE_MS = 60_000;
/** Statistics cover this many minutes, besides the one under way. */
export const MINUTES = 5;

/**
 * Each minute has three tallies, which keep at most this many members. The members read:
 * - `calls`: `<outcome> <start of its step>`
 * - `rules`: `<outcome> <rule>`
 * - `keys`: `<outcome> <stored key> <rule>`, of refusals only
 */
export const CAPACITIES = { calls: 36, rules: 500, keys: 200 };
export type Kind = keyof typeof CAPACITIES;
export const KINDS = Object.keys(CAPACITIES) as Kind[];

/** Gives the minutes that statistics cover at `now`, counted from the epoch. */
export function minutesAt(now: number): number[] {
  const last = Math.floor(now / MINUTE_MS);
  return Array.from({ length: MINUTES + 1 }, (_, i) => last - MINUTES + i);
}

/** Holds the tallies of the last minutes in this process. */
export class History {
  readonly minutes = new Map<number, Record<Kind, Tally>>();

  at(minute: number): Record<Kind, Tally> {
    let tallies = this.minutes.get(minute);
    if (tallies === undefined) {
      for (const known of this.minutes.keys()) {
        if (Math.abs(minute - known) > MINUTES) this.minutes.delete(known);
      }
      const { calls, rules, keys } = CAPACITIES;
      tallies = { calls: new Tally(calls), rules: new Tally(rules), keys: new Tally(keys) };
      this.minutes.set(minute, tallies);
    }
    return tallies;
  }
}
