import { Standing, type TableEntry } from '../core/key-table.js';
import type { Terms } from '../core/store.js';

const STANDING_BITS = 3;

/**
 * One key's count under some algorithm. The methods are the parts of a step in lua/step.lua.
 * Every field costs 8 bytes for each key, so there are few.
 */
export abstract class Counter implements TableEntry {
  used = 0;
  /** The `max` of the last charge. */
  max = 0;
  /** `generation` and `standing` in one small integer. */
  private state = Standing.expired;
  /** What only rules with `block` need. */
  private blocking: { pending: number; until: number | undefined } | undefined = undefined;

  get generation(): number {
    return this.state >> STANDING_BITS;
  }

  set generation(generation: number) {
    this.state = (generation << STANDING_BITS) | this.standing;
  }

  /** As of its last decision. */
  get standing(): number {
    return this.state & ((1 << STANDING_BITS) - 1);
  }

  set standing(standing: number) {
    this.state += standing - this.standing;
  }

  /** The part of `used` that may still be given back. */
  get pending(): number {
    return this.blocking?.pending ?? 0;
  }

  set pending(pending: number) {
    if (this.blocking) this.blocking.pending = pending;
    else if (pending !== 0) this.blocking = { pending, until: undefined };
  }

  /** Stays set after the block has ended, until the next charge. */
  get blockedUntil(): number | undefined {
    return this.blocking?.until;
  }

  set blockedUntil(until: number | undefined) {
    if (this.blocking) this.blocking.until = until;
    else if (until !== undefined) this.blocking = { pending: 0, until };
  }

  standingAt(now: number, windowMs: number): number {
    if (this.blockedUntil !== undefined && this.blockedUntil > now) return Standing.blocked;
    return this.used > 0 && this.drainedAt(windowMs) > now ? this.standing : Standing.expired;
  }

  abstract refresh(terms: Terms, now: number, deciding: boolean): void;
  abstract wait(terms: Terms, now: number, excess: number): number;
  abstract reset(terms: Terms, now: number): number;
  abstract charge(terms: Terms, now: number, units: number, held: number): number;
  abstract amend(terms: Terms, mark: number, change: number): boolean;
  protected abstract drainedAt(windowMs: number): number;
}
