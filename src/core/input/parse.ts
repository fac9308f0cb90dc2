import { BadInputError, quote, RateLimitConfigError } from './errors.js';

/** The largest `max`, `burst` or `cost`. Sums of them must fit the 48 bits they are stored in. */
export const MAX_UNITS = 1e12;

/** No number or choice is longer than this, so longer text is refused unread. */
const MAX_WORD_LENGTH = 100;
/** A NUMERIC column of a database arrives as text such as `'100.00'`. */
const WHOLE_NUMBER = /^\d{1,20}(?:\.0+)?$/;
const DECIMAL = /^\d*\.\d+$/;
const COST_RANGES = [`from 0 to ${MAX_UNITS}`, `above 0 and up to ${MAX_UNITS}`];

function wordOf(value: unknown): string {
  return typeof value === 'string' && value.length <= MAX_WORD_LENGTH ? value.trim() : '';
}

/** Reads `7`, `7n` and `' 7 '` alike. Gives undefined unless it is a whole number from `least` up. */
export function toUnits(value: unknown, least: number): number | undefined {
  let units = NaN;
  if (typeof value === 'number') units = value;
  else if (typeof value === 'bigint' || WHOLE_NUMBER.test(wordOf(value))) units = Number(value);
  return units >= least && units <= MAX_UNITS && Number.isInteger(units) ? units : undefined;
}

/** Works like `toUnits`, but rounds a fraction up. */
export function toCost(value: unknown, least: number): number | undefined {
  const cost = typeof value === 'string' && DECIMAL.test(wordOf(value)) ? Number(value) : value;
  if (typeof cost !== 'number' || Number.isInteger(cost)) return toUnits(cost, least);
  // Binary fractions make 1.1 * 100 a little more than 110, which must not be billed as 111.
  return cost > 0 ? toUnits(Math.ceil(Number(cost.toPrecision(15))), least) : undefined;
}

/** Reads a `max`, which is a whole number or `Infinity`. Gives undefined for anything else. */
export function toMax(value: unknown): number | undefined {
  const units = toUnits(value, 0);
  if (units !== undefined) return units;
  return value === Infinity || wordOf(value).toLowerCase() === 'infinity' ? Infinity : undefined;
}

export function parseMax(value: unknown): number {
  const max = toMax(value);
  if (max !== undefined) return max;
  throw new RateLimitConfigError(
    `max is ${quote(value)}. Give a whole number from 0 to ${MAX_UNITS}, or Infinity for no limit.`,
  );
}

/** Reads the cost that came with a call, which may be a stranger's input. */
export function readCost(value: unknown, least: 0 | 1): number {
  const cost = toCost(value, least);
  if (cost !== undefined) return cost;
  throw new BadInputError(`The cost of this call must be a number ${COST_RANGES[least]}.`);
}

/** Reads a cost that the app has given. */
export function parseCost(option: string, value: unknown, least: 0 | 1): number {
  const cost = toCost(value, least);
  if (cost !== undefined) return cost;
  throw new RateLimitConfigError(
    `${option} is ${quote(value)}. Give a number ${COST_RANGES[least]}.`,
  );
}

export function parseUnits(option: string, value: unknown, least: number): number {
  const units = toUnits(value, least);
  if (units === undefined) {
    throw new RateLimitConfigError(
      `${option} is ${quote(value)}. Give a whole number from ${least} to ${MAX_UNITS}.`,
    );
  }
  return units;
}

export function parseChoice<T extends string>(
  option: string,
  value: unknown,
  choices: readonly T[],
): T {
  const typed = wordOf(value)
    .toLowerCase()
    .replace(/[\s_]+/g, '-');
  const choice = choices.find((candidate) => candidate === typed);
  if (choice === undefined) {
    throw new RateLimitConfigError(
      `${option} is ${quote(value)}. Use one of '${choices.join("', '")}'.`,
    );
  }
  return choice;
}

export function parseFlag(option: string, value: unknown): boolean {
  if (typeof value === 'boolean') return value;
  // MySQL and SQLite store a flag as 0 or 1.
  if (typeof value !== 'string' && (toUnits(value, 0) ?? 2) <= 1) return Boolean(value);
  return parseChoice(option, value, ['true', 'false']) === 'true';
}

export function parseFunction<T>(option: string, value: T): T {
  if (value !== undefined && typeof value !== 'function') {
    throw new RateLimitConfigError(`${option} is ${quote(value)}. Give a function.`);
  }
  return value;
}

/** Maps the option names of other limiters to ours. */
const FOREIGN_OPTIONS = new Map([
  ['limit', 'max'],
  ['points', 'max'],
  ['ttl', 'window'],
  ['duration', 'window'],
  ['windowms', 'window'],
  ['blockduration', 'block'],
  ['skipif', 'skip'],
]);

/** Whether one wrong, missing or extra letter, or two swapped ones, turn `a` into `b`. */
function isTypo(a: string, b: string): boolean {
  let at = 0;
  while (at < a.length && a[at] === b[at]) at++;
  const restsMatch = (i: number, j: number): boolean => a.slice(at + i) === b.slice(at + j);
  const swapped = a[at] === b[at + 1] && a[at + 1] === b[at] && restsMatch(2, 2);
  return swapped || restsMatch(1, 1) || restsMatch(0, 1) || restsMatch(1, 0);
}

/** Finds the option that an unknown name was probably meant to be. */
export function optionMeantBy(unknown: string, known: readonly string[]): string | undefined {
  const typed = wordOf(unknown).toLowerCase().replace(/[_-]/g, '');
  const meant = FOREIGN_OPTIONS.get(typed) ?? typed;
  return (
    known.find((name) => name.toLowerCase() === meant) ??
    known.find((name) => isTypo(name.toLowerCase(), meant))
  );
}

export function unknownOptionError(name: string, known: readonly string[]): RateLimitConfigError {
  const meant = optionMeantBy(name, known);
  return new RateLimitConfigError(
    `unknown option ${quote(name)}. ` +
      (meant ? `Did you mean "${meant}"?` : `The options are ${known.join(', ')}.`),
  );
}

/** Checks that `options` is an object that holds only `known` names. */
export function checkOptionNames(options: unknown, known: readonly string[]): void {
  if (typeof options !== 'object' || options === null || Array.isArray(options)) {
    throw new RateLimitConfigError(`got ${quote(options)}. Give an object of options.`);
  }
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown !== undefined) throw unknownOptionError(unknown, known);
}
