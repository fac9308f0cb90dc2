import { Refusals } from './refusals.js';
import type { FailureMode } from './settings.js';
import {
  admits,
  andThen,
  canEverFit,
  type Change,
  type Claim,
  type Clock,
  type Conclusion,
  keepReadings,
  madeUpReading,
  type MaybePromise,
  NO_MARK,
  type Reading,
  type RemoteStore,
  type Store,
} from './store.js';

const DENIED_RETRY_MS = 1000;

/** A store that answers at once. */
export interface LocalStore extends Store {
  decide<T>(claims: readonly Claim[], conclude: Conclusion<T>): T;
  apply(claim: Claim, change: Change): Reading | undefined;
}

export interface FailoverOptions {
  readonly whenRedisFails: FailureMode;
  readonly clock: Clock;
  readonly clockIsInjected: boolean;
}

function canBlock({ terms }: Claim): boolean {
  return terms.blockMs > 0;
}

/** Asks the remote store when it has to and can, and otherwise answers in its place. */
export class FailoverStore implements Store {
  private readonly refusals: Refusals;

  constructor(
    private readonly remote: RemoteStore,
    private readonly local: LocalStore,
    private readonly options: FailoverOptions,
  ) {
    this.refusals = new Refusals(options.clock, options.clockIsInjected);
  }

  decide<T>(claims: readonly Claim[], conclude: Conclusion<T>): MaybePromise<T> {
    const now = this.options.clock();
    const replayed = this.refusals.replay(claims, now);
    if (replayed !== undefined) return conclude(claims, replayed);
    const partitions = claims.length > 1 ? this.partition(claims) : undefined;
    if (partitions) {
      return this.decideApart(claims, partitions, now).then((all) => conclude(claims, all));
    }
    return (
      this.remote.decide(claims)?.then((readings) => {
        if (readings !== undefined) this.refusals.record(claims, readings, now);
        return conclude(claims, readings ?? this.standIn(claims));
      }) ?? conclude(claims, this.standIn(claims))
    );
  }

  apply(claim: Claim, change: Change): MaybePromise<Reading | undefined> {
    const { verb } = change;
    if ('receipt' in change && change.receipt.standIn) {
      if (change.receipt.standIn !== 'memory') return undefined;
      return verb === 'renew'
        ? this.moveLease(claim, change.receipt)
        : this.inMemory(claim, change);
    }
    const looking = verb === 'peek' || verb === 'recall';
    if (!looking) this.refusals.doubt(claim);
    return andThen(this.remote.apply(claim, change), (reading) => {
      if (reading === undefined) return looking ? this.peekStandIn(claim) : undefined;
      if (verb !== 'recall') this.refusals.observe(claim, reading);
      if (verb === 'reset') this.local.apply(claim, change);
      return reading;
    });
  }

  async close(): Promise<void> {
    await this.remote.close();
    await this.local.close();
    this.refusals.clear();
  }

  private inMemory(claim: Claim, change: Change): Reading | undefined {
    const reading = this.local.apply(claim, change);
    return reading && { ...reading, standIn: 'memory' };
  }

  /** Renews a slot that was taken during an outage: in the remote store, once that is back. */
  private moveLease(claim: Claim, receipt: Reading): MaybePromise<Reading | undefined> {
    const lapsed = { ...receipt, mark: NO_MARK };
    const moving = this.remote.apply(claim, { verb: 'renew', receipt: lapsed, final: 0 });
    return andThen(moving, (moved) => {
      const kept = this.inMemory(claim, { verb: moved ? 'amend' : 'renew', receipt, final: 0 });
      return moved ?? kept;
    });
  }

  /** Undefined if all claims lie in one partition. */
  private partition(claims: readonly Claim[]): Claim[][] | undefined {
    const first = this.remote.partitionOf(claims[0]!);
    if (claims.every((claim) => this.remote.partitionOf(claim) === first)) return undefined;
    const groups = new Map<number, Claim[]>();
    for (const claim of claims) {
      const partition = this.remote.partitionOf(claim);
      groups.set(partition, [...(groups.get(partition) ?? []), claim]);
    }
    return [...groups.values()];
  }

  /**
   * Decides each group on its own, and gives every charge back if one group refuses. Groups that
   * can start a block come last, so that a charge about to be given back does not start one.
   */
  private async decideApart(
    claims: readonly Claim[],
    groups: readonly Claim[][],
    askedAt: number,
  ): Promise<readonly Reading[]> {
    const plain = groups.filter((group) => !group.some(canBlock));
    const answers = await Promise.all(plain.map((group) => this.decideGroup(group)));
    const [grouped, groupedReadings] = [plain.flat(), answers.flat()];
    for (const group of groups.filter((each) => !plain.includes(each))) {
      const open = admits(grouped, groupedReadings);
      groupedReadings.push(...(await (open ? this.decideGroup(group) : this.consult(group))));
      grouped.push(...group);
    }
    let readings = claims.map((claim) => groupedReadings[grouped.indexOf(claim)]!);
    if (!admits(claims, readings)) {
      readings = readings.map((receipt, i) => {
        if (receipt.mark === NO_MARK) return receipt;
        void this.apply(claims[i]!, { verb: 'amend', receipt, final: 0 });
        return { ...receipt, room: receipt.room + claims[i]!.terms.cost, mark: NO_MARK };
      });
    }
    this.refusals.record(claims, readings, askedAt);
    return readings;
  }

  private async decideGroup(group: readonly Claim[]): Promise<readonly Reading[]> {
    return (await this.remote.decide(group)) ?? this.standIn(group);
  }

  /** For a call that is refused already: decides the group only if that would start a block. */
  private async consult(group: readonly Claim[]): Promise<readonly Reading[]> {
    const readings = await Promise.all(
      group.map(async (claim) => (await this.apply(claim, { verb: 'peek' }))!),
    );
    const due = readings.some(
      ({ waitMs, blockedMs }, i) => waitMs && !blockedMs && canBlock(group[i]!),
    );
    return due ? this.decideGroup(group) : readings;
  }

  /** The answer that needs no counter, if this claim has one during an outage. */
  private verdictInOutage(claim: Claim): Reading | undefined {
    const { terms } = claim;
    const mode = terms.rule.settings.whenRedisFails ?? this.options.whenRedisFails;
    if (mode === 'deny') return madeUpReading(0, DENIED_RETRY_MS, 'deny');
    if (!canEverFit(terms)) return madeUpReading(terms.capacity, Infinity, mode);
    return mode === 'allow' ? madeUpReading(terms.capacity, 0, mode) : this.refusals.uphold(claim);
  }

  private peekStandIn(claim: Claim): Reading {
    return this.verdictInOutage(claim) ?? this.inMemory(claim, { verb: 'peek' })!;
  }

  private standIn(claims: readonly Claim[]): readonly Reading[] {
    const verdicts = claims.map((claim) => this.verdictInOutage(claim));
    if (verdicts.some((verdict, i) => verdict && !admits([claims[i]!], [verdict]))) {
      return claims.map((claim) => this.peekStandIn(claim));
    }
    const counted = this.local.decide(
      claims.filter((_, i) => !verdicts[i]),
      keepReadings,
    );
    let next = 0;
    return verdicts.map((verdict) => verdict ?? { ...counted[next++]!, standIn: 'memory' });
  }
}
