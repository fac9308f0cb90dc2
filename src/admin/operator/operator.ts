import { NotFoundException, ServiceUnavailableException } from '@nestjs/common';
import type { Override } from '../../core/catalog/overrides.js';
import { formatDuration } from '../../core/input/duration.js';
import { BadInputError, quote, StoreUnavailableError, within } from '../../core/input/errors.js';
import { parseUnits } from '../../core/input/parse.js';
import { qualifiedNameOf } from '../../core/model/budget.js';
import { parseName } from '../../core/model/settings.js';
import { isHashedKey, looksStored } from '../../core/model/key.js';
import type { Runtime } from '../../nest/runtime.js';
import type { Dated, KeyRow, KeyState, Routes } from '../api.js';
import type { Statistics } from '../statistics/statistics.js';
import { callerOf } from './key-forms.js';
import { KeySearch } from './key-search.js';
import { KeyStates } from './key-states.js';
import { maskKey } from './masking.js';
import { overrideViewOf } from './override-views.js';
import { Overview } from './overview.js';
import {
  type Body,
  checkFields,
  namesKey,
  readDuration,
  readEnd,
  readId,
  readKeptIds,
  readTypedKey,
} from './request-body.js';
import { type KnownRule, knownRules } from './rule-views.js';
import { ShownKeys } from './shown-keys.js';

type Answer<Route extends keyof Routes> = Promise<Routes[Route]['answer'] & Dated>;

/** The rule and the key that a request is about. `key` is in stored form, or `''` for all keys. */
interface Target {
  readonly name: string;
  readonly key: string;
  /** An override or a block outlives a rule that was renamed, and must still be removable. */
  readonly rule: KnownRule | undefined;
}

function requireRule({ name, rule }: Pick<Target, 'name' | 'rule'>): KnownRule {
  if (rule) return rule;
  throw new NotFoundException(
    `This instance has no rule named ${quote(name)}. Use a name from the list of rules.`,
  );
}

function describeEnd(body: Body, ms: number | undefined): string {
  if (typeof body.until === 'number') return ` until ${new Date(body.until).toISOString()}`;
  return ms === undefined ? '' : ` for ${formatDuration(ms)}`;
}

/** Does the work of each JSON route. No answer holds an unmasked key. */
export class Operator {
  private readonly shownKeys: ShownKeys;
  private readonly overview: Overview;
  private readonly states: KeyStates;
  private readonly search: KeySearch;

  constructor(
    private readonly runtime: Runtime,
    statistics: Statistics,
  ) {
    this.shownKeys = new ShownKeys(runtime.shared);
    this.overview = new Overview(runtime, statistics, this.shownKeys);
    this.states = new KeyStates(runtime, this.shownKeys);
    this.search = new KeySearch(runtime, this.states, this.shownKeys);
  }

  async inventory(): Answer<'rules'> {
    await this.catchUp();
    return this.dated(this.overview.inventory());
  }

  async traffic(): Answer<'statistics'> {
    return this.dated(await this.overview.traffic());
  }

  /** A key or address without a `name` is looked up under all rules. */
  async lookup(body: Body): Answer<'lookup'> {
    checkFields(body, 'keep');
    await this.catchUp();
    const rules = knownRules(this.runtime);
    const typed = 'key' in body || 'ip' in body ? readTypedKey(body) : undefined;
    const underAllRules = typed && body.name === undefined && readId(body) === undefined;
    if (underAllRules && !typed.key && !typed.ip) {
      throw new BadInputError('Give a key that is not empty, or an ip.');
    }
    const target = underAllRules ? undefined : await this.targetOf(body, rules);
    const origin = target && { rule: requireRule(target), key: target.key };
    return this.dated(await this.search.lookUp(rules, callerOf(typed, origin), readKeptIds(body)));
  }

  async reset(body: Body, author: string): Answer<'reset'> {
    checkFields(body);
    const target = await this.targetOf(body);
    const resetting = this.runtime.administration.reset(requireRule(target).first, target.key);
    await this.record(target, 'reset', author, resetting);
    return this.dated(await this.stateOf(target));
  }

  async block(body: Body, author: string): Answer<'block'> {
    checkFields(body, 'for', 'until');
    const target = await this.targetOf(body);
    const { first } = requireRule(target);
    await this.requireEnforced(target);
    const ms = readEnd(body, this.runtime.options.clock()) ?? readDuration(undefined);
    const blocking = this.runtime.administration.block(first, target.key, ms);
    await this.record(target, `blocked${describeEnd(body, ms)}`, author, blocking);
    return this.dated(await this.stateOf(target));
  }

  async unblock(body: Body, author: string): Answer<'unblock'> {
    checkFields(body);
    const target = await this.targetOf(body);
    const { name, key, rule } = target;
    if (this.runtime.overrides.blockedMs(name, key) === 0) requireRule(target);
    const lifting = this.runtime.administration.unblock(name, key, rule?.first);
    await this.record(target, 'block lifted', author, lifting);
    return this.dated(rule ? await this.stateOf(target) : await this.rowOf(target));
  }

