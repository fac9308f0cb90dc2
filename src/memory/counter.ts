import { Standing, type TableEntry } from '../core/key-table.js';
import type { Terms } from '../core/store.js';

/**
 * One key's count under some algorithm. The methods are the parts of a step in lua/prelude.lua.
 * Every field costs 8 bytes for each key, so there are few.
 */
export abstract class Counter implements TableEntry {
  used = 0;
  /** The part of `used` that may still be given back. */
  pending = 0;
  generation = 0;
  /** The `max` of the last charge. */
  max = 0;
  /** Stays set after the block has ended, until the next charge. */
  blockedUntil: number | undefined = undefined;
  /** As of its last decision. */
  standing = Standing.expired;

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
