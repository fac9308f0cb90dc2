import { EvictionPriority, type TableEntry } from '../core/stores/key-table.js';
import type { Quota } from '../core/model/rule.js';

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
  private state = EvictionPriority.expired;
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

  priorityAt(now: number, windowMs: number): number {
    if (this.blockedUntil !== undefined && this.blockedUntil > now) return EvictionPriority.blocked;
    return this.used > 0 && this.drainedAt(windowMs) > now
      ? this.standing
      : EvictionPriority.expired;
  }

  abstract refresh(quota: Quota, now: number, deciding: boolean): void;
  abstract wait(quota: Quota, now: number, excess: number): number;
  abstract reset(quota: Quota, now: number): number;
  abstract charge(quota: Quota, now: number, units: number, held: number): number;
  abstract amend(quota: Quota, chargeId: number, change: number): boolean;
  protected abstract drainedAt(windowMs: number): number;
}
