import { TURN_RENEWAL_MS } from './turns.js';
import type { WaitingLine } from './waiting-line.js';

/** A sleeping line asks at least this often, to see the changes that other processes made. */
const MAX_SLEEP_MS = 950;
/** Other processes free their slots and turns without telling, so a line polls for them. */
const MIN_POLL_MS = 50;
/** An injected clock can jump at any moment. */
const INJECTED_CLOCK_POLL_MS = 20;
const MAX_POLLS_PER_SECOND = 2000;
/** A line lets this many polls pass before it takes the turn, so that others can take it first. */
const POLLS_BEFORE_TURN = 3;
const MAX_JITTER_MS = 20;

export interface PaceOptions {
  readonly clockIsInjected: boolean;
  /** Other processes use the same counters. */
  readonly shared: boolean;
}

/** Decides when a line asks the store again, and when it has waited long enough to take the turn. */
export class Pace {
  constructor(
    private readonly options: PaceOptions,
    private readonly lines: { readonly size: number },
  ) {}

  /** Gives the time between two polls. It is longer for a slow limit and when many lines poll. */
  pollMs(line: WaitingLine): number {
    if (this.options.clockIsInjected) return INJECTED_CLOCK_POLL_MS;
    const { budget, rule } = line.claim.quota;
    const forLimit = budget.leased ? 0 : Math.min(budget.window.ms, rule.settings.waitMs) / 100;
    const forLoad = (1000 * this.lines.size) / MAX_POLLS_PER_SECOND;
    return Math.min(Math.max(MIN_POLL_MS, forLimit, forLoad), MAX_SLEEP_MS);
  }

  /** Gives the time from which the line should hold the turn; Infinity if it needs none. */
  turnDueAt(line: WaitingLine): number {
    // A call that needs several units can starve even though it never loses a race.
    const mayStarve = line.outrun || line.awaitsRunningCalls || line.first!.claim.quota.need > 1;
    if (!this.options.shared || !mayStarve) return Infinity;
    return line.frontSince + POLLS_BEFORE_TURN * this.pollMs(line);
  }

  sleepMs(line: WaitingLine, now: number, turnHeldSince: number | undefined): number {
    const untilReady = line.readyAt - now;
    if (untilReady <= 0) return 0;
    if (this.options.clockIsInjected) return Math.min(untilReady, INJECTED_CLOCK_POLL_MS);
    if (!this.options.shared) return Math.min(untilReady, MAX_SLEEP_MS);
    const pollMs = this.pollMs(line);
    if (turnHeldSince !== undefined) {
      // A slot that is freed now stays idle until the holder asks, so its first polls are quick.
      const soon = Math.min(pollMs, Math.max(pollMs / 8, (now - turnHeldSince) / 4));
      return Math.min(untilReady, TURN_RENEWAL_MS, line.awaitsRunningCalls ? soon : Infinity);
    }
    const untilPoll = line.awaitsRunningCalls ? 0 : this.turnDueAt(line) - now;
    const nextPoll = Math.max(untilPoll, pollMs * (0.8 + 0.4 * Math.random()));
    // A line that lost the last race starts on time, and so ahead of the winner's jitter.
    const jitter = line.outrun ? 0 : Math.random() * Math.min(MAX_JITTER_MS, 2 + untilReady / 20);
    return Math.min(untilReady + jitter, nextPoll, MAX_SLEEP_MS);
  }
}
