import { claimsOfLimits } from '../../core/catalog/plan-limits.js';
import { ResolvedLimit } from '../../core/catalog/resolved-limit.js';
import { BadInputError, messageOf, RateLimitConfigError, within } from '../../core/input/errors.js';
import { parseMax, parseCost, readCost, toCost } from '../../core/input/parse.js';
import { takesSlot } from '../../core/model/claim.js';
import type { Reporter } from '../../core/model/events.js';
import { buildKey, EVERYONE } from '../../core/model/key.js';
import { andThen, type MaybePromise } from '../../core/model/store.js';
import type { Providers } from '../internals/providers.js';
import type { ModuleSkip } from '../rules/module-sources.js';
import type { BoundRule } from '../rules/parsed-rule.js';
import {
  type CallContext,
  checkProvider,
  isThenable,
  NOT_YET,
  readSource,
  type Source,
} from '../rules/sources.js';
import type { ClientAddresses } from '../transports/client-address.js';
import { UndecidedException } from '../transports/exceptions.js';
import { Exemptions } from './exemptions.js';

/** What one rule claims of a call: nothing if it skips the call, or `NOT_YET` before guards. */
type RuleClaims = readonly ResolvedLimit[] | typeof NOT_YET;

/** The positions in `ParsedRule.sources`, and so in the values that are read from them. */
const [SKIP, LIMITS, MAX, COST, KEY] = [0, 1, 2, 3, 4];

/** Whether a global rule's `match` covers the HTTP method of this call. */
function coversMethod({ parsed: { methods } }: BoundRule, { context }: CallContext): boolean {
  return methods?.has(context.getArgByIndex<{ method: string }>(0).method) ?? true;
}

function limitsOf(
  { rule }: BoundRule,
  values: readonly unknown[],
  key: string,
  cost: number,
): ResolvedLimit[] {
  const max = values[MAX];
  if (!rule.settings.hasLimits) return [new ResolvedLimit(rule.quota(parseMax(max), cost), key)];
  const defaultMax = max === undefined || max === null ? undefined : parseMax(max);
  return claimsOfLimits(rule, values[LIMITS], key, defaultMax, cost);
}

/** Joins the claims of a stage. The rules of one decorator are postponed together. */
function collect(
  rules: readonly BoundRule[],
  found: readonly RuleClaims[],
  postponed: BoundRule[] | undefined,
): ResolvedLimit[] {
  const late = found.includes(NOT_YET) ? rules.filter((_, i) => found[i] === NOT_YET) : undefined;
  const limits: ResolvedLimit[] = [];
  for (let i = 0; i < rules.length; i++) {
    const bound = rules[i]!;
    if (late?.some(({ group }) => group === bound.group)) postponed!.push(bound);
    else for (const limit of found[i] as readonly ResolvedLimit[]) limits.push(limit);
  }
  return limits;
}

/** Reads from a call what its rules claim. It makes no promise unless a source gives one. */
export class ClaimReader {
  private readonly exemptions: Exemptions | undefined;

  constructor(
    private readonly addresses: ClientAddresses,
    private readonly reporter: Reporter,
    private readonly skip?: ModuleSkip,
  ) {
    this.exemptions = skip && new Exemptions(skip, addresses, reporter);
  }

  /** Whether the module's `skip` can make any rule wait for the guards. */
  get postponesAll(): boolean {
    return this.skip?.mayNeedGuards ?? false;
  }

  /** Throws if the module's `skip` needs a provider that the app does not have. */
  checkProviders(providers: Providers): void {
    const { skip } = this;
    if (skip) within('RateLimitModule: skip', () => checkProvider(skip.source, providers));
  }

  /**
   * Gives the limits of the rules that apply to this call. Pass `postponed` while guards have yet
   * to run: it receives the rules that must be read again when they have.
   */
  read(
    rules: readonly BoundRule[],
    call: CallContext,
    postponed?: BoundRule[],
  ): MaybePromise<ResolvedLimit[]> {
    if (!this.exemptions) return this.readRules(rules, call, postponed);
    return andThen(this.exemptions.ask(call, postponed !== undefined), (exempt) => {
      if (exempt === NOT_YET) postponed!.push(...rules);
      return exempt === false ? this.readRules(rules, call, postponed) : [];
    });
  }

  /**
   * Gives the limits of postponed rules for a call that a guard has turned away. A key that cannot
   * be read is the address. Bad input from the client rejects, as it would had the guard let the
   * call through, so that the answer cannot tell a right password from a wrong one.
   */
  async readTurnedAway(rules: readonly BoundRule[], call: CallContext): Promise<ResolvedLimit[]> {
    if (await this.exemptions?.isSure(call, false)) return [];
    const found = rules.map(async (bound) => {
      const values = await this.readWhatExists(bound, call, () => true);
      // A cost that a function cannot tell without the guard counts as 1.
      if (!bound.parsed.sources[COST]!.part) values[COST] = toCost(values[COST], 1) ?? 1;
      return this.resolveWhatExists(bound, values, call);
    });
    return (await Promise.all(found)).flat();
  }

  /**
   * Gives one unit from the client address, for a rule whose key is in a body that is not parsed
   * yet. What cannot be told without the body is taken at its strictest.
   */
  async deposit(bound: BoundRule, call: CallContext): Promise<readonly ResolvedLimit[]> {
    if (await this.exemptions?.isSure(call, true)) return [];
    const isKnown = (source: Source): boolean =>
      !source.readsBody && !bound.parsed.key.includes(source);
    const values = await this.readWhatExists(bound, call, isKnown);
    values[MAX] ??= 1;
    values[COST] = 1;
    return this.resolveWhatExists(bound, values, call);
  }

