import type { Claim } from '../model/claim.js';
import type { Partition } from '../model/remote-store.js';
import {
  admits,
  type CounterState,
  type MaybePromise,
  NO_CHARGE,
  type Store,
} from '../model/store.js';
import { StoreWrapper } from './store-wrapper.js';

function canBlock({ quota }: Claim): boolean {
  return quota.blockMs > 0;
}

/** Keeps a decision all or nothing when its counters cannot share a script call. */
export class CrossShardStore extends StoreWrapper {
  constructor(
    inner: Store,
    private readonly partitionOf: (claim: Claim) => Partition,
  ) {
    super(inner);
  }

  decide(claims: readonly Claim[]): MaybePromise<readonly CounterState[]> {
    return this.decideIfApart(claims) ?? this.inner.decide(claims);
  }

  /** Gives undefined if the claims can be decided together. */
  decideIfApart(claims: readonly Claim[]): Promise<readonly CounterState[]> | undefined {
    return claims.length === 1 || this.isTogether(claims) ? undefined : this.decideApart(claims);
  }

  private isTogether(claims: readonly Claim[]): boolean {
    const first = this.partitionOf(claims[0]!);
    return claims.every((claim) => this.partitionOf(claim) === first);
  }

  private groupsOf(claims: readonly Claim[]): Claim[][] {
    const groups = new Map<Partition, Claim[]>();
    for (const claim of claims) {
      const partition = this.partitionOf(claim);
      groups.set(partition, [...(groups.get(partition) ?? []), claim]);
    }
    return [...groups.values()];
  }

  /**
   * Decides each partition on its own, and gives every charge back if one refuses. Groups that can
   * start a block come last, so that a charge about to be given back does not start one.
   */
  private async decideApart(claims: readonly Claim[]): Promise<readonly CounterState[]> {
    const groups = this.groupsOf(claims);
    const plain = groups.filter((group) => !group.some(canBlock));
    const asked = plain.flat();
    const answers = (
      await Promise.all(plain.map(async (group) => this.inner.decide(group)))
    ).flat();
    for (const group of groups.filter((each) => !plain.includes(each))) {
      const refused = !admits(asked, answers);
      answers.push(...(await (refused ? this.decideIfBlocking(group) : this.inner.decide(group))));
      asked.push(...group);
    }
    const states = claims.map((claim) => answers[asked.indexOf(claim)]!);
    return admits(claims, states) ? states : this.giveBack(claims, states);
  }

  /** For a call that is refused already, this decides a group only if that would start a block. */
  private async decideIfBlocking(group: readonly Claim[]): Promise<readonly CounterState[]> {
    const states = await Promise.all(
      group.map(async (claim) => (await this.inner.apply(claim, { verb: 'peek' }))!),
    );
    const due = states.some(
      ({ waitMs, blockedMs }, i) => waitMs && !blockedMs && canBlock(group[i]!),
    );
    return due ? this.inner.decide(group) : states;
  }

  /** Refunds what these claims were charged, and gives their states without those charges. */
  private giveBack(claims: readonly Claim[], states: readonly CounterState[]): CounterState[] {
    return states.map((receipt, i) => {
      if (receipt.chargeId === NO_CHARGE) return receipt;
      void this.inner.apply(claims[i]!, { verb: 'amend', receipt, final: 0 });
      return {
        ...receipt,
        remaining: receipt.remaining + claims[i]!.quota.cost,
        chargeId: NO_CHARGE,
      };
    });
  }
}
