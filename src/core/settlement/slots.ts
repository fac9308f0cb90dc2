import { clearInterval, setInterval } from 'node:timers';
import { LEASE_MS } from '../model/settings.js';
import { andThen, type Clock, NO_CHARGE, type CounterState, type Store } from '../model/store.js';
import { type Claim } from '../model/claim.js';

const RENEW_AFTER_MS = LEASE_MS / 3;
const CHECK_INTERVAL_MS = 1000;

interface Slot {
  readonly claim: Claim;
  readonly takenAt: number;
  receipt: CounterState;
  renewedAt: number;
  /** The renewal under way, whose answer is the next receipt. */
  renewal: Promise<void> | void;
}

/** The concurrency slots that this process holds. It renews their leases until they are released. */
export class Slots {
  /** By the state that took the slot; the longest unrenewed first. */
  private readonly held = new Map<CounterState, Slot>();
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly store: Store,
    private readonly clock: Clock,
  ) {}

  hold(claim: Claim, receipt: CounterState): void {
    const now = this.clock();
    this.held.set(receipt, { claim, receipt, takenAt: now, renewedAt: now, renewal: undefined });
    this.timer ??= setInterval(() => {
      if (this.held.size === 0) this.close();
      else this.renewDue();
    }, CHECK_INTERVAL_MS).unref();
  }

  /** Resolves to how long the slot was held, in milliseconds. */
  async release(taken: CounterState): Promise<number> {
    const slot = this.held.get(taken);
    if (!slot) return 0;
    this.held.delete(taken);
    if (slot.renewal) await slot.renewal;
    await this.store.apply(slot.claim, { verb: 'amend', receipt: slot.receipt, final: 0 });
    return this.clock() - slot.takenAt;
  }

  /** Also called before a slot is claimed, so that a jump of the clock cannot free a live one. */
  renewDue(): void {
    const now = this.clock();
    for (const [taken, slot] of this.held) {
      // The lease runs out in Redis even if our own clock is set back.
      if (Math.abs(now - slot.renewedAt) < RENEW_AFTER_MS) return;
      slot.renewedAt = now;
      this.held.delete(taken);
      this.held.set(taken, slot);
      slot.renewal ??= this.renew(taken, slot);
    }
  }

  close(): void {
    clearInterval(this.timer);
    this.timer = undefined;
    this.held.clear();
  }

  private renew(taken: CounterState, slot: Slot): Promise<void> | void {
    const { claim, receipt } = slot;
    return andThen(this.store.apply(claim, { verb: 'renew', receipt, final: 0 }), (renewed) => {
      // Unanswered, the lease may or may not have moved: using the old receipt could free another's.
      slot.receipt = renewed ?? { ...receipt, chargeId: NO_CHARGE };
      slot.renewal = undefined;
      if (renewed?.chargeId === NO_CHARGE) this.held.delete(taken);
    });
  }
}
