import { clearTimeout, setTimeout } from 'node:timers';
import { detached } from '../detached.js';
import type { LossCause, Reporter } from './events.js';

/** Losses of one cause within this time are told together. */
const GATHER_MS = 1000;

const EXPLANATIONS: Record<LossCause, string> = {
  shutdown: 'had not reached Redis when the app closed during an outage',
  overflow: 'did not fit into memory during an outage. Raise maxMemoryKeys',
  'no-reply': 'got no reply from Redis, which may or may not have them',
  'no-limits': 'named a rule under which their key has no known limits. Pass limits to charge',
  'data-gone':
    'that this process had stored may be gone: Redis has lost its data, with all counters, blocks ' +
    'and overrides. Turn its persistence on',
};

/** Some charges and refunds, as a `loss` event counts them. */
export class Tally {
  constructor(
    public count = 0,
    public units = 0,
    public refunds = 0,
  ) {}

  include({ count, units, refunds }: Tally): void {
    this.count += count;
    this.units += units;
    this.refunds += refunds;
  }
}

/** Tells the log and `onEvent` of the usage that Redis does not have. */
export class Losses {
  /** What Redis has confirmed to this process, since it last lost its data. */
  private stored = new Tally();
  /** What is on its way to Redis, and is lost if the app closes first. */
  private readonly owed = new Set<Tally>();
  private readonly untold = new Map<LossCause, Tally>();
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly reporter: Reporter) {}

  noteStored(units: number): void {
    this.stored.count++;
    this.stored.units += units;
  }

  /** Follow this with `settle`. */
  owe(tally: Tally): void {
    this.owed.add(tally);
  }

  /** Ends what was owed. With a `cause`, it has not arrived. */
  settle(tally: Tally, cause?: LossCause): void {
    if (this.owed.delete(tally) && cause) this.add(tally, cause);
  }

  add(tally: Tally, cause: LossCause): void {
    if (tally.count === 0 && tally.refunds === 0) return;
    this.untold.getOrInsert(cause, new Tally()).include(tally);
    this.timer ??= detached(() => setTimeout(() => this.tellAll(), GATHER_MS).unref());
  }

  noteDataGone(): void {
    this.tell(this.stored, 'data-gone');
    this.stored = new Tally();
  }

  /** Gives up all that is still owed, and tells what is untold. */
  close(): void {
    for (const tally of this.owed) this.settle(tally, 'shutdown');
    this.tellAll();
  }

  private tellAll(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    for (const [cause, tally] of this.untold) this.tell(tally, cause);
    this.untold.clear();
  }

  private tell({ count, units, refunds }: Tally, cause: LossCause): void {
    const andRefunds = refunds > 0 ? ` and ${refunds} refund(s)` : '';
    const amount = `${count} charge(s) of ${units} unit(s)${andRefunds}`;
    this.reporter.log.error(`Usage was lost. ${amount} ${EXPLANATIONS[cause]}.`);
    this.reporter.emit({ type: 'loss', cause, count, units, refunds });
  }
}
