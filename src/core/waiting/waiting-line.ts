import { clearTimeout, setTimeout } from 'node:timers';
import type { Claim } from '../model/claim.js';
import type { CounterState } from '../model/store.js';
import type { Quota } from '../model/rule.js';

export interface Waiter {
  readonly declared: readonly Claim[];
  /** `declared` under the overrides in force at its last try. */
  claims: readonly Claim[];
  readonly arrivedAt: number;
  readonly resolve: (states: readonly CounterState[]) => void;
  line?: WaitingLine;
  /** What it needs from the counter of its line. */
  units: number;
  deadline: number;
  timer?: NodeJS.Timeout;
  /** The store has its question. */
  asking: boolean;
  /** Its next answer is final. */
  lastTry: boolean;
  done: boolean;
}

/** The callers that wait for one counter, in order of arrival. */
export class WaitingLine {
  readonly waiters = new Set<Waiter>();
  /** What the waiters need in all. */
  units = 0;
  /** When the first waiter is expected to fit, by the limiter's clock. */
  readyAt = 0;
  /** Free units at the last admission. That many can be asked for at once. */
  remaining = 0;
  /** The first waiter woke on time, and another process had been quicker. */
  outrun = false;
  private timer: NodeJS.Timeout | undefined;
  private rouse: (() => void) | undefined;
  /** A wake-up that came while it was not asleep. */
  private missedWakeMs: number | undefined;

  constructor(readonly id: string) {}

  get first(): Waiter | undefined {
    return this.waiters.values().next().value;
  }

  /** The waiters at the front that should fit now; at least one. */
  front(): Waiter[] {
    const front: Waiter[] = [];
    let units = 0;
    for (const waiter of this.waiters) {
      units += waiter.units;
      if (front.length > 0 && units > this.remaining) break;
      front.push(waiter);
    }
    return front;
  }

  /** The earliest that a newcomer with these quota could be admitted, in milliseconds from `now`. */
  leastDelay({ budget, max, cost }: Quota, now: number): number {
    if (budget.leased) return 1;
    const untilFirst = Math.max(1, this.readyAt - now);
    const units = this.units + cost;
    if (budget.algorithm === 'token-bucket') {
      const behindFirst = Math.max(0, units - Math.max(this.remaining, this.first?.units ?? 0));
      return untilFirst + Math.floor((behindFirst * budget.window.ms) / max);
    }
    // While a line moves, what is left of the current window comes on top of the next.
    return (
      untilFirst + Math.max(0, Math.ceil((units - this.remaining) / max) - 1) * budget.window.ms
    );
  }

  sleep(ms: number): Promise<void> | undefined {
    const delayMs = this.missedWakeMs ?? ms;
    this.missedWakeMs = undefined;
    if (delayMs <= 0) return undefined;
    return new Promise((resolve) => {
      this.rouse = () => {
        this.rouse = undefined;
        resolve();
      };
      this.timer = setTimeout(this.rouse, delayMs);
    });
  }

  /** Replaces what is left of its sleep by `delayMs`. */
  wake(delayMs: number): void {
    if (!this.rouse) {
      this.missedWakeMs = delayMs;
      return;
    }
    clearTimeout(this.timer);
    if (delayMs === 0) this.rouse();
    else this.timer = setTimeout(this.rouse, delayMs);
  }
}
