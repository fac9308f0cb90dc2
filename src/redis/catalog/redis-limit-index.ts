import { type LimitIndexStore, MAX_LISTS_PER_KEY } from '../../core/catalog/limit-index.js';
import { escapeText, hashText } from '../../core/model/key.js';
import { files } from '../lua.generated.js';
import type { RedisContext } from '../redis-context.js';
import { scriptOf } from '../scripts.js';
import { readHash } from './hashes.js';

const WRITE_LIMITS = scriptOf(files['catalog/write-limits.lua']);

/** Keeps the index of a key's limits in a hash beside its counters. */
export class RedisLimitIndex implements LimitIndexStore {
  constructor(private readonly context: RedisContext) {}

  async write(name: string, key: string, id: string, list: string, forMs: number): Promise<void> {
    const args = [hashText(id), list, String(forMs), String(MAX_LISTS_PER_KEY)];
    await this.context.run(WRITE_LIMITS, [this.indexOf(name, key)], args);
  }

  async read(name: string, key: string): Promise<string[]> {
    const index = await readHash(this.context, this.indexOf(name, key)).catch((error: unknown) => {
      // A process that only charges by name has no other call by which to notice a dead connection.
      this.context.noteFailure(key, error);
      throw error;
    });
    return [...index.values()]
      .sort((a, b) => parseInt(b, 10) - parseInt(a, 10))
      .map((value) => value.slice(value.indexOf(' ') + 1));
  }

  private indexOf(name: string, key: string): string {
    return `${this.context.layout.start}${key}}:${escapeText(name)}:limits`;
  }
}
