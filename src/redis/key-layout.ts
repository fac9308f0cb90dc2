import type { Claim } from '../core/store.js';

/** Raised, with a migration, whenever stored data changes shape. See docs/guarantees.md. */
const FORMAT = 'v1';

/** Names the Redis keys of one app. The key value is the hash tag, so it alone picks the slot. */
export class KeyLayout {
  private readonly start: string;

  constructor(prefix: string) {
    this.start = `${prefix}:${FORMAT}:{`;
  }

  counter({ terms, key }: Claim): string {
    return `${this.start}${key}}:${terms.budget.id}`;
  }

  /** In the slot of the counters of `key`. */
  scratch(key: string): string {
    return `${this.start}${key}}:self-test`;
  }

  /** For data that is not a counter. No key value starts with `=`. */
  shared(name: string): string {
    return `${this.start}=${name}}`;
  }
}
