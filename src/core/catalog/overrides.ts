import type { Claim } from '../model/claim.js';
import type { Clock } from '../model/store.js';

/** A key that was blocked by hand. */
export interface Block {
  /** The rule's name. */
  readonly name: string;
  /** The key in stored form. */
  readonly key: string;
  /** The end, by the limiter's clock. */
  readonly until: number;
}

/** A `max` that was set by hand. `key` is `''` for the whole rule, and `until` may be Infinity. */
export interface Override extends Block {
  readonly max: number;
}

/**
 * Keeps overrides and manual blocks where every instance finds them, and keeps this process's
 * `Overrides` up to date. A write resolves once it shows there, and rejects if it was not stored.
 */
export interface OverrideStore {
  /** It is false after a boot without Redis, until all that is stored has been read once. */
  readonly isLoaded: boolean;
  /** `max: null` removes the override. `forMs` may be Infinity. */
  write(name: string, key: string, max: number | null, forMs: number): Promise<void>;
  /** Replaces the key's manual block. `ms: null` lifts it. */
  writeBlock(name: string, key: string, ms: number | null): Promise<void>;
  /**
   * Call this before each decision. It gives a promise only if the copy may lack a change that is
   * a second old, as after an idle time. That promise never rejects, and settles within `timeout`.
   */
  refresh(): Promise<void> | undefined;
  stop(): void;
}

/** Beyond this many manual blocks, those that end first are left to their counters. */
export const MAX_BLOCKS = 100_000;
const PRUNE_EVERY = 1000;

/** Holds entries by rule name and key, and drops those that have ended. */
class Entries<T extends Block> {
  private byName = new Map<string, Map<string, T>>();
  private setsUntilPrune = PRUNE_EVERY;

  constructor(
    private readonly clock: Clock,
    private readonly capacity: number,
  ) {}

  get isEmpty(): boolean {
    return this.byName.size === 0;
  }

  get(name: string, key: string): T | undefined {
    const entry = this.byName.get(name)?.get(key);
    if (entry === undefined || entry.until === Infinity || entry.until > this.clock()) return entry;
    this.delete(name, key);
    return undefined;
  }

  set(entry: T): void {
    this.put(entry);
    if (--this.setsUntilPrune === 0) this.replaceAll(this.list());
  }

  delete(name: string, key: string): void {
    const byKey = this.byName.get(name);
    if (byKey?.delete(key) && byKey.size === 0) this.byName.delete(name);
  }

  replaceAll(entries: readonly T[]): void {
    const kept =
      entries.length > this.capacity
        ? entries.toSorted((a, b) => b.until - a.until).slice(0, this.capacity)
        : entries;
    this.byName = new Map();
    for (const entry of kept) this.put(entry);
    this.setsUntilPrune = PRUNE_EVERY + Math.ceil(kept.length / 4);
  }

  list(): T[] {
    const now = this.clock();
    return [...this.byName.values()].flatMap((byKey) =>
      [...byKey.values()].filter(({ until }) => until > now),
    );
  }

  private put(entry: T): void {
    const byKey = this.byName.get(entry.name) ?? new Map<string, T>();
    this.byName.set(entry.name, byKey.set(entry.key, entry));
  }
}

/** The overrides and manual blocks in force. The process holds them, so no decision asks for them. */
export class Overrides {
  private readonly overrides: Entries<Override>;
  private readonly blocks: Entries<Block>;

  constructor(private readonly clock: Clock) {
    this.overrides = new Entries(clock, Infinity);
    this.blocks = new Entries(clock, MAX_BLOCKS);
  }

  applyTo(claims: readonly Claim[]): readonly Claim[] {
    if (this.overrides.isEmpty) return claims;
    return claims.map((claim) => {
      const { quota, key } = claim;
      const max = this.maxFor(quota.budget.name, key, quota.budget.qualifiedName);
      return max === undefined
        ? claim
        : { quota: quota.rule.quota(max, quota.cost, quota.need), key };
    });
  }

  /**
   * Gives the key's own override, or else the rule's. `qualifiedName` names one of the rule's
   * `limits`, whose override comes before that of the whole rule.
   */
  maxFor(name: string, key: string, qualifiedName?: string): number | undefined {
    return (this.find(name, key, qualifiedName) ?? this.find(name, '', qualifiedName))?.max;
  }

  set(override: Override): void {
    this.overrides.set(override);
  }

  delete(name: string, key: string): void {
    this.overrides.delete(name, key);
  }

  list(): Override[] {
    return this.overrides.list();
  }

  /** Gives the milliseconds until the key's manual block ends, or 0 if it has none. */
  blockedMs(name: string, key: string): number {
    if (this.blocks.isEmpty) return 0;
    const block = this.blocks.get(name, key);
    return block === undefined ? 0 : Math.max(0, block.until - this.clock());
  }

  setBlock(block: Block): void {
    this.blocks.set(block);
  }

  liftBlock(name: string, key: string): void {
    this.blocks.delete(name, key);
  }

  listBlocks(): Block[] {
    return this.blocks.list();
  }

  replaceAll(overrides: readonly Override[], blocks: readonly Block[]): void {
    this.overrides.replaceAll(overrides);
    this.blocks.replaceAll(blocks);
  }

  private find(name: string, key: string, qualifiedName: string | undefined): Override | undefined {
    const own = qualifiedName === undefined ? undefined : this.overrides.get(qualifiedName, key);
    return own ?? this.overrides.get(name, key);
  }
}
