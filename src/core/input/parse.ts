import { quote, RateLimitConfigError } from './errors.js';

/** The largest `max`, `burst` or `cost`. Sums of them must fit the 48 bits they are stored in. */
export const MAX_UNITS = 1e12;

/** Reads `7`, `7n` and `' 7 '` alike. Undefined unless it is a whole number from `least` up. */
export function toUnits(value: unknown, least: number): number | undefined {
  const units =
    typeof value === 'bigint' || (typeof value === 'string' && /^\s*\d{1,20}\s*$/.test(value))
      ? Number(value)
      : value;
  return typeof units === 'number' &&
    units >= least &&
    units <= MAX_UNITS &&
    Number.isInteger(units)
    ? units
    : undefined;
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
  const typed =
    typeof value === 'string'
      ? value
          .trim()
          .toLowerCase()
          .replace(/[\s_]+/g, '-')
      : '';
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
  return parseChoice(option, value, ['true', 'false']) === 'true';
}

export function parseFunction<T>(option: string, value: T): T {
  if (value !== undefined && typeof value !== 'function') {
    throw new RateLimitConfigError(`${option} is ${quote(value)}. Give a function.`);
  }
  return value;
}

/** What other limiters call our options. */
const FOREIGN_OPTIONS = new Map([
  ['limit', 'max'],
  ['points', 'max'],
  ['ttl', 'window'],
  ['duration', 'window'],
  ['windowms', 'window'],
  ['blockduration', 'block'],
  ['skipif', 'skip'],
]);

/** Checks that `options` is an object that holds only `known` names. */
export function checkOptionNames(options: unknown, known: readonly string[]): void {
  if (typeof options !== 'object' || options === null || Array.isArray(options)) {
    throw new RateLimitConfigError(`got ${quote(options)}. Give an object of options.`);
  }
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown === undefined) return;
  const folded = FOREIGN_OPTIONS.get(unknown.toLowerCase()) ?? unknown.toLowerCase();
  const meant = known.find((name) => name.toLowerCase() === folded);
  throw new RateLimitConfigError(
    `unknown option ${quote(unknown)}. ` +
      (meant ? `Did you mean "${meant}"?` : `The options are ${known.join(', ')}.`),
  );
}
