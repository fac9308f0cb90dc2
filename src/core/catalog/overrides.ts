import type { Claim } from '../model/claim.js';
import type { Clock } from '../model/store.js';

export interface Override {
  readonly name: string;
  /** In stored form; `''` for the whole rule. */
  readonly key: string;
  readonly max: number;
  /** By the limiter's clock; Infinity if it is for good. */
  readonly until: number;
}

/** Keeps overrides where every instance finds them. */
export interface OverrideStore {
  /** Rejects if it could not be stored. `max: null` removes; `forMs` may be Infinity. */
  write(name: string, key: string, max: number | null, forMs: number): Promise<void>;
  stop(): void;
}

const FIRST_PRUNE_AT = 1000;

/** The overrides in force, held in the process so that a decision never has to ask for them. */
export class Overrides {
  private byName = new Map<string, Map<string, Override>>();
  private setsUntilPrune = FIRST_PRUNE_AT;

  constructor(private readonly clock: Clock) {}

  applyTo(claims: readonly Claim[]): readonly Claim[] {
    if (this.byName.size === 0) return claims;
    return claims.map((claim) => {
      const { quota, key } = claim;
      const max = this.maxFor(quota.budget.name, key);
      return max === undefined
        ? claim
        : { quota: quota.rule.quota(max, quota.cost, quota.need), key };
    });
  }

  /** The key's own override, or else the rule's. */
  maxFor(name: string, key: string): number | undefined {
    const byKey = this.byName.get(name);
    return byKey && (this.maxOf(byKey.get(key)) ?? this.maxOf(byKey.get('')));
  }

  set(override: Override): void {
    this.put(override);
    if (--this.setsUntilPrune === 0) this.replaceAll(this.list());
  }

  delete(name: string, key: string): void {
    const byKey = this.byName.get(name);
    if (byKey?.delete(key) && byKey.size === 0) this.byName.delete(name);
  }

  replaceAll(overrides: readonly Override[]): void {
    this.byName = new Map();
    for (const override of overrides) this.put(override);
    this.setsUntilPrune = FIRST_PRUNE_AT + overrides.length;
  }

  list(): Override[] {
    const now = this.clock();
    return [...this.byName.values()].flatMap((byKey) =>
      [...byKey.values()].filter(({ until }) => until > now),
    );
  }

  private put(override: Override): void {
    const byKey = this.byName.get(override.name) ?? new Map<string, Override>();
    this.byName.set(override.name, byKey.set(override.key, override));
  }

  private maxOf(override: Override | undefined): number | undefined {
    const live = override && (override.until === Infinity || override.until > this.clock());
    return live ? override.max : undefined;
  }
}
