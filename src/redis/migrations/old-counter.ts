import { Budget } from '../../core/model/budget.js';
import type { Claim } from '../../core/model/claim.js';
import { encodeKey, joinKeys, type KeyFold, unescapeText } from '../../core/model/key.js';
import { Rule } from '../../core/model/rule.js';
import { type Algorithm, parseSettings } from '../../core/model/settings.js';

/** Matches what follows the opening brace in the name of a counter of release 0.1.0. */
const COUNTER_NAME = /^([^}]+)\}:(([^,]+):(?:([stf])(\d+)|c))$/;
const ALGORITHMS: Record<string, Algorithm> = {
  s: 'sliding-window',
  t: 'token-bucket',
  f: 'fixed-window',
};
/** Marks a hash, an address or everyone. None of these has a spelling. */
const NO_VALUE = /[#=*]/;

/** A counter whose key is spelt in another way now. */
export interface OldCounter {
  readonly redisKey: string;
  readonly rule: Rule;
  readonly newKey: string;
}

/** What was read from an old counter. See lua/catalog/take-old-counter.lua. */
export interface OldState {
  readonly max: number;
  readonly blockedUntil: number;
  readonly entries: readonly { readonly time: number; readonly amount: number }[];
}

export interface Charge {
  readonly claim: Claim;
  readonly ageMs: number;
}

/** Gives the stored key that replaces an old one, or undefined if it stays as it is. */
export function refold(key: string, folds: readonly KeyFold[]): string | undefined {
  if (key === '' || key.startsWith('#,')) return undefined;
  try {
    const parts = key
      .split(',')
      .map((part, i) => (NO_VALUE.test(part) ? part : encodeKey(unescapeText(part), folds[i])));
    const folded = parts.includes(undefined) ? key : joinKeys(parts as string[]);
    return folded === key ? undefined : folded;
  } catch {
    // The rule's `normalize` refuses this spelling, so no call will use it again.
    return undefined;
  }
}

/** Gives undefined unless the Redis key is a counter whose key folds. */
export function oldCounterOf(
  redisKey: string,
  prefixLength: number,
  foldsOf: (name: string) => readonly KeyFold[],
): OldCounter | undefined {
  const [, key, id, storedName, kind, windowMs] =
    COUNTER_NAME.exec(redisKey.slice(prefixLength)) ?? [];
  if (key === undefined) return undefined;
  const name = unescapeText(storedName!);
  const newKey = refold(key, foldsOf(name));
  if (newKey === undefined) return undefined;
  const settings = parseSettings(
    kind ? { algorithm: ALGORITHMS[kind], window: `${windowMs}ms` } : { algorithm: 'concurrency' },
  );
  const traits = { max: undefined, weighted: false, provisional: false };
  return { redisKey, newKey, rule: new Rule(new Budget(name, settings, { id }), settings, traits) };
}

export function parseOldState(reply: readonly string[]): OldState | undefined {
  const [max, blockedUntil, ...pairs] = reply.map(Number);
  if (max === undefined) return undefined;
  const entries = [];
  for (let i = 0; i < pairs.length; i += 2)
    entries.push({ time: pairs[i]!, amount: pairs[i + 1]! });
  return { max: Math.max(1, max), blockedUntil: blockedUntil!, entries };
}

/** Gives the charges that put what an old counter still holds at `now` on its new key. */
export function chargesOf({ rule, newKey }: OldCounter, state: OldState, now: number): Charge[] {
  const { kind, window } = rule.budget;
  return state.entries.flatMap(({ time, amount }) => {
    const age = Math.max(0, now - time);
    const units = {
      s: age < window.ms ? amount : 0,
      t: Math.ceil((amount - age * state.max) / window.ms),
      f: now < time ? amount : 0,
    }[kind];
    if (units <= 0) return [];
    const claim = { key: newKey, quota: rule.quota(state.max, units) };
    return [{ claim, ageMs: kind === 's' ? age : 0 }];
  });
}
