import { NotFoundException } from '@nestjs/common';
import { LRUCache } from 'lru-cache';
import type { Entry } from '../core/catalog/catalog.js';
import { formatDuration, parseRuleDuration } from '../core/input/duration.js';
import { BadInputError, quote, within } from '../core/input/errors.js';
import type { Override } from '../core/catalog/overrides.js';
import { checkOptionNames, parseUnits } from '../core/input/parse.js';
import { parseName } from '../core/model/settings.js';
import type { Runtime } from '../nest/runtime.js';
import { idOf, maskKey } from './masking.js';
import { describeRules } from './rule-views.js';
import type { Statistics } from './statistics.js';

const MAX_KEYS_SHOWN = 20;
const MAX_KEY_OVERRIDES_SHOWN = 200;
const KEY_FIELDS = ['key', 'ip', 'id'];

type Body = Record<string, unknown>;

function compare(a: string, b: string): number {
  return Number(a > b) - Number(a < b);
}

/** The name of the rule that a request is about, once its fields are known to be `allowed`. */
function nameIn(body: Body, ...allowed: string[]): string {
  within('The body', () => checkOptionNames(body, ['name', ...KEY_FIELDS, ...allowed]));
  return parseName(body.name);
}

/** What an operator can see and do. No answer of it holds an unmasked key. */
export class Operator {
  /** By id. A key stays within reach for a while after it has left its list. */
  private readonly shownKeys = new LRUCache<string, string>({ max: 2000 });

  constructor(
    private readonly runtime: Runtime,
    private readonly statistics: Statistics,
  ) {}

  rules(): object {
    const { catalog, registry, overrides } = this.runtime;
    // In an order that holds from one refresh to the next, so that no button moves under a click.
    const all = overrides.list().sort((a, b) => compare(a.name, b.name) || compare(a.key, b.key));
    const entries = catalog.list().sort((a, b) => compare(a.rule.budget.name, b.rule.budget.name));
    const listed = [
      ...all.filter(({ key }) => key === ''),
      ...all.filter(({ key }) => key !== '').slice(0, MAX_KEY_OVERRIDES_SHOWN),
    ];
    return {
      rules: describeRules(entries, registry.plans),
      overrideCount: all.length,
      overrides: listed.map((override) => ({
        ...this.show(override.name, override.key),
        ...this.termsOf(override),
      })),
    };
  }

  async traffic(): Promise<object> {
    const { shared, options } = this.runtime;
    const { keys, ...summary } = await this.statistics.summary();
    const shardsDown = shared?.shardsDown() ?? [];
    return {
      store: {
        kind: shared ? 'redis' : 'memory',
        enabled: options.enabled,
        healthy: !shared || (shardsDown.length === 0 && summary.scope === 'fleet'),
        shardsDown,
        whenRedisFails: options.whenRedisFails,
        prefix: options.prefix,
      },
      ...summary,
      keys: keys
        .slice(0, MAX_KEYS_SHOWN)
        .map(({ name, key, ...counted }) => ({ ...this.show(name, key), ...counted })),
    };
  }

  async lookup(body: Body): Promise<object> {
    const name = nameIn(body);
    return this.standingOf(name, await this.keyIn(name, body));
  }

  async reset(body: Body, author: string): Promise<object> {
    const name = nameIn(body);
    const key = await this.keyIn(name, body);
    await this.runtime.administration.reset(this.entryOf(name).rule, key);
    this.log(name, key, 'reset', author);
    return this.standingOf(name, key);
  }

  async block(body: Body, author: string): Promise<object> {
    const name = nameIn(body, 'for');
    const ms = parseRuleDuration('for', body.for);
    const key = await this.keyIn(name, body);
    await this.runtime.administration.block(this.entryOf(name).rule, key, ms);
    this.log(name, key, `blocked for ${formatDuration(ms)}`, author);
    return this.standingOf(name, key);
  }

