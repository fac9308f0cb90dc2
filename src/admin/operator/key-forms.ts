// Works out the stored keys that one caller has under different rules.
import { isDeepStrictEqual } from 'node:util';
import { isHashedKey } from '../../core/model/key.js';
import type { Runtime } from '../../nest/runtime.js';
import type { KeyPart } from '../api.js';
import type { RuleKey } from './key-states.js';
import { readStoredKey } from './masking.js';
import { type TypedKey, withoutPrefixLength } from './request-body.js';
import { type KnownRule, sourceOf } from './rule-views.js';

const ONE_VALUE: readonly KeyPart[] = [{ kind: 'value', label: '' }];

/** What is known of a caller. */
export interface Caller {
  readonly values: readonly unknown[];
  readonly ip: unknown;
  /** The caller's key under the rule that the operator started from, if there is such a rule. */
  readonly origin: RuleKey | undefined;
}

export interface KeyForm extends RuleKey {
  /** The caller may not have this key at all, so it matters only if something is recorded for it. */
  readonly guessed: boolean;
}

/** Without `typed`, the caller's values are read from its stored key, as far as that is possible. */
export function callerOf(typed: TypedKey | undefined, origin: RuleKey | undefined): Caller {
  const { values, ip } = typed
    ? { values: [typed.key ?? []].flat(), ip: typed.ip }
    : readStoredKey(origin!.key);
  const fixed = origin?.rule.keyParts?.filter(({ kind }) => kind === 'fixed') ?? [];
  const own = values.filter((value) => !fixed.some(({ label }) => label === value));
  // One field takes keys and addresses alike. A value that is no address fails as `ip`, quietly.
  return {
    values: own,
    ip: ip ?? (own.length === 1 ? withoutPrefixLength(own[0]) : undefined),
    origin,
  };
}

export function haveSameSource(a: KnownRule, b: KnownRule): boolean {
  return a.keyParts !== null && sourceOf(a) === sourceOf(b);
}

/** Gives each way in which a caller's values can fill the parts of a key. */
function fillings(parts: readonly KeyPart[], { values, ip }: Caller): TypedKey[] {
  const named = parts.filter(({ kind }) => kind !== 'address');
  const needed = named.filter(({ kind }) => kind === 'value').length;
  if (named.length === 0) return [{ ip }];
  let choices = values.length === needed || needed === 0 ? [values] : [];
  if (needed === 1) choices = values.map((value) => [value]);
  return choices.map((choice) => {
    const rest = [...choice];
    const key = named.map(({ kind, label }) => (kind === 'fixed' ? label : rest.shift()));
    if (parts.length === 1) return { key: key[0] };
    return named.length < parts.length ? { key, ip } : { key };
  });
}

/** Gives the stored keys that a caller may have under a rule. */
export function keyFormsOf({ limits }: Runtime, rule: KnownRule, caller: Caller): KeyForm[] {
  const { origin, values, ip } = caller;
  const { folds } = rule.first.budget;
  const parts = rule.keyParts ?? ONE_VALUE;
  const storesAlike =
    origin !== undefined &&
    haveSameSource(origin.rule, rule) &&
    isDeepStrictEqual(origin.rule.first.budget.folds, folds);
  if (storesAlike) return [{ rule, key: origin.key, guessed: false }];
  if (parts.every(({ kind }) => kind === 'fixed')) return [];

  const encode = (typed: TypedKey, guessed: boolean): KeyForm[] => {
    try {
      return [{ rule, key: limits.key(rule.first, typed), guessed }];
    } catch {
      // The rule, or its `normalize`, does not take such a value, so the caller has no key there.
      return [];
    }
  };
  const takesValue = parts.some(({ kind }) => kind === 'value');
  const hashed = [origin?.key, ...values].find(isHashedKey);
  if (hashed !== undefined && values.every(isHashedKey)) {
    const guessed = origin !== undefined || !folds.some(({ secret }) => secret);
    return takesValue ? [{ rule, key: hashed, guessed }] : [];
  }
  return [
    ...fillings(parts, caller).flatMap((typed) => encode(typed, false)),
    // A call that lacks the value of a plain key is counted under its address.
    ...(takesValue && parts.length === 1 ? encode({ ip }, true) : []),
  ];
}
