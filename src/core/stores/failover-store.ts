import { RefusalCache } from './refusal-cache.js';
import type { FailureMode } from '../model/settings.js';
import {
  admits,
  andThen,
  type Change,
  type Clock,
  syntheticState,
  type MaybePromise,
  NO_CHARGE,
  type CounterState,
  type Store,
  type LocalStore,
} from '../model/store.js';
import { canEverFit, type Claim } from '../model/claim.js';
import { type RemoteStore } from '../model/remote-store.js';

import { NoAnswer, type RemoteAnswer } from '../model/remote-store.js';

const DENIED_RETRY_MS = 1000;

export interface FailoverOptions {
  readonly whenRedisFails: FailureMode;
  readonly clock: Clock;
  readonly clockIsInjected: boolean;
}

function statesOf(answer: RemoteAnswer): readonly CounterState[] | undefined {
  return answer instanceof NoAnswer ? undefined : answer;
}

function canBlock({ quota }: Claim): boolean {
  return quota.blockMs > 0;
}

/** Asks the remote store when it has to and can, and otherwise answers in its place. */
export class FailoverStore implements Store {
  private readonly refusals: RefusalCache;

  constructor(
    private readonly remote: RemoteStore,
    private readonly local: LocalStore,
    private readonly options: FailoverOptions,
  ) {
    this.refusals = new RefusalCache(options.clock, options.clockIsInjected);
  }

  flush(): Promise<void> {
    return this.remote.flush();
  }

  decide(claims: readonly Claim[]): MaybePromise<readonly CounterState[]> {
    const now = this.options.clock();
    const replayed = this.refusals.replay(claims, now);
    if (replayed !== undefined) return replayed;
    const partitions = claims.length > 1 ? this.partition(claims) : undefined;
    if (partitions) {
      return this.decideApart(claims, partitions, now);
    }
    return andThen(andThen(this.remote.decide(claims), statesOf), (states) => {
      if (states !== undefined) this.refusals.record(claims, states, now);
      return states ?? this.fallback(claims);
    });
  }

  apply(claim: Claim, change: Change): MaybePromise<CounterState | undefined> {
    const { verb } = change;
    if ('receipt' in change && change.receipt.fallback) {
      if (change.receipt.fallback !== 'memory') return undefined;
      return verb === 'renew'
        ? this.moveLease(claim, change.receipt)
        : this.inMemory(claim, change);
    }
    const looking = verb === 'peek' || verb === 'recall';
    if (!looking) this.refusals.invalidate(claim);
    return andThen(this.applyRemotely(claim, change), (state) => {
      if (state === undefined) return looking ? this.peekStandIn(claim) : undefined;
      if (verb !== 'recall') this.refusals.observe(claim, state);
      if (verb === 'reset') this.local.apply(claim, change);
      return state;
    });
  }

  async close(): Promise<void> {
    await this.remote.close();
    await this.local.close();
    this.refusals.clear();
  }

  private applyRemotely(claim: Claim, change: Change): MaybePromise<CounterState | undefined> {
    return andThen(this.remote.apply(claim, change), (answer) => statesOf(answer)?.[0]);
  }

  private inMemory(claim: Claim, change: Change): CounterState | undefined {
    const state = this.local.apply(claim, change);
    return state && { ...state, fallback: 'memory' };
  }

  /** Renews a slot that was taken during an outage: in the remote store, once that is back. */
  private moveLease(claim: Claim, receipt: CounterState): MaybePromise<CounterState | undefined> {
    const lapsed = { ...receipt, chargeId: NO_CHARGE };
    const moving = this.applyRemotely(claim, { verb: 'renew', receipt: lapsed, final: 0 });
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
  ): Promise<readonly CounterState[]> {
    const plain = groups.filter((group) => !group.some(canBlock));
    const answers = await Promise.all(plain.map((group) => this.decideGroup(group)));
    const [grouped, groupedStates] = [plain.flat(), answers.flat()];
    for (const group of groups.filter((each) => !plain.includes(each))) {
      const open = admits(grouped, groupedStates);
      groupedStates.push(...(await (open ? this.decideGroup(group) : this.consult(group))));
      grouped.push(...group);
    }
    let states = claims.map((claim) => groupedStates[grouped.indexOf(claim)]!);
    if (!admits(claims, states)) {
      states = states.map((receipt, i) => {
        if (receipt.chargeId === NO_CHARGE) return receipt;
        void this.apply(claims[i]!, { verb: 'amend', receipt, final: 0 });
        return {
          ...receipt,
          remaining: receipt.remaining + claims[i]!.quota.cost,
          chargeId: NO_CHARGE,
        };
      });
    }
    this.refusals.record(claims, states, askedAt);
    return states;
  }

  private async decideGroup(group: readonly Claim[]): Promise<readonly CounterState[]> {
    return statesOf(await this.remote.decide(group)) ?? this.fallback(group);
  }

  /** For a call that is refused already: decides the group only if that would start a block. */
  private async consult(group: readonly Claim[]): Promise<readonly CounterState[]> {
    const states = await Promise.all(
      group.map(async (claim) => (await this.apply(claim, { verb: 'peek' }))!),
    );
    const due = states.some(
      ({ waitMs, blockedMs }, i) => waitMs && !blockedMs && canBlock(group[i]!),
    );
    return due ? this.decideGroup(group) : states;
  }

  /** The answer that needs no counter, if this claim has one during an outage. */
  private verdictInOutage(claim: Claim): CounterState | undefined {
    const { quota } = claim;
    const mode = quota.rule.settings.whenRedisFails ?? this.options.whenRedisFails;
    if (mode === 'deny') return syntheticState(0, DENIED_RETRY_MS, 'deny');
    if (!canEverFit(quota)) return syntheticState(quota.capacity, Infinity, mode);
    return mode === 'allow' ? syntheticState(quota.capacity, 0, mode) : this.refusals.uphold(claim);
  }

  private peekStandIn(claim: Claim): CounterState {
    return this.verdictInOutage(claim) ?? this.inMemory(claim, { verb: 'peek' })!;
  }

  private fallback(claims: readonly Claim[]): readonly CounterState[] {
    const verdicts = claims.map((claim) => this.verdictInOutage(claim));
    if (verdicts.some((verdict, i) => verdict && !admits([claims[i]!], [verdict]))) {
      return claims.map((claim) => this.peekStandIn(claim));
    }
    const counted = this.local.decide(claims.filter((_, i) => !verdicts[i]));
    let next = 0;
    return verdicts.map((verdict) => verdict ?? { ...counted[next++]!, fallback: 'memory' });
  }
}
