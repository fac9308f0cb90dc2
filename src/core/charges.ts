import { clearTimeout, setTimeout } from 'node:timers';
import type { LimitIndex } from './catalog/limit-index.js';
import { detached } from './detached.js';
import { RateLimitConfigError } from './input/errors.js';
import type { Limiter } from './limiter.js';
import { type Claim, takesSlot } from './model/claim.js';
import { type Losses, Tally } from './model/losses.js';
import type { Rule } from './model/rule.js';
import { syntheticState } from './model/store.js';
import { Reservation } from './settlement/reservation.js';

const MAX_POSTPONED_KEYS = 100_000;
const RETRY_MS = 500;
/** The instance that served the key's last call may take this many tries to be back on Redis. */
const TRIES_WITHOUT_LIMITS = 12;
const LOOK_UPS_AT_ONCE = 500;

/** A key under a rule whose limits come with each call. */
export interface KeyOfRule {
  readonly rule: Rule;
  readonly key: string;
  /** Gives the rule's own limit, or throws if it has none. */
  readonly ownLimit: () => Claim[];
}

interface Postponed extends KeyOfRule {
  readonly tally: Tally;
  triesLeft: number;
}

/** As with `settle`, the units go to the limits that were given a `cost`, or to all if none was. */
function chargesOf(claims: readonly Claim[], units: number): Claim[] {
  const counted = claims.filter((claim) => !takesSlot(claim));
  if (counted.length === 0) {
    throw new RateLimitConfigError('charge got only a concurrency limit. Use consume for slots.');
  }
  const someWeighted = counted.some(({ quota }) => quota.rule.traits.weighted);
  return counted.map(({ key, quota: { rule, max } }) => {
    const cost = rule.traits.weighted === someWeighted ? units : 0;
    // The answer tells whether one more unit would pass.
    return { key, quota: { ...rule.quota(max, cost, 1), held: 0 } };
  });
}

/**
 * Records units that were already used. A key whose limits only Redis knows is charged when Redis
 * can tell them.
 */
export class Charges {
  private readonly postponed = new Map<string, Postponed>();
  private readonly underWay = new Set<Promise<unknown>>();
  private timer: NodeJS.Timeout | undefined;
  private retrying: Promise<void> | undefined;

  constructor(
    private readonly limiter: Limiter,
    private readonly index: LimitIndex,
    private readonly losses: Losses,
  ) {}

  /** Each target is the claims of one limit, or a key that is charged under those of its last call. */
  async charge(targets: readonly (Claim[] | KeyOfRule)[], units: number): Promise<Reservation> {
    // Awaiting nothing would let operations that were asked later overtake this one.
    const found = targets.every((target) => Array.isArray(target))
      ? targets
      : await Promise.all(targets.map((target) => this.lookUp(target)));
    const claims = found.filter((target) => Array.isArray(target)).flat();
    const charged = claims.length > 0 ? [this.chargeClaims(claims, units)] : [];
    const unknown = found.flatMap((target) => (Array.isArray(target) ? [] : [target]));
    const postponed = unknown.map((target) => this.postpone(target, units));
    return Reservation.combine([...(await Promise.all(charged)), ...postponed]);
  }

  /** Makes `flush` wait for a charge that its caller may not await. */
  track<T>(charging: Promise<T>): Promise<T> {
    this.underWay.add(charging);
    return charging.finally(() => this.underWay.delete(charging));
  }

  /** Waits for the charges under way, and makes the postponed ones if Redis answers. */
  async flush(): Promise<void> {
    await Promise.allSettled(this.underWay);
    while (this.retrying) await this.retrying;
    for (const charge of this.postponed.values()) charge.triesLeft = 0;
    await this.retry();
  }

  /** What is still postponed stays owed. */
  async close(): Promise<void> {
    await this.flush();
    clearTimeout(this.timer);
    this.postponed.clear();
  }

  private chargeClaims(claims: readonly Claim[], units: number): Promise<Reservation> {
    const charges = chargesOf(claims, units);
    this.index.note(claims);
    return this.limiter.charge(charges);
  }

  /** Gives the target back if Redis does not answer and this process has not seen the key. */
  private async lookUp(target: Claim[] | KeyOfRule): Promise<Claim[] | KeyOfRule> {
    if (Array.isArray(target)) return target;
    const { rule, key } = target;
    const lists = await this.index.read(rule.budget.name, key, rule).catch(() => undefined);
    if (lists) return lists[0] ?? target.ownLimit();
    return this.index.readLocal(rule.budget.name, key, rule)[0] ?? target;
  }

  private postpone(target: KeyOfRule, units: number): Reservation {
    const { rule, key } = target;
    const id = `${key} ${rule.budget.name}`;
    let charge = this.postponed.get(id);
    if (!charge && this.postponed.size < MAX_POSTPONED_KEYS) {
      charge = { ...target, tally: new Tally(), triesLeft: TRIES_WITHOUT_LIMITS };
      this.postponed.set(id, charge);
      this.losses.owe(charge.tally);
    }
    if (charge) charge.tally.include(new Tally(1, units));
    else this.losses.add(new Tally(1, units), 'overflow');
    this.retrySoon();
    const unknownLimit = { key, quota: rule.quota(Infinity, units) };
    return new Reservation([unknownLimit], [syntheticState(Infinity, 0, 'memory')]);
  }

  private retrySoon(): void {
    const onDue = (): void => {
      this.timer = undefined;
      void this.retry();
    };
    if (this.postponed.size > 0) this.timer ??= detached(() => setTimeout(onDue, RETRY_MS).unref());
  }

  private retry(): Promise<void> {
    return (this.retrying ??= this.retryAll().finally(() => {
      this.retrying = undefined;
      this.retrySoon();
    }));
  }

  private async retryAll(): Promise<void> {
    const due = [...this.postponed];
    // One look-up shows whether Redis is back.
    for (let count = 1; due.length > 0; count = LOOK_UPS_AT_ONCE) {
      const tries = due.splice(0, count).map(([id, charge]) => this.retryOne(id, charge));
      if ((await Promise.all(tries)).includes(false)) return;
    }
  }

  /** Resolves to false if Redis did not answer. */
  private async retryOne(id: string, charge: Postponed): Promise<boolean> {
    const { rule, key, tally } = charge;
    const lists = await this.index.read(rule.budget.name, key, rule).catch(() => undefined);
    if (!lists) return false;
    if (lists.length === 0 && charge.triesLeft-- > 0) return true;
    this.postponed.delete(id);
    try {
      await this.chargeClaims(lists[0] ?? charge.ownLimit(), tally.units);
      this.losses.settle(tally);
    } catch {
      this.losses.settle(tally, 'no-limits');
    }
    return true;
  }
}
