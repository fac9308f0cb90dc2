import { escapeText, type KeyFold } from './key.js';
import type { Algorithm, Settings } from './settings.js';
import type { Window } from './window.js';

/** The letter of the counter behind each algorithm. Slots are a sliding window of leases. */
const COUNTER_KINDS = {
  'sliding-window': 's',
  'token-bucket': 't',
  'fixed-window': 'f',
  concurrency: 's',
} as const;

/** A period that a billing system gives has a counter of its own kind. */
const BILLING_PERIOD = 'p';

export type CounterKind = (typeof COUNTER_KINDS)[Algorithm] | typeof BILLING_PERIOD;

type Shape = Pick<Settings, 'algorithm' | 'window' | 'shadow'> & { readonly hasLimits?: boolean };

/** Describes what all rules of one name must share, such as `'1s/token-bucket'` or `'day/shadow'`. */
export function describeShape({ algorithm, window, shadow, hasLimits }: Shape): string {
  const parts: string[] = [];
  if (hasLimits) parts.push('limits');
  else if (algorithm === 'concurrency') parts.push(algorithm);
  else if (algorithm === 'sliding-window' || window.isCalendar) parts.push(window.label);
  else parts.push(window.label, algorithm);
  if (shadow) parts.push('shadow');
  return parts.join('/');
}

/** Names one of a rule's `limits` where an override is to apply to that limit alone. */
export function qualifiedNameOf(ruleName: string, limitName: string): string {
  return `${ruleName} > ${limitName}`;
}

export interface BudgetOptions {
  /** Anonymous budgets of one shape share their counters, whatever their names. */
  readonly anonymous?: boolean;
  /** The stored id, where it is known already. */
  readonly id?: string;
  /** Budgets of one name share this list. */
  readonly folds?: KeyFold[];
  /** It is present for one of a rule's `limits`. `storedAs` is empty if it has no name. */
  readonly limit?: { readonly name: string; readonly storedAs: string; readonly isNamed: boolean };
}

/** A family of counters, one for each key, that any number of rules can share. */
export class Budget {
  readonly algorithm: Algorithm;
  readonly window: Window;
  /** Its units are concurrency slots: leases that are renewed until the call ends. */
  readonly leased: boolean;
  /** The name in decisions and headers. It differs from `name` for one of a rule's `limits`. */
  readonly limitName: string;
  /** The user wrote `limitName`, so it shows no class or method name. */
  readonly isNamed: boolean;
  /** The name of an override for this limit alone. Only one of a rule's `limits` has it. */
  readonly qualifiedName: string | undefined;
  readonly shadow: boolean;
  readonly kind: CounterKind;
  /** Names the budget in a store. A new algorithm or window starts new counters. */
  readonly id: string;
  /** There is one fold for each part of its keys. */
  readonly folds: KeyFold[];

  constructor(
    readonly name: string,
    private readonly settings: Settings,
    { anonymous = false, folds = [], limit, id }: BudgetOptions = {},
  ) {
    this.algorithm = settings.algorithm;
    this.window = settings.window;
    this.leased = this.algorithm === 'concurrency';
    this.limitName = limit?.name ?? name;
    this.isNamed = limit?.isNamed ?? settings.name !== undefined;
    this.qualifiedName = limit && qualifiedNameOf(name, limit.name);
    this.shadow = settings.shadow;
    this.kind = this.window.given ? BILLING_PERIOD : COUNTER_KINDS[this.algorithm];
    this.folds = folds;
    const ruleId = anonymous ? (this.shadow ? '*shadow' : '*') : escapeText(name);
    const limitId = limit?.storedAs ? `,${escapeText(limit.storedAs)}` : '';
    this.id = id ?? `${ruleId}${limitId}:${this.leased ? 'c' : this.kind + this.window.id}`;
  }

  /** Gives this budget under another calendar of the same kind, which has the same counters. */
  withWindow(window: Window): Budget {
    return Object.assign(Object.create(Budget.prototype) as Budget, this, { window });
  }

  /** Gives a budget of the same shape, never a shadow, whose counters lie beside this one's. */
  companion(suffix: string, window = this.window): Budget {
    const id = `${this.id}:${suffix}`;
    return new Budget(this.name, { ...this.settings, window, shadow: false }, { id });
  }
}
