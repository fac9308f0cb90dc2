import type { Claim } from '../core/model/claim.js';

/** Raised, with a migration, whenever stored data changes shape. See docs/guarantees.md. */
const FORMAT = 'v1';

/** The key value of data that is not a counter. No caller's key value has this form. */
export function sharedKeyValue(name: string): string {
  return `=${name}`;
}

/** Names the Redis keys of one app. The key value is the hash tag, so it alone picks the slot. */
export class KeyLayout {
  /** Every key name starts with this, which ends with the brace that opens the hash tag. */
  readonly start: string;

  constructor(prefix: string) {
    this.start = `${prefix}:${FORMAT}:{`;
  }

  counter({ quota, key }: Claim): string {
    return `${this.start}${key}}:${quota.budget.id}`;
  }

  /** In the slot of the counters of `key`. */
  scratch(key: string): string {
    return `${this.start}${key}}:self-test`;
  }

  shared(name: string): string {
    return `${this.start}${sharedKeyValue(name)}}`;
  }
}
