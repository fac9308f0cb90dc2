import type { SharedData } from '../../nest/open-store.js';
import { files } from '../assets.generated.js';
import { CAPACITIES, History, type Kind, KINDS, MINUTE_MS, MINUTES } from './history.js';

/** This batch size keeps one script call far below a millisecond. */
const MEMBERS_PER_CALL = 25;
const LIFE_MS = (MINUTES + 1) * MINUTE_MS;

/** Keeps the tallies of all instances in Redis. */
export class FleetHistory {
  /** These counts of this process have not been sent yet. */
  unsent = new History();
  /** After a failure, a flush sends its counts only once a probe has succeeded. */
  private failing = false;

  constructor(private readonly shared: SharedData) {}

  /** Never rejects. Counts whose write failed are dropped, since Redis may have added them. */
  async flush(): Promise<void> {
    try {
      if (this.failing || this.shared.context.outages().length > 0) await this.run(0, 'calls');
      this.failing = false;
      const { minutes } = this.unsent;
      this.unsent = new History();
      for (const [minute, tallies] of minutes) {
        await Promise.all(KINDS.map((kind) => this.add(minute, kind, tallies[kind].top())));
      }
    } catch {
      this.failing = true;
    }
  }

  /** Gives undefined if Redis does not answer. */
  async read(minutes: readonly number[]): Promise<History | undefined> {
    const history = new History();
    try {
      // The minutes are read one after another, so that decisions get their turn in between.
      for (const minute of minutes) {
        const replies = await Promise.all(KINDS.map((kind) => this.run(minute, kind)));
        KINDS.forEach((kind, index) => {
          const pairs = replies[index] as string[];
          const tally = history.at(minute)[kind];
          for (let i = 0; i < pairs.length; i += 2) tally.add(pairs[i]!, Number(pairs[i + 1]));
        });
      }
      return history;
    } catch {
      this.failing = true;
      return undefined;
    }
  }

  private async add(minute: number, kind: Kind, counts: [string, number][]): Promise<void> {
    for (let i = 0; i < counts.length; i += MEMBERS_PER_CALL) {
      await this.run(minute, kind, counts.slice(i, i + MEMBERS_PER_CALL).flat());
    }
  }

  private run(minute: number, kind: Kind, pairs: (string | number)[] = []): Promise<unknown> {
    const args = [CAPACITIES[kind], LIFE_MS, ...pairs].map(String);
    return this.shared.run(files['statistics.lua'], 'statistics', [`:${minute}:${kind}`], args);
  }
}
