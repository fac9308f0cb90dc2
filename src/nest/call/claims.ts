import { BadInputError, messageOf, RateLimitConfigError } from '../../core/input/errors.js';
import type { Reporter } from '../../core/model/events.js';
import { encodeKey, EVERYONE, joinKeys } from '../../core/model/key.js';
import { readCost } from '../../core/catalog/limit-reader.js';
import { parseUnits, toUnits } from '../../core/input/parse.js';
import { andThen, type MaybePromise } from '../../core/model/store.js';
import { type Claim } from '../../core/model/claim.js';
import type { ClientAddresses } from '../transports/client-address.js';
import { UndecidedException } from '../transports/exceptions.js';
import type { BoundRule } from '../rules/plan.js';
import type { CallContext, Source } from '../rules/sources.js';

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | null | undefined)?.then === 'function';
}

/** Maps at once unless a result is a promise. */
function mapSoon<T, U>(items: readonly T[], map: (item: T) => MaybePromise<U>): MaybePromise<U[]> {
  const results: MaybePromise<U>[] = [];
  try {
    for (const item of items) results.push(map(item));
  } catch (error) {
    void Promise.allSettled(results);
    throw error;
  }
  return results.some(isThenable) ? Promise.all(results) : (results as U[]);
}

/** Reads from a call what its rules claim. */
export class ClaimReader {
  constructor(
    private readonly addresses: ClientAddresses,
    private readonly reporter: Reporter,
  ) {}

  /** Leaves out rules that skip this call. */
  read(rules: readonly BoundRule[], call: CallContext): MaybePromise<Claim[]> {
    return andThen(
      mapSoon(rules, (bound) => this.tryClaim(bound, call)),
      (claims) => claims.filter((claim) => claim !== undefined),
    );
  }

  /**
   * One unit from the client address, for a rule whose key is in a body that is not parsed yet.
   * What cannot be told without the body is taken at its strictest.
   */
  async deposit({ rule, parsed }: BoundRule, call: CallContext): Promise<Claim | undefined> {
    const readEarly = (source: Source | number | undefined): unknown =>
      typeof source === 'object' ? !source.readsBody && source.read(call) : source;
    const address = this.addressOf(call);
    if (address === undefined || (await readEarly(parsed.skip)) === true) return undefined;
    const quota = rule.quota(toUnits(await readEarly(parsed.max), 0) ?? 1, 1);
    return { quota, key: joinKeys(rule.budget.folds.map(() => address)) };
  }

  private tryClaim(bound: BoundRule, call: CallContext): MaybePromise<Claim | undefined> {
    try {
      const claim = this.claim(bound, call);
      return claim instanceof Promise ? claim.catch((error) => this.fail(bound, error)) : claim;
    } catch (error) {
      return this.fail(bound, error);
    }
  }

  private claim(bound: BoundRule, call: CallContext): MaybePromise<Claim | undefined> {
    const { skip, max, cost, key } = bound.parsed;
    const valueOf = (source: Source | number): unknown =>
      typeof source === 'number' ? source : source.read(call);
    const unskipped = (): MaybePromise<Claim> =>
      andThen(mapSoon([max, cost, ...key], valueOf), (values) => ({
        quota: bound.rule.quota(parseUnits('max', values[0], 0), readCost(values[1], 1)),
        key: this.keyOf(bound, values.slice(2), call),
      }));
    if (!skip) return unskipped();
    return andThen<unknown[], Claim | undefined>(mapSoon([skip], valueOf), ([skipped]) =>
      skipped === true ? undefined : unskipped(),
    );
  }

  private keyOf(bound: BoundRule, values: readonly unknown[], call: CallContext): string {
    if (values.length === 0) return this.addressOf(call) ?? EVERYONE;
    const { rule, parsed } = bound;
    return joinKeys(
      values.map(
        (value, i) =>
          encodeKey(value, rule.budget.folds[i]) ?? this.standIn(bound, parsed.key[i]!, call),
      ),
    );
  }

  /** The address, in the place of a key value that is missing. */
  private standIn({ rule }: BoundRule, source: Source, call: CallContext): string {
    const address = this.addressOf(call);
    if (address === undefined) {
      throw new RateLimitConfigError(
        `its key (${source.label}) is missing, and there is no client address to use instead. ` +
          'Always pass a value, or leave such calls out with skip.',
      );
    }
    if (source.part !== 'ip') {
      this.reporter.warnOnce(
        `missing key ${rule.budget.name}`,
        `Rate limit "${rule.budget.name}": a call had no ${source.label}. Such calls are ` +
          'limited by client address.',
      );
    }
    return address;
  }

  private addressOf({ transport, context }: CallContext): string | undefined {
    const request = transport.parts.includes('ip') ? transport.request(context) : undefined;
    return request && this.addresses.keyOf(request);
  }

  /** Throws what the caller is to see, except for a shadow rule, which must never refuse. */
  private fail({ rule: { budget } }: BoundRule, error: unknown): undefined {
    const ours = error instanceof RateLimitConfigError;
    const message = `Rate limit "${budget.name}": ${messageOf(error)}`;
    if (ours || budget.shadow) {
      this.reporter.warnOnce(`failed ${budget.name}`, message.replace(/\s+/g, ' '));
    }
    if (budget.shadow) return undefined;
    if (error instanceof BadInputError) throw UndecidedException.badInput(error.message);
    throw ours ? UndecidedException.badRule(message) : error;
  }
}
