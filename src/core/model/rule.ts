import type { Budget } from './budget.js';
import type { Settings } from './settings.js';
import type { Quota } from './store.js';

/** What a rule says beyond its settings. */
export interface RuleTraits {
  /** Undefined if each call brings its own. */
  readonly max: number | undefined;
  /** Its author gave it a cost, so `settle` corrects this rule rather than its neighbours. */
  readonly weighted: boolean;
  /** Its charges may be given back or lowered when the call ends. */
  readonly provisional: boolean;
}

/** A declared limit, checked once, that hands out the quota of each call. */
export class Rule {
  private last: Quota | undefined;

  constructor(
    readonly budget: Budget,
    readonly settings: Settings,
    readonly traits: RuleTraits,
  ) {}

  /** `need` is more than `cost` when other claims of the decision spend from the same counter. */
  quota(max: number, cost: number, need = cost): Quota {
    const { last, budget, settings } = this;
    if (last !== undefined && last.max === max && last.cost === cost && last.need === need) {
      return last;
    }
    return (this.last = {
      rule: this,
      budget,
      max,
      capacity: max === 0 ? 0 : (settings.burst ?? max),
      cost,
      need,
      held: this.traits.provisional && settings.blockMs > 0 ? cost : 0,
      blockMs: settings.blockMs,
    });
  }
}
