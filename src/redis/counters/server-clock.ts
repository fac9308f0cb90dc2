import type { Clock } from '../../core/model/store.js';

/** Keys must not expire in real time while a test's clock stands still. */
const INJECTED_CLOCK_EXTRA_LIFE_MS = 24 * 3600 * 1000;

export interface ServerClockOptions {
  readonly clock: Clock;
  /** The scripts take their time from `clock` instead of from Redis. */
  readonly usesOwnClock: boolean;
  readonly clockIsInjected: boolean;
}

/** Estimates the time by which one server's scripts count. */
export class ServerClock {
  readonly usesOwnClock: boolean;
  /** How much longer than needed a key is kept. */
  readonly extraLifeMs: number;
  private readonly clock: Clock;
  private offsetMs = 0;

  constructor({ clock, usesOwnClock, clockIsInjected }: ServerClockOptions) {
    this.clock = clock;
    this.usesOwnClock = usesOwnClock;
    this.extraLifeMs = clockIsInjected ? INJECTED_CLOCK_EXTRA_LIFE_MS : 0;
  }

  now(): number {
    return this.clock() + this.offsetMs;
  }

  /** Corrects the estimate with the time of a reply that has just arrived. */
  learn(storeTime: number): void {
    if (!this.usesOwnClock) this.offsetMs = storeTime - this.clock();
  }
}
