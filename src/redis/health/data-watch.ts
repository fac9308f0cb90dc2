import { randomUUID } from 'node:crypto';
import type { Losses } from '../../core/model/losses.js';
import { files } from '../lua.generated.js';
import type { RedisParts } from '../redis-parts.js';
import { scriptOf } from '../scripts.js';

const MARK = scriptOf(files['server/mark.lua']);
const CHECK_EVERY_MS = 1000;
/** A mark is kept this long after a process has last renewed it. */
const MARK_LIFE_MS = 400 * 86_400_000;
const RENEW_EVERY_MS = 86_400_000;

interface Mark {
  readonly key: string;
  /** It is undefined until the server has answered once. */
  id?: string;
  renewAt: number;
  isBeingRead: boolean;
}

/**
 * Notices that a server has lost its data. Each one holds a mark with a random id, which the first
 * process to miss it writes anew.
 */
export class DataWatch {
  private marks: Mark[] = [];
  private checkedAt = -Infinity;

  constructor(
    private readonly parts: RedisParts,
    private readonly losses: Losses,
  ) {}

  /** Checks if that is due. */
  poll(): void {
    if (performance.now() - this.checkedAt >= CHECK_EVERY_MS) void this.check();
  }

  /** It never rejects. */
  async check(): Promise<void> {
    const { partitions, layout } = this.parts;
    this.checkedAt = performance.now();
    // A Cluster's shards are known only once it has answered.
    if (this.marks.every(({ id, isBeingRead }) => id === undefined && !isBeingRead)) {
      const keys = partitions.keyOnEachShard().map((key) => layout.mark(key));
      this.marks = keys.map((key) => ({ key, renewAt: 0, isBeingRead: false }));
    }
    const changed = await Promise.all(this.marks.map((mark) => this.hasChanged(mark)));
    if (changed.includes(true)) this.losses.noteDataGone();
  }

  private async hasChanged(mark: Mark): Promise<boolean> {
    if (mark.isBeingRead) return false;
    const { connection } = this.parts;
    const { key, id: known } = mark;
    mark.isBeingRead = true;
    try {
      const isFresh = performance.now() < mark.renewAt;
      if (isFresh && (await connection.readField(key, 'id')) === known) return false;
      const request = { script: MARK, keys: [key], args: [randomUUID(), String(MARK_LIFE_MS)] };
      mark.id = String(await connection.ask(request, connection.slotOf(key)));
      mark.renewAt = performance.now() + RENEW_EVERY_MS;
      return known !== undefined && mark.id !== known;
    } catch {
      // The store reports the outage, and its end brings another check.
      return false;
    } finally {
      mark.isBeingRead = false;
    }
  }
}