  async override(body: Body, author: string): Promise<object> {
    const { administration, overrides } = this.runtime;
    const name = nameIn(body, 'max', 'for');
    const max = body.max === null ? null : parseUnits('max', body.max, 0);
    const forMs = body.for === undefined ? undefined : parseRuleDuration('for', body.for);
    const known = this.findEntry(name) !== undefined;
    // An override outlives a rule that was renamed, and must still be removable.
    if (max !== null || !overrides.list().some((each) => each.name === name)) this.entryOf(name);
    // A key that is present but empty is an error, never the whole rule.
    const forOneKey = KEY_FIELDS.some((field) => field in body);
    const key = forOneKey ? await this.keyIn(name, body) : undefined;
    await administration.override(name, key, max, forMs);
    const span = forMs === undefined ? '' : ` for ${formatDuration(forMs)}`;
    this.log(name, key, max === null ? 'override removed' : `max set to ${max}${span}`, author);
    if (key !== undefined && known) return this.standingOf(name, key);
    return { ...this.show(name, key ?? ''), override: this.overrideOf(name, key ?? '') };
  }

  private findEntry(name: string): Entry | undefined {
    return this.runtime.catalog.list().find(({ rule }) => rule.budget.name === name);
  }

  private entryOf(name: string): Entry {
    const entry = this.findEntry(name);
    if (entry) return entry;
    throw new NotFoundException(
      `This instance has no rule named ${quote(name)}. Use a name from the list of rules.`,
    );
  }

  /** The stored key that a request names: by its value and address, or by the id of a row. */
  private async keyIn(name: string, body: Body): Promise<string> {
    const { limits, overrides } = this.runtime;
    if (!('id' in body)) return limits.key(this.entryOf(name), body);
    const { id } = body;
    if (typeof id !== 'string' || 'key' in body || 'ip' in body) {
      throw new BadInputError('Give either the id of a row, as text, or a key or ip.');
    }
    const shown = this.shownKeys.get(id);
    if (shown !== undefined && idOf(name, shown) === id) return shown;
    // Another instance has shown it.
    const entry = this.findEntry(name);
    const rows = [...(await this.statistics.summary()).keys, ...overrides.list()];
    const key = [
      ...(entry?.fixedKey ? [limits.key(entry, {})] : []),
      ...rows.filter((row) => row.name === name).map((row) => row.key),
    ].find((candidate) => candidate !== '' && idOf(name, candidate) === id);
    if (key !== undefined) return key;
    throw new NotFoundException('That key is no longer in any list. Look it up by its value.');
  }

  private async standingOf(name: string, key: string): Promise<object> {
    const { administration, limits } = this.runtime;
    const entry = this.entryOf(name);
    const decision = await administration.peek(
      entry.rule,
      key,
      limits.max(entry, {}),
      entry.cost ?? 1,
    );
    return { ...decision.limits[0], ...this.show(name, key), override: this.overrideOf(name, key) };
  }

  private overrideOf(name: string, key: string): object | null {
    const found = this.runtime.overrides
      .list()
      .find((each) => each.name === name && each.key === key);
    return found ? this.termsOf(found) : null;
  }

  private termsOf({ max, until }: Override): object {
    return { max, endsInMs: until === Infinity ? null : until - this.runtime.options.clock() };
  }

  /** `key` is in stored form, or `''` for the whole rule. */
  private show(name: string, key: string): object {
    if (key === '') return { name, key: null, id: null };
    const id = idOf(name, key);
    this.shownKeys.set(id, key);
    return { name, key: maskKey(key), id };
  }

  private log(name: string, key: string | undefined, change: string, author: string): void {
    const subject = key === undefined ? 'all keys' : `key ${JSON.stringify(maskKey(key))}`;
    this.runtime.reporter.log.log(
      `Rate limit ${JSON.stringify(name)}, ${subject}: ${change} by ${author}.`,
    );
  }
}
