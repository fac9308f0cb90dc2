import { clearInterval, setInterval } from 'node:timers';

const TICKS = 10;

/** Something that Redis has yet to answer. */
export interface Watched {
  /** Set by the watchdog, as is `position`. */
  dueTick: number;
  position: number;
  onTimeout(error: Error): void;
}

/**
 * Times out calls to Redis with one timer. It counts ticks, not time: a blocked event loop misses
 * its ticks, so only time in which a reply could have been read is held against Redis.
 */
export class Watchdog {
  /** Not a Set, whose discarded tables keep answered calls alive through young collections. */
  private readonly watched: Watched[] = [];
  private readonly tickMs: number;
  private readonly ticksAllowed: number;
  private tick = 0;
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly timeoutMs: number) {
    // Each tick comes up to a millisecond late.
    this.tickMs = Math.max(1, Math.floor(timeoutMs / TICKS) - 1);
    this.ticksAllowed = Math.max(2, Math.floor(timeoutMs / (this.tickMs + 1)));
  }

  watch(call: Watched): void {
    call.dueTick = this.tick + this.ticksAllowed;
    call.position = this.watched.push(call) - 1;
    this.timer ??= setInterval(() => this.check(), this.tickMs);
  }

  /** False if it has timed out already. */
  release(call: Watched): boolean {
    const { watched } = this;
    if (watched[call.position] !== call) return false;
    const last = watched.pop()!;
    if (last !== call) watched[(last.position = call.position)] = last;
    return true;
  }

  /** Rejects if `work` takes too long, after calling `cancel`. */
  limit<T>(work: Promise<T>, cancel?: () => void): Promise<T> {
    return new Promise((resolve, reject) => {
      const call: Watched = {
        dueTick: 0,
        position: 0,
        onTimeout: (error) => {
          cancel?.();
          reject(error);
        },
      };
      this.watch(call);
      work.finally(() => this.release(call)).then(resolve, reject);
    });
  }

  /** Stops the timer unless a call still needs it. */
  rest(): void {
    if (this.watched.length > 0) return;
    clearInterval(this.timer);
    this.timer = undefined;
  }

  private check(): void {
    this.rest();
    this.tick++;
    for (const call of this.watched.filter(({ dueTick }) => dueTick <= this.tick)) {
      this.release(call);
      call.onTimeout(new Error(`no answer within ${this.timeoutMs} ms`));
    }
  }
}