  private readRules(
    rules: readonly BoundRule[],
    call: CallContext,
    postponed: BoundRule[] | undefined,
  ): MaybePromise<ResolvedLimit[]> {
    const found = rules.map((bound) => this.readRule(bound, call, postponed !== undefined));
    if (!found.some(isThenable)) return collect(rules, found as RuleClaims[], postponed);
    return Promise.all(found.map((claims) => Promise.resolve(claims))).then((all) =>
      collect(rules, all, postponed),
    );
  }

  /** Rejects rather than throws, so that no other rule's promise is left without a handler. */
  private readRule(bound: BoundRule, call: CallContext, early: boolean): MaybePromise<RuleClaims> {
    try {
      if (!coversMethod(bound, call)) return [];
      const values = this.readValues(bound.parsed.sources, call, early, []);
      if (!(values instanceof Promise)) return this.resolve(bound, values, call);
      return values
        .then((all) => this.resolve(bound, all, call))
        .catch((error: unknown) => this.fail(bound, error));
    } catch (error) {
      return this.fail(bound, error);
    }
  }

  /** Reads the sources in order. It stops at a `skip` that says yes, and at `NOT_YET`. */
  private readValues(
    sources: readonly Source[],
    call: CallContext,
    early: boolean,
    values: unknown[],
  ): MaybePromise<unknown[]> {
    while (values.length < sources.length && values[SKIP] !== true && values.at(-1) !== NOT_YET) {
      const value = readSource(sources[values.length]!, call, this.addresses, early);
      if (isThenable(value)) {
        return Promise.resolve(value).then((resolved) =>
          this.readValues(sources, call, early, [...values, resolved]),
        );
      }
      values.push(value);
    }
    return values;
  }

  /** Reads the sources that are `wanted`. The others, and those that fail, give undefined. */
  private async readWhatExists(
    { parsed }: BoundRule,
    call: CallContext,
    wanted: (source: Source) => boolean,
  ): Promise<unknown[]> {
    const results = await Promise.allSettled(
      parsed.sources.map(async (source) =>
        wanted(source) ? await readSource(source, call, this.addresses, false) : undefined,
      ),
    );
    return results.map((result) => (result.status === 'fulfilled' ? result.value : undefined));
  }

  private resolve(bound: BoundRule, values: readonly unknown[], call: CallContext): RuleClaims {
    if (values[SKIP] === true) return [];
    if (values.at(-1) === NOT_YET) return NOT_YET;
    const key = this.keyOf(bound, values, call, true);
    // A bad cost is the client's mistake, unless it comes from the app's own data.
    const cost = bound.parsed.sources[COST]!.token
      ? parseCost('cost', values[COST], 1)
      : readCost(values[COST], 1);
    return limitsOf(bound, values, key, cost);
  }

  /** Resolves a rule for a call that may lack its `max` or `limits`, and gives nothing if it does. */
  private resolveWhatExists(
    bound: BoundRule,
    values: readonly unknown[],
    call: CallContext,
  ): MaybePromise<readonly ResolvedLimit[]> {
    if (values[SKIP] === true || !coversMethod(bound, call)) return [];
    try {
      const key = this.keyOf(bound, values, call, false);
      return limitsOf(bound, values, key, readCost(values[COST], 1)).filter(
        (limit) => !takesSlot(limit),
      );
    } catch (error) {
      return error instanceof BadInputError ? this.fail(bound, error) : [];
    }
  }

  private keyOf(
    bound: BoundRule,
    values: readonly unknown[],
    call: CallContext,
    warns: boolean,
  ): string {
    const { rule, parsed } = bound;
    if (parsed.key.length === 0)
      return this.addresses.keyOfCall(call.transport, call.context) ?? EVERYONE;
    try {
      return buildKey(rule.budget.folds, values.slice(KEY), (index) =>
        this.addressFor(parsed.key[index]!, bound, call, warns),
      );
    } catch (error) {
      if (!(error instanceof BadInputError) || !parsed.key.every(({ token }) => token)) throw error;
      throw new RateLimitConfigError(`fromProvider gave a bad key. ${error.message}`);
    }
  }

  /** Gives the client address, which takes the place of a key value that is missing. */
  private addressFor(
    source: Source,
    { parsed }: BoundRule,
    call: CallContext,
    warns: boolean,
  ): string {
    const address = this.addresses.keyOfCall(call.transport, call.context);
    const method = parsed.site!.label;
    const missing = source.maker ? `key from ${source.maker}` : source.label;
    if (address === undefined) {
      throw new RateLimitConfigError(
        `its key (${source.maker ?? source.label}) is missing in ${method}, and there is no client address to ` +
          'use instead. Always pass a value, or leave such calls out with skip.',
      );
    }
    if (source.part !== 'ip' && warns) {
      this.reporter.warnOnce(
        `missing key ${parsed.name}`,
        `Rate limit "${parsed.name}": a call of ${method} had no ${missing}, so its client ` +
          'address counts instead. If every call should have that key, check how it is read, and ' +
          'set it in middleware or a guard, not later. To leave such calls out, use skip.',
      );
    }
    return address;
  }

  /** Rejects with what the caller is to see, except for a shadow rule, which never refuses. */
  private fail({ parsed }: BoundRule, error: unknown): MaybePromise<never[]> {
    const { name, settings } = parsed;
    const isBadRule = error instanceof RateLimitConfigError;
    const message = `Rate limit "${name}": ${messageOf(error)}`;
    if (isBadRule || settings.shadow) {
      this.reporter.warnOnce(`failed ${name}`, message.replace(/\s+/g, ' '));
    }
    if (settings.shadow) return [];
    if (error instanceof BadInputError)
      return Promise.reject(UndecidedException.badInput(error.message));
    return Promise.reject(isBadRule ? UndecidedException.badRule(message) : (error as Error));
  }
}
