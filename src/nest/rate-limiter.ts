import { Inject, Injectable } from '@nestjs/common';
import type { Entry, LimitOptions } from '../core/catalog/catalog.js';
import type { Decision } from '../core/model/decision.js';
import type { Reservation } from '../core/settlement/reservation.js';
import { type Duration, parseRuleDuration } from '../core/input/duration.js';
import { BadInputError, RateLimitConfigError, within } from '../core/input/errors.js';
import type { KeyValue } from '../core/model/key.js';
import { checkOptionNames, parseUnits } from '../core/input/parse.js';
import type { AlgorithmOptions, BucketOptions, SharedOptions } from '../core/model/settings.js';
import { andThen } from '../core/model/store.js';
import { type Claim } from '../core/model/claim.js';
import { CONFIRM_AFTER_MS } from './call/call.js';
import { UndecidedException } from './transports/exceptions.js';
import { Runtime } from './runtime.js';

const MAX_LIMITS_PER_CALL = 100;

interface Subject {
  /** A value, never an expression; or the values of a list key. Omitted: the rule's fixed key. */
  key?: KeyValue | readonly KeyValue[] | null;
  /** A client address: the key if `key` is missing, and the `$ip` part of a list key. */
  ip?: string;
  /** Whole units to spend. Default: the rule's, or 1. 0 spends nothing. */
  cost?: number | string;
}

interface Allowance {
  /** The allowance in whole units. 0 refuses everything. */
  max: number | string;
}

interface KnownName extends Partial<Allowance>, Pick<BucketOptions, 'burst'> {
  /** A policy, a declared rule, or a name that `consume` was given before. It brings its settings. */
  name: string;
  window?: never;
  algorithm?: never;
}

/** A limit in full, or a known name with any settings that are to differ. */
export type Limit = Subject & SharedOptions & ((Allowance & AlgorithmOptions) | KnownName);

export interface OverrideOptions {
  /** The allowance from now on. What was already spent stays spent. */
  max: number | string;
  /** How long it holds. Default: until it is removed. */
  for?: Duration;
}

function forNest(error: unknown): Error {
  return error instanceof BadInputError
    ? UndecidedException.badInput(error.message)
    : (error as Error);
}

function holdsCharges({ quota }: Claim): boolean {
  return quota.held > 0;
}

/** Rate limiting by hand. It shares its budgets with `@RateLimit`, by name. */
@Injectable()
export class RateLimiter {
  constructor(@Inject(Runtime) private readonly runtime: Runtime) {}

  /**
   * Spends from every limit or from none. Resolves for a refusal too: look at `allowed`.
   * `signal` ends a `wait`, by rejecting with its reason.
   */
  consume(limits: Limit | readonly Limit[], options?: { signal?: AbortSignal }): Promise<Decision> {
    try {
      const { limiter, limits: reader } = this.runtime;
      const claims = Array.isArray(limits)
        ? this.claimsOf(limits)
        : [reader.claim(limits as Limit)];
      const reservation = limiter.decide(claims, options?.signal);
      return Promise.resolve(
        claims.some(holdsCharges) ? andThen(reservation, this.confirmLater) : reservation,
      );
    } catch (error) {
      return Promise.reject(forNest(error));
    }
  }

  /** Tells whether a call would pass, and what is left. Spends nothing. */
  async peek(limit: Limit): Promise<Decision> {
    const { administration, limits } = this.runtime;
    const [entry, key] = this.locate(limit);
    return await administration.peek(
      entry.rule,
      key,
      limits.max(entry, limit),
      this.checked(() => limits.cost(entry, limit)),
    );
  }

  /** Forgets all that a key has spent, and lifts its block. */
  async reset(limit: Limit): Promise<void> {
    const [{ rule }, key] = this.locate(limit);
    await this.runtime.administration.reset(rule, key);
  }

  /** Refuses a key under this rule for `duration` from now. */
  async block(limit: Limit, duration: Duration): Promise<void> {
    const [{ rule }, key] = this.locate(limit);
    await this.runtime.administration.block(rule, key, parseRuleDuration('The block', duration));
  }

  /** Changes a rule's `max` on every instance: for one key, or with no key for all. `null` undoes it. */
  async override(
    target: Pick<Subject, 'key' | 'ip'> & { name: string },
    override: OverrideOptions | null,
  ): Promise<void> {
    const { administration, limits, catalog } = this.runtime;
    const [max, forMs] = within('override', () => {
      checkOptionNames(target, ['name', 'key', 'ip']);
      if (override === null) return [null, undefined];
      checkOptionNames(override, ['max', 'for']);
      const duration =
        override.for === undefined ? undefined : parseRuleDuration('for', override.for);
      return [parseUnits('max', override.max, 0), duration];
    });
    const entry = catalog.find(target.name);
    // A key that is present but empty is an error, never the whole rule.
    const forOneKey = 'key' in target || 'ip' in target;
    const key = forOneKey ? this.checked(() => limits.key(entry, target)) : undefined;
    await administration.override(entry.rule.budget.name, key, max, forMs);
  }

  private claimsOf(limits: readonly LimitOptions[]): Claim[] {
    if (limits.length === 0 || limits.length > MAX_LIMITS_PER_CALL) {
      throw new RateLimitConfigError(
        `consume got ${limits.length} limits. Give 1 to ${MAX_LIMITS_PER_CALL}.`,
      );
    }
    return limits.map((limit) => this.runtime.limits.claim(limit));
  }

  private locate(limit: LimitOptions): [Entry, string] {
    const entry = this.runtime.catalog.resolve(limit);
    return [entry, this.checked(() => this.runtime.limits.key(entry, limit))];
  }

  private checked<T>(read: () => T): T {
    try {
      return read();
    } catch (error) {
      throw forNest(error);
    }
  }

  /** A caller may refund its successes and never report its failures. */
  private readonly confirmLater = (reservation: Reservation): Reservation => {
    this.runtime.limiter.confirmLater(reservation, CONFIRM_AFTER_MS);
    return reservation;
  };
}
