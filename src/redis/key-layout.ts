import type { Claim } from '../core/model/claim.js';

/** The format is raised, with a migration, whenever stored data changes shape. */
const FORMAT = 'v1';

/** Gives the key value of data that is not a counter. No caller's key value has this form. */
export function sharedKeyValue(name: string): string {
  return `=${name}`;
}

/** Names the Redis keys of one app. The key value is the hash tag, so it alone picks the shard. */
export class KeyLayout {
  /** Every key name starts with this, which ends with the brace that opens the hash tag. */
  readonly start: string;

  /** `prefix` includes a client's `keyPrefix`. */
  constructor(readonly prefix: string) {
    this.start = `${prefix}:${FORMAT}:{`;
  }

  counter({ quota, key }: Claim): string {
    return `${this.start}${key}}:${quota.budget.id}`;
  }

  /** Names a key for tests of the server. It lies beside the counters of the key value `key`. */
  scratch(key: string): string {
    return `${this.start}${key}}:self-test`;
  }

  /** Names the key that shows whether the server of the key value `key` has kept its data. */
  mark(key: string): string {
    return `${this.start}${key}}:mark`;
  }

  shared(name: string): string {
    return `${this.start}${sharedKeyValue(name)}}`;
  }

  /** Gives the key value in a name of this layout. */
  keyValueOf(name: string): string {
    return name.slice(this.start.length, name.indexOf('}', this.start.length));
  }
}
