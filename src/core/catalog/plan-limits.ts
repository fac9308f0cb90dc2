import { LRUCache } from 'lru-cache';
import { quote, RateLimitConfigError, within } from '../input/errors.js';
import {
  optionMeantBy,
  parseCost,
  parseMax,
  toCost,
  toMax,
  unknownOptionError,
} from '../input/parse.js';
import { Budget, describeShape } from '../model/budget.js';
import { Rule } from '../model/rule.js';
import {
  inheritSettings,
  parseName,
  parseSettings,
  type RawSettings,
  type Settings,
} from '../model/settings.js';
import { ResolvedLimit } from './resolved-limit.js';
import { countFields, sameLimitSettings, snapshotOf, timeOf } from './same-settings.js';

const MAX_LIMITS = 20;
const MAX_CACHED_LIMITS = 2000;
const RECENT_PLANS = 4;

/** These are the settings that a limit may give, besides `max` and `cost`. */
export const LIMIT_SETTING_NAMES = [
  'name',
  'window',
  'algorithm',
  'burst',
  'period',
  'timeZone',
  'anchor',
  'notifyAt',
  'block',
  'wait',
  'shadow',
] as const;
const LIMIT_OPTION_NAMES: readonly string[] = [...LIMIT_SETTING_NAMES, 'max', 'cost'];

/** A limit as its source gave it. */
type Row = RawSettings & { readonly max?: unknown; readonly cost?: unknown };

/** A limit without its `max` and `cost`. Each call reads those anew, so plans share their parsing. */
interface ParsedLimit {
  readonly snapshot: RawSettings;
  readonly fieldCount: number;
  readonly hasMax: boolean;
  readonly costKind: CostKind;
  readonly rule: Rule;
}

type CostKind = 'none' | 'one' | 'more';

type ParsedPlan = readonly ParsedLimit[];

const OWN_LIMIT: readonly Row[] = [{}];

/** The last few plans of each rule are found by comparison alone. The others need a cache key. */
const recentPlans = new WeakMap<Rule, ParsedPlan[]>();
const cachedPlans = new LRUCache<string, ParsedPlan>({
  maxSize: MAX_CACHED_LIMITS,
  sizeCalculation: (plan) => plan.length,
});

