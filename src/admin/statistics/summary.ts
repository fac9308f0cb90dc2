import type { Outcome } from '../../core/model/events.js';
import type { Counts, RuleCounts, Step } from '../api.js';
import { type History, type Kind, MINUTE_MS, MINUTES, minutesAt } from './history.js';
import { Tally } from './tally.js';

/** One bar of the chart covers this many milliseconds. */
export const STEP_MS = 5000;
const STEPS = (MINUTES * MINUTE_MS) / STEP_MS;

export interface Summary {
  /** The oldest step comes first, and the last one is still under way. */
  readonly steps: Step[];
  readonly rules: RuleCounts[];
  /** The most refused key comes first. Keys are in stored form. */
  readonly keys: { name: string; key: string; shadow: boolean; count: number }[];
}

export function noCounts(): Counts {
  return { allowed: 0, refused: 0, 'shadow-refused': 0 };
}

/** Gives the counts of `name`, which it adds to the map if they are missing. */
export function countsOf(all: Map<string, Counts>, name: string): Counts {
  let counts = all.get(name);
  if (counts === undefined) all.set(name, (counts = noCounts()));
  return counts;
}

function splitAtSpace(text: string): [string, string] {
  const space = text.indexOf(' ');
  return [text.slice(0, space), text.slice(space + 1)];
}

/** Adds up one kind of tally over the minutes that statistics cover. */
function total(history: History, now: number, kind: Kind): [Outcome, string, number][] {
  const sum = new Tally(Infinity);
  for (const minute of minutesAt(now)) {
    for (const entry of history.minutes.get(minute)?.[kind].top() ?? []) sum.add(...entry);
  }
  return sum
    .top()
    .map(([member, count]) => [...(splitAtSpace(member) as [Outcome, string]), count]);
}

function byGroup(totals: readonly [Outcome, string, number][]): Map<string, Counts> {
  const groups = new Map<string, Counts>();
  for (const [outcome, group, count] of totals) countsOf(groups, group)[outcome] = count;
  return groups;
}

export function summarise(history: History, now: number): Summary {
  const calls = byGroup(total(history, now, 'calls'));
  const rules = byGroup(total(history, now, 'rules'));
  return {
    steps: Array.from({ length: STEPS }, (_, i) => {
      const at = now - (now % STEP_MS) - (STEPS - 1 - i) * STEP_MS;
      return { at, ...countsOf(calls, String(at)) };
    }),
    rules: [...rules].map(([name, counts]) => ({ name, ...counts })),
    keys: total(history, now, 'keys').map(([outcome, rest, count]) => {
      const [key, name] = splitAtSpace(rest);
      return { name, key, shadow: outcome !== 'refused', count };
    }),
  };
}
