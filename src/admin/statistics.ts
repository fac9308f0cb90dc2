import { clearInterval, setInterval } from 'node:timers';
import type { BeforeApplicationShutdown, OnModuleInit } from '@nestjs/common';
import { type Outcome, outcomeOf, type RateLimitEvent } from '../core/model/events.js';
import type { Clock } from '../core/model/store.js';
import type { Runtime } from '../nest/runtime.js';
import { FleetHistory } from './fleet-history.js';
import { CAPACITIES, History, type Kind, MINUTE_MS, MINUTES, minutesAt } from './history.js';
import { Tally } from './tally.js';

const STEP_MS = 5000;
const STEPS = (MINUTES * MINUTE_MS) / STEP_MS;
const FLUSH_MS = 1000;

export type Counts = Record<Outcome, number>;

export interface Summary {
  /** `'instance'` in memory, and while Redis does not answer. */
  readonly scope: 'fleet' | 'instance';
  readonly stepMs: number;
  /** Oldest first. The last one is still under way. */
  readonly steps: (Counts & { at: number })[];
  readonly rules: (Counts & { name: string })[];
  /** The most refused first, with keys in stored form. */
  readonly keys: { name: string; key: string; shadow: boolean; count: number }[];
}

function noCounts(): Counts {
  return { allowed: 0, refused: 0, 'shadow-refused': 0 };
}

function countsOf(all: Map<string, Counts>, name: string): Counts {
  let counts = all.get(name);
  if (counts === undefined) all.set(name, (counts = noCounts()));
  return counts;
}

function splitAtSpace(text: string): [string, string] {
  const space = text.indexOf(' ');
  return [text.slice(0, space), text.slice(space + 1)];
}

function summarise(history: History, now: number, scope: Summary['scope']): Summary {
  const total = (kind: Kind): [Outcome, string, number][] => {
    const sum = new Tally(Infinity);
    for (const minute of minutesAt(now)) {
      for (const entry of history.minutes.get(minute)?.[kind].top() ?? []) sum.add(...entry);
    }
    return sum
      .top()
      .map(([member, count]) => [...(splitAtSpace(member) as [Outcome, string]), count]);
  };
  const grouped = (kind: Kind): Map<string, Counts> => {
    const groups = new Map<string, Counts>();
    for (const [outcome, group, count] of total(kind)) countsOf(groups, group)[outcome] = count;
    return groups;
  };
  const calls = grouped('calls');
  return {
    scope,
    stepMs: STEP_MS,
    steps: Array.from({ length: STEPS }, (_, i) => {
      const at = now - (now % STEP_MS) - (STEPS - 1 - i) * STEP_MS;
      return { at, ...countsOf(calls, String(at)) };
    }),
    rules: [...grouped('rules')].map(([name, counts]) => ({ name, ...counts })),
    keys: total('keys').map(([outcome, rest, count]) => {
      const [key, name] = splitAtSpace(rest);
      return { name, key, shadow: outcome !== 'refused', count };
    }),
  };
}

/** Counts decisions in memory, and in the background adds them to those of the other instances. */
export class Statistics implements OnModuleInit, BeforeApplicationShutdown {
  private readonly clock: Clock;
  private readonly local = new History();
  private readonly fleet: FleetHistory | undefined;
  private timer: NodeJS.Timeout | undefined;
  private flushing: Promise<void> | undefined;
  // The latest counts, all of one step, kept so that an allowed call builds no text.
  private stepAt = 0;
  private calls = noCounts();
  private rules = new Map<string, Counts>();
  private keys = new Tally(CAPACITIES.keys);

  constructor({ options, reporter, shared }: Runtime) {
    this.clock = options.clock;
    this.fleet = shared && new FleetHistory(shared);
    reporter.listeners.push((event) => this.count(event));
  }

  onModuleInit(): void {
    if (this.fleet) this.timer = setInterval(() => void this.flush(), FLUSH_MS).unref();
  }

  /** The connection is still open. */
  async beforeApplicationShutdown(): Promise<void> {
    clearInterval(this.timer);
    await this.flushing;
    await this.flush();
  }

  async summary(): Promise<Summary> {
    const now = this.clock();
    const shared = await this.fleet?.read(minutesAt(now));
    this.file();
    return shared ? summarise(shared, now, 'fleet') : summarise(this.local, now, 'instance');
  }

  private count(event: RateLimitEvent): void {
    if (event.type !== 'decision') return;
    const now = this.clock();
    const stepAt = now - (now % STEP_MS);
    if (stepAt !== this.stepAt || this.rules.size > CAPACITIES.rules) {
      this.file();
      this.stepAt = stepAt;
    }
    const { limits, allowed } = event.decision;
    let overall: Outcome = allowed ? 'allowed' : 'refused';
    for (let i = 0; i < limits.length; i++) {
      const limit = limits[i]!;
      const outcome = outcomeOf(limit);
      countsOf(this.rules, limit.name)[outcome]++;
      if (limit.allowed) continue;
      if (allowed) overall = outcome;
      // Not the caller's doing.
      if (limit.reason === 'unavailable') continue;
      this.keys.add(`${outcome} ${event.keys[i]} ${limit.name}`, 1);
    }
    this.calls[overall]++;
  }

  /** Moves the latest counts into the histories. */
  private file(): void {
    if (this.rules.size === 0) return;
    const addCounts = (tally: Tally, group: string | number, counts: Counts): void => {
      for (const [outcome, count] of Object.entries(counts)) {
        if (count > 0) tally.add(`${outcome} ${group}`, count);
      }
    };
    for (const history of this.fleet ? [this.local, this.fleet.unsent] : [this.local]) {
      const { calls, rules, keys } = history.at(Math.floor(this.stepAt / MINUTE_MS));
      addCounts(calls, this.stepAt, this.calls);
      for (const [name, counts] of this.rules) addCounts(rules, name, counts);
      for (const entry of this.keys.top()) keys.add(...entry);
    }
    this.calls = noCounts();
    this.rules = new Map();
    this.keys = new Tally(CAPACITIES.keys);
  }

  private flush(): Promise<void> | undefined {
    this.file();
    return (this.flushing ??= this.fleet?.flush().finally(() => (this.flushing = undefined)));
  }
}
