// A lease runs out in real time, so its renewal must not stop under a test's fake timers.
import { clearInterval, setInterval } from 'node:timers';
import { detached } from '../detached.js';
import type { Claim } from '../model/claim.js';
import { LEASE_MS } from '../model/settings.js';
import {
  andThen,
  type Clock,
  type CounterState,
  type MaybePromise,
  NO_CHARGE,
  type Store,
} from '../model/store.js';

const RENEW_AFTER_MS = LEASE_MS / 3;
const CHECK_INTERVAL_MS = 1000;

/**
 * The listener is called as soon as the store has been asked to take units back. A store keeps the
 * order of its operations, so a decision that is asked for now finds those units free.
 */
export type FreedListener = (claim: Claim, units: number) => void;

interface Slot {
  readonly claim: Claim;
  receipt: CounterState;
  renewedAt: number;
  /** The answer to a renewal that is under way will be the next receipt. */
  renewal: MaybePromise<void>;
}

/** Keeps the concurrency slots of this process, and renews their leases until they are released. */
export class Slots {
  /** Maps the state that granted a slot to that slot, in the order of their last renewals. */
  private readonly held = new Map<CounterState, Slot>();
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly store: Store,
    private readonly clock: Clock,
    private readonly onFreed: FreedListener,
  ) {}

  hold(claim: Claim, receipt: CounterState): void {
    this.held.set(receipt, { claim, receipt, renewedAt: this.clock(), renewal: undefined });
    this.timer ??= detached(() => setInterval(() => this.check(), CHECK_INTERVAL_MS).unref());
  }

  /** Frees the slot that this state granted, if it is still held. */
  release(granted: CounterState): MaybePromise<unknown> {
    const slot = this.held.get(granted);
    if (!slot) return;
    this.held.delete(granted);
    return andThen(slot.renewal, () => {
      const { claim, receipt } = slot;
      const released = this.store.apply(claim, { verb: 'amend', receipt, final: 0 });
      this.onFreed(claim, claim.quota.cost);
      return released;
    });
  }

  /** Call this before a slot is claimed, so that a jump of the clock cannot free a live one. */
  renewDue(): void {
    const now = this.clock();
    for (const [granted, slot] of this.held) {
      // The lease runs out in Redis even if our own clock is set back.
      if (Math.abs(now - slot.renewedAt) < RENEW_AFTER_MS) return;
      slot.renewedAt = now;
      this.held.delete(granted);
      this.held.set(granted, slot);
      slot.renewal ??= this.renew(granted, slot);
    }
  }

  close(): void {
    clearInterval(this.timer);
    this.timer = undefined;
    this.held.clear();
  }

  private check(): void {
    if (this.held.size === 0) this.close();
    else this.renewDue();
  }

  private renew(granted: CounterState, slot: Slot): MaybePromise<void> {
    const { claim, receipt } = slot;
    return andThen(this.store.apply(claim, { verb: 'renew', receipt, final: 0 }), (renewed) => {
      // Without an answer the lease may have moved, and the old receipt could free another's slot.
      slot.receipt = renewed ?? { ...receipt, chargeId: NO_CHARGE };
      slot.renewal = undefined;
      if (renewed?.chargeId === NO_CHARGE) this.held.delete(granted);
    });
  }
}
