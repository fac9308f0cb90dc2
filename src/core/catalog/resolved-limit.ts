import type { Claim } from '../model/claim.js';
import type { Quota } from '../model/rule.js';

/**
 * A limit whose rule is known and whose key is in stored form. Decorators pass these to
 * `RateLimiter.consume`, which takes them as they are. The getters serve tests that spy on it.
 */
export class ResolvedLimit implements Claim {
  constructor(
    readonly quota: Quota,
    readonly key: string,
  ) {}

  get name(): string {
    return this.quota.budget.name;
  }

  get max(): number {
    return this.quota.max;
  }

  get cost(): number {
    return this.quota.cost;
  }
}
