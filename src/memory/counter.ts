import type { Quota } from '../core/model/rule.js';
import type { Window } from '../core/model/window.js';
import { EvictionPriority, type TableEntry } from '../core/stores/key-table.js';

/** The part of a counter that only blocks need. Most keys do without it. */
interface BlockState {
  pending: number;
  blockedUntil: number | undefined;
}

/**
 * One key's count. A subclass is one algorithm, and has the functions of its twin in
 * lua/algorithms/. Times are milliseconds on the store's clock. Each field costs every key 8 bytes.
 */
export abstract class Counter implements TableEntry {
  used = 0;
  /** The `max` of the last charge. */
  max = 0;
  /** It is 0 until the first charge. */
  generation = 0;
  /** The priority that the last decision gave this key. */
  priority = EvictionPriority.expired;
  private blockState: BlockState | undefined = undefined;

  /** The part of `used` that may still be given back, and so cannot start a block. */
  get pending(): number {
    return this.blockState?.pending ?? 0;
  }

  set pending(pending: number) {
    if (this.blockState) this.blockState.pending = pending;
    else if (pending !== 0) this.blockState = { pending, blockedUntil: undefined };
  }

  /** This stays set until the first charge after the block, so retries cannot start a second one. */
  get blockedUntil(): number | undefined {
    return this.blockState?.blockedUntil;
  }

  set blockedUntil(blockedUntil: number | undefined) {
    if (this.blockState) this.blockState.blockedUntil = blockedUntil;
    else if (blockedUntil !== undefined) this.blockState = { pending: 0, blockedUntil };
  }

  /** The time until the key's block ends; 0 if it has none. */
  blockedMs(now: number): number {
    const { blockedUntil } = this;
    return blockedUntil !== undefined && blockedUntil > now ? blockedUntil - now : 0;
  }

  priorityAt(now: number, window: Window): number {
    if (this.blockedMs(now) > 0) return EvictionPriority.blocked;
    if (this.used > 0 && this.drainedAt(window.ms) > now) return this.priority;
    return (this.keptUntil?.(window) ?? 0) > now
      ? EvictionPriority.ended
      : EvictionPriority.expired;
  }

  /** Gives a counter that can be advanced without changing this one. It shares any log with it. */
  copy(): this {
    const copy = Object.assign(Object.create(Object.getPrototypeOf(this) as object), this) as this;
    copy.blockState &&= { ...copy.blockState };
    return copy;
  }

  /** Lets go of the units that have left by `now`. */
  abstract advance(quota: Quota, now: number): void;

  /** Takes on what a new call's quota changes about the units that are already counted. */
  adopt?(quota: Quota): void;

  /** Whether units that were spent at the earlier `time` are still to be counted. */
  abstract stillCounts(quota: Quota, now: number, time: number): boolean;

  /** Adds units that were spent at `time`, of which `held` are pending. Returns the charge's id. */
  abstract charge(quota: Quota, time: number, units: number, held: number): number;

  /** Changes a charge by `difference` units and confirms it. Returns false if it has left. */
  abstract amend(quota: Quota, now: number, chargeId: number, difference: number): boolean;

  /** The time until this many of the used units are free again. */
  abstract timeUntilFree(quota: Quota, now: number, units: number): number;

  /** The time at which the last of the used units is free again. */
  protected abstract drainedAt(windowMs: number): number;

  /** The time until which the counter matters although its units are free. */
  protected keptUntil?(window: Window): number;
}
