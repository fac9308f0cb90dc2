import { clearInterval, setInterval } from 'node:timers';
import type { BeforeApplicationShutdown, OnModuleInit } from '@nestjs/common';
import { detached } from '../../core/detached.js';
import type { Outcome } from '../../core/model/events.js';
import type { Clock } from '../../core/model/store.js';
import { type DecisionEvent, ruleOutcomeAt } from '../../core/rule-outcome.js';
import type { Runtime } from '../../nest/runtime.js';
import type { Counts, Traffic } from '../api.js';
import { FleetHistory } from './fleet-history.js';
import { CAPACITIES, History, MINUTE_MS, minutesAt } from './history.js';
import { countsOf, noCounts, STEP_MS, summarise, type Summary } from './summary.js';
import { Tally } from './tally.js';

const FLUSH_MS = 1000;

function addCounts(tally: Tally, group: string | number, counts: Counts): void {
  for (const [outcome, count] of Object.entries(counts)) {
    if (count > 0) tally.add(`${outcome} ${group}`, count);
  }
}

/** Counts decisions in memory, and in the background adds them to those of the other instances. */
export class Statistics implements OnModuleInit, BeforeApplicationShutdown {
  private readonly clock: Clock;
  private readonly local = new History();
  private readonly fleet: FleetHistory | undefined;
  private timer: NodeJS.Timeout | undefined;
  private flushing: Promise<void> | undefined;
  // The counts of the current step are kept apart, so that an allowed call builds no text.
  private stepAt = 0;
  private calls = noCounts();
  private rules = new Map<string, Counts>();
  private keys = new Tally(CAPACITIES.keys);

  constructor({ options, reporter, shared }: Runtime) {
    this.clock = options.clock;
    this.fleet = shared && new FleetHistory(shared);
    reporter.listeners.push((event) => event.type === 'decision' && this.count(event));
  }

  onModuleInit(): void {
    if (!this.fleet) return;
    this.timer = detached(() => setInterval(() => void this.flush(), FLUSH_MS).unref());
  }

  /** Sends the last counts. At this stage of a shutdown the connection is still open. */
  async beforeApplicationShutdown(): Promise<void> {
    clearInterval(this.timer);
    await this.flushing;
    await this.flush();
  }

  /** Gives the fleet's figures, or this instance's if Redis cannot give them. */
  async summary(): Promise<Summary & Pick<Traffic, 'scope'>> {
    const now = this.clock();
    const shared = await this.fleet?.read(minutesAt(now));
    this.moveToHistories();
    return { scope: shared ? 'fleet' : 'instance', ...summarise(shared ?? this.local, now) };
  }

  private count(event: DecisionEvent): void {
    const now = this.clock();
    const stepAt = now - (now % STEP_MS);
    if (stepAt !== this.stepAt || this.rules.size > CAPACITIES.rules) {
      this.moveToHistories();
      this.stepAt = stepAt;
    }
    const { limits, allowed } = event.decision;
    let overall: Outcome = allowed ? 'allowed' : 'refused';
    for (let i = 0; i < limits.length; i++) {
      const outcome = ruleOutcomeAt(event, i);
      if (outcome === undefined) continue;
      const rule = event.rules[i]!;
      countsOf(this.rules, rule)[outcome]++;
      if (outcome === 'allowed') continue;
      if (allowed) overall = outcome;
      // A refusal during an outage says nothing about the caller.
      if (limits[i]!.reason === 'unavailable') continue;
      this.keys.add(`${outcome} ${event.keys[i]} ${rule}`, 1);
    }
    this.calls[overall]++;
  }

  private moveToHistories(): void {
    if (this.rules.size === 0) return;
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
    this.moveToHistories();
    return (this.flushing ??= this.fleet?.flush().finally(() => (this.flushing = undefined)));
  }
}
