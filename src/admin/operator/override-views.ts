import type { Catalog } from '../../core/catalog/catalog.js';
import type { Block, Override } from '../../core/catalog/overrides.js';
import { qualifiedNameOf } from '../../core/model/budget.js';
import type { Expiry, OverrideView } from '../api.js';

const SEPARATOR = qualifiedNameOf('', '');

/** JSON has no Infinity, so the routes send null. */
export function finite(value: number): number | null {
  return value === Infinity ? null : value;
}

export function expiryOf({ until }: Block, now: number): Expiry {
  return { endsAt: finite(until), endsInMs: finite(until - now) };
}

/** Splits the name of an override into its rule and its limit. An unknown name stays whole. */
export function splitName(catalog: Catalog, name: string): { rule: string; limit: string | null } {
  for (let at = name.indexOf(SEPARATOR); at > 0; at = name.indexOf(SEPARATOR, at + 1)) {
    const rule = name.slice(0, at);
    if (catalog.get(rule)?.traits.dynamic)
      return { rule, limit: name.slice(at + SEPARATOR.length) };
  }
  return { rule: name, limit: null };
}

export function overrideViewOf(catalog: Catalog, override: Override, now: number): OverrideView {
  const { limit } = splitName(catalog, override.name);
  return { limit, max: override.max, ...expiryOf(override, now) };
}
