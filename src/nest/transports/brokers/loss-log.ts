import type { Log } from '../../../core/model/events.js';

const FIRST_DELAY_MS = 100;
const MAX_DELAY_MS = 10_000;
const DELAY_GROWTH = 5;

/** Logs lost events as errors, with a count. Lines come soon at first, and then every 10 s. */
export class LossLog {
  private readonly losses = new Map<string, { count: number; readonly cause: string }>();
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly log: Log) {}

  /** Counts one event of a handler. A line gives the `cause` of the first event that it counts. */
  add(handler: string, cause: string): void {
    const loss = this.losses.get(handler);
    if (loss) loss.count++;
    else this.losses.set(handler, { count: 1, cause });
    if (!this.timer) this.flushAfter(FIRST_DELAY_MS);
  }

  /** Logs all that is counted. The next loss is again logged soon. */
  flush(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    for (const [handler, { count, cause }] of this.losses) {
      const events = count === 1 ? '1 event was' : `${count} events were`;
      this.log.error(`${events} lost by ${handler}. ${cause}`);
    }
    this.losses.clear();
  }

  private flushAfter(delayMs: number): void {
    this.timer = setTimeout(() => {
      const hadLosses = this.losses.size > 0;
      this.flush();
      if (hadLosses) this.flushAfter(Math.min(delayMs * DELAY_GROWTH, MAX_DELAY_MS));
    }, delayMs);
    // The first line is worth waiting for, even in a process that has nothing else left to do.
    if (delayMs > FIRST_DELAY_MS) this.timer.unref();
  }
}