  async override(body: Body, author: string): Answer<'override'> {
    // A `limit` that is no name was meant as `max`, which the check then suggests.
    checkFields(body, 'max', 'for', 'until', ...(typeof body.limit === 'string' ? ['limit'] : []));
    const { administration, catalog, overrides, options } = this.runtime;
    const max = body.max === null ? null : parseUnits('max', body.max, 0);
    const target = await this.targetOf(body, knownRules(this.runtime), !namesKey(body));
    const { key, rule } = target;
    const limit =
      body.limit === undefined ? undefined : within('limit', () => parseName(body.limit));
    const name = limit === undefined ? target.name : qualifiedNameOf(target.name, limit);
    const find = (): Override | undefined =>
      overrides.list().find((each) => each.name === name && each.key === key);
    if (max !== null || !overrides.list().some((each) => each.name === name)) requireRule(target);
    if (limit !== undefined && max !== null && !find()) await this.requireLimit(target, limit);

    const ms = readEnd(body, options.clock());
    const change = max === null ? 'override removed' : `max set to ${max}${describeEnd(body, ms)}`;
    const applying = administration.override(name, key || undefined, max, ms);
    await this.record({ ...target, name }, change, author, applying);
    const found = find();
    const override = found ? overrideViewOf(catalog, found, options.clock()) : null;
    if (key === '') return this.dated({ ...this.shownKeys.subjectOf(target.name, key), override });
    return this.dated({ ...(await (rule ? this.stateOf(target) : this.rowOf(target))), override });
  }

  private dated<T extends object>(answer: T): T & Dated {
    return { ...answer, now: this.runtime.options.clock() };
  }

  /** An idle process does not poll, so it may lack the latest overrides and blocks. */
  private async catchUp(): Promise<void> {
    await this.runtime.shared?.overrideStore.refresh();
  }

  private async targetOf(
    body: Body,
    rules = knownRules(this.runtime),
    forAllKeys = false,
  ): Promise<Target> {
    const name = parseName(body.name);
    const rule = rules.find((each) => each.name === name);
    await this.catchUp();
    return { name, rule, key: forAllKeys ? '' : await this.keyOf(body, name, rule) };
  }

  /** Gives the stored key that a request names, by its value and address or by the id of a row. */
  private async keyOf(body: Body, name: string, rule: KnownRule | undefined): Promise<string> {
    const id = readId(body);
    if (id === undefined) {
      const [{ first }, typed] = [requireRule({ name, rule }), readTypedKey(body)];
      if (isHashedKey(typed.key)) return typed.key;
      if (!looksStored(typed.key, first.budget.folds)) return this.runtime.limits.key(first, typed);
      throw new BadInputError(
        "That key looks like one from an event. Give the caller's own value or address. If it is " +
          'the value itself, look it up under all rules.',
      );
    }
    const key = (await this.shownKeys.find(name, id)) ?? (await this.overview.findListed(name, id));
    if (key !== undefined) return key;
    throw new NotFoundException('That key is no longer in any list. Look it up by its value.');
  }

  /** A rule with `limits` can be a dry run for one key and enforced for another. */
  private async requireEnforced(target: Target): Promise<void> {
    const { budget, traits } = requireRule(target).first;
    if (!(traits.dynamic ? (await this.stateOf(target)).shadow : budget.shadow)) return;
    throw new BadInputError(
      `${quote(target.name)} is a shadow rule, which never refuses a call, so a block there would ` +
        'stop nothing. Block the key under an enforced rule.',
    );
  }

  /** An override of a misspelt limit would be stored, and change nothing. */
  private async requireLimit(target: Target, limit: string): Promise<void> {
    const { dynamic } = requireRule(target).first.traits;
    if (!dynamic) throw new BadInputError('limit is for a rule with limits. Leave it out.');
    if (target.key === '') return;
    const names = (await this.stateOf(target)).limits.flatMap((use) => use.limit ?? []);
    if (names.length === 0 || names.includes(limit)) return;
    throw new BadInputError(
      `limit is ${quote(limit)}. This key has ${names.map(quote).join(', ')}.`,
    );
  }

  private async rowOf({ name, key }: Target): Promise<KeyRow> {
    const row = this.shownKeys.rowOf(name, key);
    await this.shownKeys.share([row]);
    return row;
  }

  private async stateOf(target: Target): Promise<KeyState> {
    const ruleKey = { rule: requireRule(target), key: target.key };
    const [[state]] = await Promise.all([this.states.read([ruleKey]), this.rowOf(target)]);
    return state!;
  }

  /** Waits for a change and logs it. One that Redis did not confirm is logged too: it may apply. */
  private async record(
    { name, key }: Target,
    change: string,
    author: string,
    applying: Promise<void>,
  ): Promise<void> {
    const { log } = this.runtime.reporter;
    const subject = key === '' ? 'all keys' : `key ${JSON.stringify(maskKey(key))}`;
    const line = `Rate limit ${JSON.stringify(name)}, ${subject}: ${change} by ${author}.`;
    try {
      await applying;
    } catch (error) {
      if (!(error instanceof StoreUnavailableError)) throw error;
      log.warn(`${line} Redis did not confirm this.`);
      throw new ServiceUnavailableException(
        'Redis did not confirm the change, but it may still apply. ' +
          'Check it when Redis is back, before you try again.',
      );
    }
    log.log(line);
  }
}
