import { RateLimitConfigError } from '../input/errors.js';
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

export type CounterKind = (typeof COUNTER_KINDS)[Algorithm];

/** Such as `'1m'`, `'1s/token-bucket'` or `'concurrency/shadow'`: all that a budget's rules share. */
export function describeShape(shape: Pick<Settings, 'algorithm' | 'window' | 'shadow'>): string {
  const parts = shape.algorithm === 'concurrency' ? [] : [shape.window.label];
  if (shape.algorithm !== 'sliding-window') parts.push(shape.algorithm);
  if (shape.shadow) parts.push('shadow');
  return parts.join('/');
}

/** A family of counters, one for each key, that any number of rules can share. */
export class Budget {
  readonly algorithm: Algorithm;
  readonly window: Window;
  /** Its units are concurrency slots: leases that are renewed until the call ends. */
  readonly leased: boolean;
  /** The name in decisions and headers. It differs from `name` for one of a rule's `limits`. */
  readonly limitName: string;
  readonly shadow: boolean;
  readonly kind: CounterKind;
  /** Names the budget in a store. A new algorithm or window starts new counters. */
  readonly id: string;
  /** One for each part of its keys. */
  readonly folds: KeyFold[] = [];
  /** For a name that only `consume` uses: the `max` that it was last given. */
  lastMax: number | undefined = undefined;

  /** Budgets that are `anonymous` and of one shape share their counters, whatever their names. */
  constructor(
    readonly name: string,
    settings: Settings,
    anonymous = false,
  ) {
    this.algorithm = settings.algorithm;
    this.window = settings.window;
    this.leased = this.algorithm === 'concurrency';
    this.limitName = name;
    this.shadow = settings.shadow;
    this.kind = COUNTER_KINDS[this.algorithm];
    const storedName = anonymous ? (this.shadow ? '*shadow' : '*') : escapeText(name);
    const storedShape = this.algorithm === 'concurrency' ? 'c' : `${this.kind}${this.window.id}`;
    this.id = `${storedName}:${storedShape}`;
  }

  /** Takes in one more rule, whose key has these parts. */
  admit(settings: Settings, folds: readonly KeyFold[]): void {
    const [known, wanted] = [describeShape(this), describeShape(settings)];
    if (known !== wanted) {
      throw new RateLimitConfigError(
        `the name "${this.name}" is used with both ${known} and ${wanted}. Rules that share a ` +
          'name must agree on algorithm, window and shadow. Make them agree, or rename one.',
      );
    }
    folds.forEach((fold, index) => {
      const shared = (this.folds[index] ??= { ...fold });
      shared.ignoreCase ??= fold.ignoreCase;
      if (shared.ignoreCase !== (fold.ignoreCase ?? shared.ignoreCase)) {
        throw new RateLimitConfigError(
          `the name "${this.name}" is used with ignoreCase both on and off. Make them agree.`,
        );
      }
      shared.foldsByDefault ||= fold.foldsByDefault;
      shared.secret ||= fold.secret;
      shared.address &&= fold.address;
    });
  }
}
