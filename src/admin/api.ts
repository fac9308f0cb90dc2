// The bodies of the JSON routes. The server and the page both compile against this file, so it
// imports nothing. Instants are epoch milliseconds by the app's clock, and Infinity is sent as null.

export type Counts = Record<'allowed' | 'refused' | 'shadow-refused', number>;

/** Every successful answer carries the app's time, so the page does not rely on the browser's. */
export interface Dated {
  readonly now: number;
}

/** One key of one rule. `key` is masked, and `id` stands for the key in later requests. */
export interface KeyRow {
  readonly name: string;
  readonly key: string;
  readonly id: string;
}

/** One key of a rule, or with nulls all of its keys. */
export type Subject = KeyRow | { readonly name: string; readonly key: null; readonly id: null };

/** Both fields are null for a change that lasts until it is removed. */
export interface Expiry {
  readonly endsAt: number | null;
  readonly endsInMs: number | null;
}

export interface OverrideView extends Expiry {
  /** Names the one of a rule's `limits` that is overridden. It is null for the whole rule. */
  readonly limit: string | null;
  readonly max: number;
}

export interface KeyPart {
  readonly kind: 'address' | 'fixed' | 'value';
  readonly label: string;
}

export interface SiteView {
  readonly method: string;
  readonly transport: string;
  readonly route: string | null;
  readonly decided: string;
  readonly max: number | null;
}

export interface RuleView {
  readonly name: string;
  readonly algorithm: string;
  /** It is null if each call brings its own. */
  readonly max: number | null;
  /** A length such as `'1m'` or a period such as `'month'`. Concurrency has none. */
  readonly window: string | null;
  /** The window is a calendar period. */
  readonly calendar: boolean;
  /** The rule's limits come with each call. */
  readonly dynamic: boolean;
  readonly burst: number | null;
  readonly count: string;
  readonly block: string | null;
  readonly wait: string | null;
  readonly shadow: boolean;
  /** It is null if the key is whatever `consume` is given. */
  readonly key: readonly KeyPart[] | null;
  readonly siteCount: number;
  readonly sites: readonly SiteView[];
}

export type OverrideRow = Subject & OverrideView;
export type BlockRow = KeyRow & Expiry;

export interface Inventory {
  readonly rules: readonly RuleView[];
  readonly overrides: readonly OverrideRow[];
  readonly overrideCount: number;
  /** The blocks that were set by hand. */
  readonly blocks: readonly BlockRow[];
  readonly blockCount: number;
}

export type OutageCause = 'silent' | 'full' | 'read-only' | 'rejected';

export interface StoreHealth {
  readonly kind: 'redis' | 'memory';
  readonly enabled: boolean;
  readonly healthy: boolean;
  /** It is null while the store is healthy. */
  readonly cause: OutageCause | null;
  readonly shardsDown: readonly string[];
  readonly whenRedisFails: 'memory' | 'allow' | 'deny';
  readonly prefix: string;
}

export interface Step extends Counts {
  readonly at: number;
}

export interface RuleCounts extends Counts {
  readonly name: string;
}

export interface RefusedKey extends KeyRow {
  readonly shadow: boolean;
  readonly count: number;
}

export interface Traffic {
  readonly store: StoreHealth;
  /** It is `'instance'` in memory, and while Redis is down. */
  readonly scope: 'fleet' | 'instance';
  readonly stepMs: number;
  /** The oldest step comes first, and the last one is still under way. */
  readonly steps: readonly Step[];
  readonly rules: readonly RuleCounts[];
  /** The most refused key comes first. */
  readonly keys: readonly RefusedKey[];
}

/** A key's use of one limit. */
export interface LimitUse {
  /** Names one of a rule's `limits`. It is null for the rule's own limit. */
  readonly limit: string | null;
  readonly window: string | null;
  readonly calendar: boolean;
  readonly shadow: boolean;
  readonly max: number | null;
  /** The `max` comes from an override, for this key or for all. */
  readonly overridden: boolean;
  readonly used: number;
  readonly remaining: number | null;
  /** For a calendar this is the period's end, and otherwise when the next spent unit is free. */
  readonly resetsAt: number | null;
}

/** What one rule would say to the next call of one key. */
export interface KeyState extends KeyRow {
  /** Names where the rule reads its key, such as `'body.email + ip'`. It is null for `consume`. */
  readonly source: string | null;
  readonly allowed: boolean;
  readonly shadow: boolean;
  readonly reason?: 'limit' | 'blocked' | 'never-fits' | 'unavailable';
  readonly max: number | null;
  readonly used: number;
  readonly remaining: number | null;
  readonly resetMs: number;
  /** It is null if no wait would help. */
  readonly retryAfterMs: number | null;
  readonly degraded: boolean;
  /** The key's own override of the whole rule. */
  readonly override: OverrideView | null;
  /** All the key's own overrides, also those of single limits. */
  readonly overrides: readonly OverrideView[];
  /** The block that was set by hand. */
  readonly block: Expiry | null;
  /** The key has spent something, or has a block or an override of its own. */
  readonly recorded: boolean;
  readonly limits: readonly LimitUse[];
}

export interface Lookup extends KeyState {
  /** The same key under the other rules that have it. */
  readonly others: readonly KeyState[];
  /** The number of rules that may have the key too, but are not in the answer. */
  readonly unsearched: number;
}

/** Names a key by its value, its address or both, or by the `id` of a row. */
export interface KeyRequest {
  readonly name?: string;
  readonly key?: string | readonly string[];
  readonly ip?: string;
  readonly id?: string;
}

/** Gives the end of a change as a duration or as an instant. */
export interface EndRequest {
  readonly for?: string;
  readonly until?: number;
}

/** The request and the answer of each route. A route without a request is a GET. */
export interface Routes {
  rules: { request: undefined; answer: Inventory };
  statistics: { request: undefined; answer: Traffic };
  /** The rows whose ids are in `keep` stay among `others`, even with nothing recorded. */
  lookup: { request: KeyRequest & { readonly keep?: readonly string[] }; answer: Lookup };
  reset: { request: KeyRequest; answer: KeyState };
  block: { request: KeyRequest & EndRequest; answer: KeyState };
  unblock: { request: KeyRequest; answer: KeyState | KeyRow };
  override: {
    request: KeyRequest &
      EndRequest & { readonly max: string | number | null; readonly limit?: string };
    answer: Subject & { readonly override: OverrideView | null };
  };
}
