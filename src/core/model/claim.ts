import type { Quota } from './rule.js';

/** What one call asks of one counter. */
export interface Claim {
  readonly quota: Quota;
  /** The key in stored form. */
  readonly key: string;
}

/** Names a claim's counter, for use as the key of a map. */
export function counterIdOf({ quota, key }: Claim): string {
  return `${quota.budget.id} ${key}`;
}

export function sameCounter(a: Claim, b: Claim): boolean {
  return a.key === b.key && a.quota.budget.id === b.quota.budget.id;
}

/** Whether two of these claims spend from one counter. */
export function repeatsCounter(claims: readonly Claim[]): boolean {
  for (let i = 1; i < claims.length; i++) {
    for (let j = 0; j < i; j++) if (sameCounter(claims[i]!, claims[j]!)) return true;
  }
  return false;
}

/** Whether a store would treat two quotas alike, whichever rules they come from. */
export function sameQuota(a: Quota, b: Quota): boolean {
  return (
    a === b ||
    (a.budget.id === b.budget.id &&
      a.budget.shadow === b.budget.shadow &&
      (!a.budget.window.isCalendar || a.budget.window === b.budget.window) &&
      a.max === b.max &&
      a.capacity === b.capacity &&
      a.cost === b.cost &&
      a.need === b.need &&
      a.held === b.held &&
      a.blockMs === b.blockMs &&
      a.onGrid === b.onGrid)
  );
}

/** Whether a store would treat two decisions alike. */
export function sameClaims(a: readonly Claim[], b: readonly Claim[]): boolean {
  return (
    a.length === b.length &&
    a.every(({ key, quota }, i) => key === b[i]!.key && sameQuota(quota, b[i]!.quota))
  );
}

/** Gives a claim on the same counter for `cost` units, of which `held` start no block. */
export function withCost({ quota, key }: Claim, cost: number, held = 0): Claim {
  return { key, quota: { ...quota, cost, need: cost, held } };
}

export function canEverFit(quota: Quota): boolean {
  return quota.capacity > 0 && quota.need <= quota.capacity;
}

/** A claim with `max: Infinity` is admitted without a counter, and shows in no header. */
export function isUnlimited({ quota }: Claim): boolean {
  return quota.max === Infinity;
}

/** Whether the claim is for concurrency slots, which are leased until the call ends. */
export function takesSlot({ quota }: Claim): boolean {
  return quota.budget.leased;
}
