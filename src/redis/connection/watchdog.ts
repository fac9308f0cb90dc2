import { clearInterval, setInterval } from 'node:timers';
import { detached } from '../../core/detached.js';

const TICKS_PER_TIMEOUT = 10;

/** Something that Redis has yet to answer. The watchdog sets both numbers. */
export interface Watched {
  dueMs: number;
  position: number;
  onTimeout(): void;
}

/**
 * Times out calls to Redis with one timer. It counts ticks, not time: a blocked event loop misses
 * its ticks, so only time in which a reply could have been read is held against Redis.
 */
export class Watchdog {
  /** The time that the ticks so far stand for. It stands still while nothing is watched. */
  elapsedMs = 0;
  /** A Set would keep answered calls alive in its discarded tables, which slows the collector. */
  private readonly watched: Watched[] = [];
  private readonly tickMs: number;
  private timer: NodeJS.Timeout | undefined;

  constructor(timeoutMs: number) {
    this.tickMs = Math.max(2, Math.floor(timeoutMs / TICKS_PER_TIMEOUT));
  }

  watch(call: Watched, ms: number): void {
    // The first tick may come at once, so a call gets at least two.
    call.dueMs = this.elapsedMs + Math.max(ms, 2 * this.tickMs);
    call.position = this.watched.push(call) - 1;
    // Each tick comes up to a millisecond late.
    this.timer ??= detached(() => setInterval(() => this.tick(), this.tickMs - 1));
  }

  /** Gives false if the call is not watched, as after its timeout. */
  release(call: Watched): boolean {
    const { watched } = this;
    if (watched[call.position] !== call) return false;
    const last = watched.pop()!;
    if (last !== call) {
      last.position = call.position;
      watched[call.position] = last;
    }
    return true;
  }

  /** Settles as `work` does, or rejects after `ms`. */
  limit<T>(work: Promise<T>, ms: number, message: string): Promise<T> {
    return new Promise((resolve, reject) => {
      const call: Watched = { dueMs: 0, position: 0, onTimeout: () => reject(new Error(message)) };
      this.watch(call, ms);
      work.finally(() => this.release(call)).then(resolve, reject);
    });
  }

  /** Times out all that is still watched. */
  close(): void {
    for (const call of this.watched.splice(0)) call.onTimeout();
    this.stopTimer();
  }

  private stopTimer(): void {
    clearInterval(this.timer);
    this.timer = undefined;
  }

  private tick(): void {
    if (this.watched.length === 0) return this.stopTimer();
    this.elapsedMs += this.tickMs;
    // A call times out at the last tick before it is due, so that it does not wait longer.
    const nextTickMs = this.elapsedMs + this.tickMs;
    for (const call of this.watched.filter(({ dueMs }) => dueMs < nextTickMs)) {
      if (this.release(call)) call.onTimeout();
    }
  }
}