function isRow(value: unknown): value is Row {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

function isGiven(value: unknown): boolean {
  return value !== undefined && value !== null;
}

/** A row of a table has other columns too, so only a field that looks like a mistake is refused. */
function checkFields(row: Row): void {
  const others = Object.keys(row).filter((name) => !LIMIT_OPTION_NAMES.includes(name));
  const isMistake = (name: string): boolean => {
    const meant = optionMeantBy(name, LIMIT_OPTION_NAMES) as keyof Row | undefined;
    return meant !== undefined && row[meant] === undefined;
  };
  const isLimit = LIMIT_OPTION_NAMES.some((name) => name !== 'name' && name in row);
  const mistake = isLimit ? others.find(isMistake) : others[0];
  if (mistake !== undefined) throw unknownOptionError(mistake, LIMIT_OPTION_NAMES);
}

/** Reads the fields one by one, since an entity may keep them behind getters. */
function settingsIn(row: Row): RawSettings {
  return Object.fromEntries(LIMIT_SETTING_NAMES.map((name) => [name, row[name]]));
}

/** Gives the settings of one limit, which keep the name of the rule. */
function parseLimitSettings(rule: Rule, row: Row): Settings {
  const given = Object.entries(settingsIn(row)).filter(
    ([name, value]) => name !== 'name' && isGiven(value),
  );
  const raw = { ...inheritSettings(rule.settings.raw, Object.fromEntries(given)) };
  // A customer's zone and billing day may come with every row, also with those that have a window.
  if (raw.period === undefined) raw.timeZone = undefined;
  if (typeof raw.period !== 'string') raw.anchor = undefined;
  const unlimited = toMax(row.max) === Infinity;
  return parseSettings(unlimited ? { ...raw, limits: true } : raw);
}

/** Adds a number to a name that is taken. */
function distinct(name: string, taken: Set<string>, scope = ''): string {
  let candidate = name;
  for (let n = 2; taken.has(`${scope} ${candidate}`); n++) candidate = `${name}~${n}`;
  taken.add(`${scope} ${candidate}`);
  return candidate;
}

function placeOf(rows: readonly unknown[], index: number): string {
  return rows === OWN_LIMIT ? 'limits gave nothing, and in the rule itself' : `limits[${index}]`;
}

function costKindOf({ cost }: Row): CostKind {
  if (!isGiven(cost)) return 'none';
  return Number(cost) === 1 ? 'one' : 'more';
}

/**
 * Gives the limits that a final cost corrects: those that reserve an estimate, their own or the rule's.
 * Beside these, a limit that costs 1 counts calls. Without any, `cost: 1` or its absence tells them apart.
 */
function weightedOf({ traits }: Rule, rows: readonly Row[]): readonly Row[] {
  const ofKind = (...kinds: CostKind[]): Row[] =>
    rows.filter((row) => kinds.includes(costKindOf(row)));
  const ruleEstimates = traits.weighted && traits.cost !== 1;
  const estimating = ruleEstimates ? ofKind('more', 'none') : ofKind('more');
  if (estimating.length > 0) return estimating;
  const unstated = traits.weighted ? ofKind('none') : [];
  return unstated.length > 0 ? unstated : ofKind('one');
}

function parsePlan(rule: Rule, rows: readonly Row[]): ParsedPlan {
  const { name: ruleName, folds, isNamed } = rule.budget;
  const read = rows.map((row, i) =>
    within(placeOf(rows, i), () => {
      checkFields(row);
      const name = isGiven(row.name) ? parseName(row.name) : undefined;
      return { row, name, settings: parseLimitSettings(rule, row) };
    }),
  );
  const weighted = weightedOf(rule, rows);
  const [shownNames, storedNames] = [new Set<string>(), new Set<string>()];
  return read.map(({ row, name, settings }) => {
    const shape = describeShape({ ...settings, shadow: false, hasLimits: !settings.hasWindow });
    const hasNamesake = read.some((other) => other.settings !== settings && other.name === name);
    const shown = hasNamesake ? `${name ?? ruleName}/${shape}` : (name ?? ruleName);
    const limit = {
      name: distinct(shown, shownNames),
      storedAs: distinct(name === ruleName ? '' : (name ?? ''), storedNames, shape),
      isNamed: isNamed || name !== undefined,
    };

    return {
      snapshot: snapshotOf(settingsIn(row)),
      fieldCount: countFields(row),
      hasMax: isGiven(row.max),
      costKind: costKindOf(row),
      rule: new Rule(new Budget(ruleName, settings, { folds, limit }), settings, {
        ...rule.traits,
        weighted: weighted.includes(row),
        provisional: rule.traits.provisional && settings.algorithm !== 'concurrency',
      }),
    };
  });
}

function matches(plan: ParsedPlan, rows: readonly Row[]): boolean {
  if (plan.length !== rows.length) return false;
  for (let i = 0; i < rows.length; i++) {
    const row = rows[i]!;
    const { snapshot, hasMax, costKind, fieldCount, rule } = plan[i]!;
    if (!sameLimitSettings(row, snapshot) || costKind !== costKindOf(row)) return false;
    if (hasMax !== isGiven(row.max) || fieldCount !== countFields(row)) return false;
    // Only an unlimited row may lack a window.
    if (!rule.settings.hasWindow && toMax(row.max) !== Infinity) return false;
  }
  return true;
}

/** Gives a short text for a value of any kind. Two values may share it, since `matches` decides. */
function textOf(value: unknown): string {
  const plain = timeOf((value as { start?: unknown } | null | undefined)?.start ?? value);
  return typeof plain === 'string' || typeof plain === 'number' ? String(plain).slice(0, 40) : '';
}

function cacheKeyOf(rule: Rule, rows: readonly Row[]): string {
  let key = String(rule.serial);
  for (const { name, window, period, timeZone, anchor, burst, block, wait, shadow } of rows) {
    for (const value of [name, window, period, timeZone, anchor, burst, block, wait]) {
      if (isGiven(value)) key += ` ${textOf(value)}`;
    }
    key += shadow ? ';' : ',';
  }
  return key;
}

function planOf(rule: Rule, rows: readonly Row[]): ParsedPlan {
  let recent = recentPlans.get(rule);
  if (recent === undefined) recentPlans.set(rule, (recent = []));
  for (const plan of recent) if (matches(plan, rows)) return plan;
  const key = cacheKeyOf(rule, rows);
  let plan = cachedPlans.get(key);
  if (plan === undefined || !matches(plan, rows)) {
    cachedPlans.set(key, (plan = parsePlan(rule, rows)));
  }
  if (recent.unshift(plan) > RECENT_PLANS) recent.pop();
  return plan;
}

function rowsOf(given: unknown): readonly Row[] {
  if (!isGiven(given)) return OWN_LIMIT;
  const rows: readonly unknown[] = Array.isArray(given) ? given : [given];
  if (rows.length > MAX_LIMITS) {
    throw new RateLimitConfigError(
      `limits has ${rows.length} entries. Give at most ${MAX_LIMITS}.`,
    );
  }
  for (let i = 0; i < rows.length; i++) {
    const row = rows[i];
    if (isRow(row) && !('then' in row)) continue;
    throw new RateLimitConfigError(
      `${placeOf(rows, i)} is ${isRow(row) ? 'a promise' : quote(row)}. ` +
        "Give a limit such as { max: 10, window: '1s' }, or a list of them.",
    );
  }
  return rows as readonly Row[];
}

/**
 * Turns what a rule's `limits` gave into one claim for each limit. `max` and `cost` are the rule's
 * own for this call. An empty list gives one unlimited claim, so that a block by hand still holds.
 * Errors name the limit and its field, and the caller adds the rule.
 */
export function claimsOfLimits(
  rule: Rule,
  given: unknown,
  key: string,
  max: number | undefined,
  cost: number,
): ResolvedLimit[] {
  const rows = rowsOf(given);
  if (rows.length === 0 || (rows === OWN_LIMIT && max === Infinity && !rule.settings.hasWindow)) {
    return [new ResolvedLimit(rule.quota(Infinity, cost), key)];
  }
  const plan = planOf(rule, rows);
  const claims: ResolvedLimit[] = [];
  for (let i = 0; i < rows.length; i++) {
    const row = rows[i]!;
    const limit = plan[i]!;
    const ownCost = limit.rule.budget.leased && !rule.budget.leased ? 1 : cost;
    const limitMax = toMax(row.max ?? max) ?? refuse(rows, i, () => parseMax(row.max));
    const limitCost =
      limit.costKind !== 'none'
        ? (toCost(row.cost, 1) ?? refuse(rows, i, () => parseCost('cost', row.cost, 1)))
        : ownCost;
    claims.push(new ResolvedLimit(limit.rule.quota(limitMax, limitCost), key));
  }
  return claims;
}

/** Runs a parser that is known to throw, and says which limit it is about. */
function refuse(rows: readonly Row[], index: number, parse: () => number): number {
  return within(placeOf(rows, index), parse);
}
