import { LRUCache } from 'lru-cache';
import { Budget } from '../model/budget.js';
import type { Claim } from '../model/claim.js';
import { type Quota, Rule } from '../model/rule.js';
import { parseSettings, type RawSettings } from '../model/settings.js';

const MAX_SHARED = 1000;
/** The positions of a limit's numbers. `START` holds a billing period's start or an anchor. */
const [SERIAL, MAX, COST, START, END] = [0, 1, 2, 3, 4];
const NUMBERS_PER_LIMIT = 5;
const NO_INSTANT = -1;
/** A stored id names a billing period by its start, since release 0.2.0 reads it as a counter's. */
const STORED_PERIOD_ID = /:fp\d+$/;

/** All that is needed to find and read a counter without the call that charged it. */
interface StoredLimit {
  readonly id: string;
  readonly name: string;
  /** JSON has no Infinity, so it is null. */
  readonly max: number | null;
  readonly cost: number;
  readonly weighted: boolean;
  readonly settings: RawSettings;
}

/** What keys on one plan have in common, though each has its own `max` and billing dates. */
type Template = readonly Omit<StoredLimit, 'max' | 'cost'>[];

const templates = new LRUCache<string, Template>({ max: MAX_SHARED });
const lists = new LRUCache<string, LimitList>({ max: MAX_SHARED });

function templateOf(quotas: readonly Quota[]): Template {
  const template = quotas.map(({ budget, rule }) => {
    const { algorithm, shadow, window } = budget;
    const span = budget.leased || window.given ? {} : window.toOptions();
    const { burst, notifyAt } = rule.settings;
    const settings = { algorithm, shadow, burst, notifyAt, ...span, anchor: undefined };
    return { id: budget.id, name: budget.limitName, weighted: rule.traits.weighted, settings };
  });
  const text = JSON.stringify(template);
  if (!templates.has(text)) templates.set(text, template);
  return templates.get(text)!;
}

/** The limits of one call, in a form that is small enough to keep for every key. */
export class LimitList {
  private constructor(
    private readonly template: Template,
    private readonly numbers: readonly number[],
  ) {}

  /** Keys with equal limits mostly get one object. */
  static of(quotas: readonly Quota[]): LimitList {
    const id = quotas.map(({ rule, max }) => `${rule.serial} ${max}`).join();
    let list = lists.get(id);
    if (list === undefined) {
      const numbers = quotas.flatMap(({ rule, max, cost, budget: { window } }) => {
        const start = window.given?.start ?? window.anchor ?? NO_INSTANT;
        return [rule.serial, max, cost, start, window.given?.end ?? NO_INSTANT];
      });
      // The copy has no spare capacity.
      lists.set(id, (list = new LimitList(templateOf(quotas), Array.from(numbers))));
    }
    return list;
  }

  /** Lists with one id name the same counters. */
  get id(): string {
    return this.template.map(({ id }) => id).join(' ');
  }

  /** Tells quickly whether these are the very limits of `claims`, from `from` to before `to`. */
  isOf(claims: readonly Claim[], from: number, to: number): boolean {
    const { numbers } = this;
    if (numbers.length !== NUMBERS_PER_LIMIT * (to - from)) return false;
    for (let i = from, at = 0; i < to; i++, at += NUMBERS_PER_LIMIT) {
      const { rule, max } = claims[i]!.quota;
      if (numbers[at + SERIAL] !== rule.serial || numbers[at + MAX] !== max) return false;
    }
    return true;
  }

  /** Whether both say the same, whichever calls they come from. */
  equals({ template, numbers }: LimitList): boolean {
    const isOfCall = (at: number): boolean => [SERIAL, COST].includes(at % NUMBERS_PER_LIMIT);
    return (
      template === this.template &&
      numbers.every((number, at) => number === this.numbers[at] || isOfCall(at))
    );
  }

  /** Gives the text that `claimsIn` reads. */
  serialize(): string {
    const limits = this.template.map((limit, i): StoredLimit => {
      const number = (position: number): number => this.numbers[i * NUMBERS_PER_LIMIT + position]!;
      const [start, end] = [new Date(number(START)), new Date(number(END))];
      let { id, settings } = limit;
      if (number(END) !== NO_INSTANT) {
        id = id.replace(/:p$/, `:fp${number(START)}`);
        settings = { ...settings, period: { start, end } };
      } else if (number(START) !== NO_INSTANT) settings = { ...settings, anchor: start };
      return { ...limit, id, max: number(MAX), cost: number(COST), settings };
    });
    return JSON.stringify(limits);
  }
}

/** Reads a serialized list. `rule` is the rule of that name, if this process knows it. */
export function claimsIn(text: string, name: string, key: string, rule: Rule | undefined): Claim[] {
  return (JSON.parse(text) as StoredLimit[]).map((stored) => {
    const whenRedisFails = rule?.settings.whenRedisFails;
    const settings = parseSettings({ ...stored.settings, whenRedisFails });
    const limit = { name: stored.name, storedAs: '', isNamed: true };
    const id = stored.id.replace(STORED_PERIOD_ID, ':p');
    const budget = new Budget(name, settings, { id, limit });
    const traits = { max: undefined, weighted: stored.weighted, provisional: false, dynamic: true };
    const cost = rule?.traits.cost === undefined ? 1 : stored.cost;
    return { key, quota: new Rule(budget, settings, traits).quota(stored.max ?? Infinity, cost) };
  });
}
