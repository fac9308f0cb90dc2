import type { Claim } from '../../model/claim.js';
import type { CounterState } from '../../model/store.js';

/** Units that were charged ahead in one operation. */
export class Fetch {
  /** The store has not answered yet. */
  pending = true;
  /** The receipt is undefined until the store has granted the units. */
  receipt: CounterState | undefined = undefined;
  /** The units that calls may still take. */
  free = 0;
  /** The granted units that no admitted call has got: free, set aside for a call, or returned. */
  unspent = 0;
  /** The units that have been sent back to the store. */
  returned = 0;
  /** The time from asking for which the units may be spent. */
  lifeMs = 0;
  /** The fetch's free units have gone back, or will as soon as they arrive. */
  closed = false;
  timer: NodeJS.Timeout | undefined = undefined;
  private readonly askedAtMonotonic = performance.now();

  /** `askedAt` is by the limiter's clock. */
  constructor(
    readonly claim: Claim,
    readonly askedAt: number,
  ) {}

  /** The real time since the units were asked for. */
  get elapsedMs(): number {
    return performance.now() - this.askedAtMonotonic;
  }
}

/** Gives the units that an answer of the store counts as spent, though no call has got them. */
export type Surplus = () => number;

export const NO_SURPLUS: Surplus = () => 0;

/** The surplus for a question that is asked now. What is returned later still shows in its answer. */
export function surplusOf(fetches: readonly Fetch[]): Surplus {
  if (fetches.length === 0) return NO_SURPLUS;
  const returned = fetches.reduce((sum, fetch) => sum + fetch.returned, 0);
  return () => fetches.reduce((sum, fetch) => sum + fetch.unspent, -returned);
}
