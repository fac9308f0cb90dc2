import { performance } from 'node:perf_hooks';
import { clearInterval, setInterval } from 'node:timers';
import { detached } from '../../core/detached.js';

/** Background work that starts just before this is over within the promised ten seconds. */
const IDLE_AFTER_MS = 7000;
const BEAT_MS = 250;

/** Knows whether the process has used the limiter lately. Background work runs only then. */
export class Activity {
  private readonly listeners: (() => void)[] = [];
  private notedAt = -Infinity;
  private notedSinceBeat = false;
  private timer: NodeJS.Timeout | undefined;
  private closed = false;

  get isIdle(): boolean {
    return performance.now() - this.notedAt > IDLE_AFTER_MS;
  }

  /** Every call comes through here, so only the first after each beat reads the clock. */
  note(): void {
    if (this.notedSinceBeat || this.closed) return;
    this.notedSinceBeat = true;
    this.notedAt = performance.now();
    this.timer ??= detached(() => setInterval(() => this.beat(), BEAT_MS).unref());
  }

  /** Calls `listener` four times a second, except while the process is idle. */
  onBeat(listener: () => void): void {
    this.listeners.push(listener);
  }

  close(): void {
    this.closed = true;
    clearInterval(this.timer);
  }

  private beat(): void {
    this.notedSinceBeat = false;
    if (this.isIdle) {
      clearInterval(this.timer);
      this.timer = undefined;
    } else for (const listener of this.listeners) listener();
  }
}
