import { Budget } from '../../core/model/budget.js';
import type { Claim } from '../../core/model/claim.js';
import { type KeyFold, refold, unescapeText } from '../../core/model/key.js';
import { Rule } from '../../core/model/rule.js';
import { type Algorithm, parseSettings } from '../../core/model/settings.js';
import type { Change } from '../../core/model/store.js';

/** Matches what follows the opening brace in the name of a counter of release 0.1.0. */
const COUNTER_NAME = /^([^}]+)\}:(([^,]+):(?:([stf])(\d+)|c))$/;
const ALGORITHMS: Record<string, Algorithm> = {
  s: 'sliding-window',
  t: 'token-bucket',
  f: 'fixed-window',
};

/** A counter whose key is spelt in another way now. */
export interface OldCounter {
  readonly redisKey: string;
  readonly oldKey: string;
  readonly rule: Rule;
  readonly newKey: string;
}

/** What was read from an old counter. See lua/catalog/take-old-counter.lua. */
export interface OldState {
  /** The time until the counter expires. */
  readonly lifeMs: number;
  readonly max: number;
  readonly blockedUntil: number;
  readonly entries: readonly { readonly time: number; readonly amount: number }[];
}

export interface Charge {
  readonly claim: Claim;
  readonly change: Extract<Change, { verb: 'charge' }>;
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
  const rule = new Rule(new Budget(name, settings, { id }), settings, traits);
  return { redisKey, oldKey: key, newKey, rule };
}

export function parseOldState(reply: readonly string[]): OldState | undefined {
  const [lifeMs, max, blockedUntil, ...pairs] = reply.map(Number);
  if (max === undefined) return undefined;
  const entries = [];
  for (let i = 0; i < pairs.length; i += 2)
    entries.push({ time: pairs[i]!, amount: pairs[i + 1]! });
  return { lifeMs: lifeMs!, max: Math.max(1, max), blockedUntil: blockedUntil!, entries };
}

/** Gives the charges that put what an old counter still holds at `now` on its new key. */
export function chargesOf({ rule, newKey }: OldCounter, state: OldState, now: number): Charge[] {
  const { kind, window } = rule.budget;
  return state.entries.flatMap(({ time, amount }) => {
    const age = Math.max(0, now - time);
    let units = now < time ? amount : 0;
    if (kind === 's') units = age < window.ms ? amount : 0;
    if (kind === 't') units = Math.ceil((amount - age * state.max) / window.ms);
    if (units <= 0) return [];
    const claim = { key: newKey, quota: rule.quota(state.max, units) };
    return [{ claim, change: { verb: 'charge', ageMs: kind === 's' ? age : 0 } }];
  });
}
