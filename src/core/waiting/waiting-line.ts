import type { Claim } from '../model/claim.js';
import type { Quota } from '../model/rule.js';
import type { Clock, CounterState } from '../model/store.js';

/** A waiter is one call of a rule with `wait`, from its first try to its answer. */
export interface Waiter {
  readonly declared: readonly Claim[];
  /** These are the declared claims under the overrides that were in force at the last try. */
  claims: readonly Claim[];
  readonly arrivedAt: number;
  /** Waiters are numbered in order of arrival. */
  readonly serial: number;
  readonly resolve: (states: readonly CounterState[]) => void;
  readonly reject: (error: Error) => void;
  place: Place | undefined;
  /** While a try is under way, this resolves when its answer has had its effect. */
  asking: Promise<void> | undefined;
  /** The waiter's next answer is final. */
  lastTry: boolean;
  done: boolean;
}

/** A place is a waiter's link in the list of one line. */
export interface Place {
  readonly waiter: Waiter;
  readonly line: WaitingLine;
  /** The waiter needs this claim's cost from the line's counter. */
  readonly claim: Claim;
  /** The timer gives the waiter its last try when its `wait` is over. */
  readonly deadline: NodeJS.Timeout;
  ahead: Place | undefined;
  behind: Place | undefined;
}

/** A line holds the calls of this process that wait for one counter, in order of arrival. */
export class WaitingLine {
  first: Place | undefined = undefined;
  last: Place | undefined = undefined;
  size = 0;
  /** The time at which the first waiter should fit, or 0 if it should ask at once. */
  readyAt = 0;
  /** The time at which the first waiter came to the front. */
  frontSince = 0;
  /** The line waits for calls that still run, so it may move at any moment before `readyAt`. */
  awaitsRunningCalls = false;
  /** Another process took the units that the first waiter expected, or holds the turn. */
  outrun = false;
  /** The counter had this many free units at the line's last answer. */
  remaining = 0;
  /** This process has given back this many units since the line last asked. */
  freed = 0;
  private units = 0;
  private timer: NodeJS.Timeout | undefined = undefined;
  private endSleep: (() => void) | undefined = undefined;
  private wokenEarly = false;

  /** `claim` is that of the waiter who opened the line, and stands for its counter. */
  constructor(
    readonly id: string,
    readonly claim: Claim,
  ) {}

  /** Whether the line's first waiter arrived before this one. */
  isAheadOf({ serial }: Waiter): boolean {
    return this.first !== undefined && this.first.waiter.serial < serial;
  }

  /** A waiter who comes from another line goes ahead of those who arrived after it. */
  add(waiter: Waiter, claim: Claim, deadline: NodeJS.Timeout): Place {
    let ahead = this.isAheadOf(waiter) ? this.last : undefined;
    while (ahead && ahead.waiter.serial > waiter.serial) ahead = ahead.ahead;
    const behind = ahead ? ahead.behind : this.first;
    const place = { waiter, line: this, claim, deadline, ahead, behind };
    if (ahead) ahead.behind = place;
    else this.first = place;
    if (behind) behind.ahead = place;
    else this.last = place;
    this.size++;
    this.units += claim.quota.cost;
    return place;
  }

  remove({ ahead, behind, claim }: Place): void {
    if (ahead) ahead.behind = behind;
    else this.first = behind;
    if (behind) behind.ahead = ahead;
    else this.last = ahead;
    this.size--;
    this.units -= claim.quota.cost;
  }

  /** Notes that another waiter has come to the front. */
  startFront(now: number): void {
    this.frontSince = now;
    this.outrun = false;
  }

  /** Lists the first waiters whose costs fit into `units`, but at least one. */
  front(units: number): Waiter[] {
    const front: Waiter[] = [];
    for (let place = this.first; place; place = place.behind) {
      units -= place.claim.quota.cost;
      if (units < 0 && front.length > 0) break;
      front.push(place.waiter);
    }
    return front;
  }

  /** Gives the least time that a newcomer would wait. `clock` picks a calendar's period. */
  leastDelay({ budget, max, cost }: Quota, now: number, clock: Clock): number {
    if (budget.leased || this.awaitsRunningCalls) return 1;
    const untilFirst = Math.max(1, this.readyAt - now);
    const units = this.units + cost;
    if (budget.algorithm === 'token-bucket') {
      const readyWithFirst = Math.max(this.remaining, this.first?.claim.quota.cost ?? 0);
      return (
        untilFirst + Math.floor((Math.max(0, units - readyWithFirst) * budget.window.ms) / max)
      );
    }
    // While a line moves, what is left of the current window comes on top of the next.
    const furtherWindows = Math.max(0, Math.ceil((units - this.remaining) / max) - 1);
    const { start, end } = budget.window.periodAt(clock());
    return untilFirst + furtherWindows * (end - start);
  }

  /** Sleeps for `ms` or until `wake`. It uses the global timers, which tests can fake. */
  sleep(ms: number): Promise<void> | undefined {
    const skip = this.wokenEarly || ms <= 0;
    this.wokenEarly = false;
    if (skip) return undefined;
    return new Promise((resolve) => {
      this.endSleep = resolve;
      this.timer = setTimeout(() => this.wake(), ms);
    });
  }

  /** Ends the current sleep, or else skips the next one. */
  wake(): void {
    const { endSleep } = this;
    this.endSleep = undefined;
    this.wokenEarly = endSleep === undefined;
    clearTimeout(this.timer);
    endSleep?.();
  }
}
