import { LRUCache } from 'lru-cache';
import type { SharedData } from '../../nest/open-store.js';
import type { KeyRow, Subject } from '../api.js';
import { files } from '../assets.generated.js';
import { idOf, maskKey } from './masking.js';

const ID = /^[\w-]{27}$/;
/** An id works on other instances for this long after its key was last looked up or changed. */
const SHARED_LIFE_MS = 15 * 60_000;

/** Remembers which stored key each id stands for, so that the page never needs the key itself. */
export class ShownKeys {
  private readonly keys = new LRUCache<string, string>({ max: 2000 });

  constructor(private readonly shared: SharedData | undefined) {}

  /** `key` is in stored form. */
  rowOf(name: string, key: string): KeyRow {
    const id = idOf(name, key);
    this.keys.set(id, key);
    return { name, key: maskKey(key), id };
  }

  /** A `key` of `''` stands for all keys of the rule. */
  subjectOf(name: string, key: string): Subject {
    return key === '' ? { name, key: null, id: null } : this.rowOf(name, key);
  }

  /** Makes ids known to the other instances, since the operator's next request may reach any. */
  async share(rows: readonly KeyRow[]): Promise<void> {
    const ids = rows.map(({ id }) => id).filter((id) => this.keys.has(id));
    await this.run(ids, [String(SHARED_LIFE_MS), ...ids.map((id) => this.keys.get(id)!)]);
  }

  async find(name: string, id: string): Promise<string | undefined> {
    if (!ID.test(id)) return undefined;
    const key = this.keys.get(id) ?? (await this.run([id], []));
    return typeof key === 'string' && idOf(name, key) === id ? key : undefined;
  }

  /** While Redis is down, an id works only on the instance that showed it, or through its list. */
  private async run(ids: readonly string[], args: string[]): Promise<unknown> {
    const suffixes = ids.map((id) => `:${id}`);
    return this.shared?.run(files['shown-keys.lua'], 'shown', suffixes, args).catch(() => {});
  }
}
