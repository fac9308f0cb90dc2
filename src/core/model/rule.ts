import type { Budget } from './budget.js';
import type { Settings } from './settings.js';

/** The numbers of one call under one rule. A quota is never changed, so like calls share one. */
export interface Quota {
  readonly rule: Rule;
  readonly budget: Budget;
  readonly max: number;
  /** The most units that the counter may hold: `burst` or `max`. */
  readonly capacity: number;
  readonly cost: number;
  /** The units that must be free. */
  readonly need: number;
  /** The part of `cost` that cannot start a block until an `amend` confirms it. */
  readonly held: number;
  readonly blockMs: number;
  /** A sliding window logs this charge at the end of its grid cell, however short the log is. */
  readonly onGrid: boolean;
}

/** What a rule says beyond its settings. */
export interface RuleTraits {
  /** It is undefined if each call brings its own. */
  readonly max: number | undefined;
  /** The cost of a call by hand that gives none. It is undefined if each call brings its own. */
  readonly cost?: number | undefined;
  /** The parts of its key, if that is the same for every call. No parts stand for everyone. */
  readonly fixedKey?: readonly string[] | undefined;
  /** Its author gave it a cost, so `settle` corrects this rule rather than its neighbours. */
  readonly weighted: boolean;
  /** Its charges may be given back or lowered when the call ends. */
  readonly provisional: boolean;
  /** Its limits come with each call, so a block by hand is not stored in any of its counters. */
  readonly dynamic?: boolean;
  /** Only calls by hand use its name, so other processes may give it another `max`. */
  readonly undeclared?: boolean;
}

let rulesMade = 0;

/** A limit that has been checked once, and hands out the quota of each call. */
export class Rule {
  /** Identifies the rule in caches that must not keep it alive. */
  readonly serial = ++rulesMade;
  /** Caches the last quota, so that like calls share one object. */
  private last: Quota | undefined;

  constructor(
    readonly budget: Budget,
    readonly settings: Settings,
    readonly traits: RuleTraits,
  ) {}

  /** `need` is more than `cost` when other claims of the decision spend from the same counter. */
  quota(givenMax: number, cost: number, need = cost): Quota {
    const { last, budget, settings } = this;
    // Without a window nothing can be counted, so an override can only refuse everything.
    const max = settings.hasWindow || givenMax === 0 ? givenMax : Infinity;
    if (last !== undefined && last.max === max && last.cost === cost && last.need === need) {
      return last;
    }
    const holds = settings.count !== 'all' || (this.traits.provisional && settings.blockMs > 0);
    return (this.last = {
      rule: this,
      budget,
      max,
      capacity: max === 0 || max === Infinity ? max : (settings.burst ?? max),
      cost,
      need,
      held: holds ? cost : 0,
      blockMs: settings.blockMs,
      onGrid: false,
    });
  }
}
