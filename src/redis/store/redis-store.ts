import { setImmediate } from 'node:timers';
import { detached } from '../../core/detached.js';
import type { Claim } from '../../core/model/claim.js';
import {
  NOT_RUN,
  type Partition,
  type RemoteAnswer,
  type RemoteStore,
} from '../../core/model/remote-store.js';
import type { Change, MaybePromise } from '../../core/model/store.js';
import { Batch } from '../counters/batch.js';
import { type Caller, canJoin, type Operation } from '../counters/operation.js';
import type { RedisParts } from '../redis-parts.js';
import type { Shard } from './shard.js';
import type { Shards } from './shards.js';

/** The calls in flight are spread over this many batches, so that Redis and the process overlap. */
const BATCHES_IN_FLIGHT = 4;
const MIN_SPLIT_BATCH = 2;
/** More calls than this fill several batches, which overlap by themselves. */
const MAX_SPLIT_LOAD = 32;
/**
 * Behind one address with shards, most batches hold one call. This many leave together, so that
 * Redis works while more are gathered. On a Cluster, the further writes would cost more than that gains.
 */
const MAX_GATHERED_BATCHES = 16;

/** The batch that is being filled for one partition. */
interface Gathering {
  batch: Batch;
  readonly shard: Shard;
}

/** Gathers the operations of one event-loop turn into script calls, one partition in each. */
export class RedisStore implements RemoteStore {
  private gatherings = new Map<Partition, Gathering>();
  /** This turn's last operation on each key value. Joining only that one keeps the order. */
  private lastOnKey = new Map<string, Operation<Batch>>();
  private operationsThisTurn = 0;
  private waitedMs = 0;
  private sendIsDue = false;
  private closed = false;

  constructor(
    private readonly parts: RedisParts,
    private readonly shards: Shards,
  ) {
    shards.onCrossSlot = (batch) => this.regroup(batch);
  }

  partitionOf({ key }: Claim): Partition {
    return this.parts.partitions.partitionOf(key);
  }

  decide(claims: readonly Claim[]): MaybePromise<RemoteAnswer> {
    this.parts.activity.note();
    return this.submit(claims, undefined);
  }

  apply(claim: Claim, change: Change): MaybePromise<RemoteAnswer> {
    // Only what the app asks for now counts as activity, and not the end of an earlier call.
    if (!('receipt' in change) && change.verb !== 'charge') this.parts.activity.note();
    return this.submit([claim], change);
  }

  isDown({ key }: Claim): boolean {
    return this.shards.ofKey(key).breaker.outage !== undefined;
  }

  probe(): Promise<void> {
    return detached(() => this.shards.probe());
  }

  onRecovery(listener: () => void): void {
    this.shards.onRecovery(listener);
  }

  async flush(): Promise<void> {
    this.sendNow();
    await this.shards.drained();
  }

  async close(): Promise<void> {
    if (this.closed) return;
    this.sendNow();
    this.closed = true;
    await this.shards.drained();
    this.shards.close();
    this.parts.activity.close();
    this.parts.connection.close();
  }

  private submit(claims: readonly Claim[], change: Change | undefined): MaybePromise<RemoteAnswer> {
    const partition = this.partitionOf(claims[0]!);
    const shard = this.shards.at(typeof partition === 'number' ? partition : 0);
    if (this.closed || shard.breaker.outage) return NOT_RUN;
    return new Promise((caller) => this.gather(partition, shard, claims, change, caller));
  }

  private gather(
    partition: Partition,
    shard: Shard,
    claims: readonly Claim[],
    change: Change | undefined,
    caller: Caller,
  ): void {
    this.waitedMs ||= this.parts.connection.waitedMs;
    const last = change ? undefined : this.lastOnKey.get(claims[0]!.key);
    if (last !== undefined && canJoin(last, claims, this.lastOnKey)) {
      return void last.callers.push(caller);
    }
    const batch = this.batchWithRoom(partition, shard);
    const operation = { claims, change, callers: [caller], batch };
    batch.add(operation);
    this.operationsThisTurn++;
    for (const { key } of claims) {
      const earlier = this.lastOnKey.get(key);
      if (earlier) batch.follow(earlier.batch);
      this.lastOnKey.set(key, operation);
    }
    if (this.sendIsDue) return;
    this.sendIsDue = true;
    setImmediate(this.sendNow);
  }

  /** A batch leaves only when one more operation needs a place, so like calls can join until then. */
  private batchWithRoom(partition: Partition, shard: Shard): Batch {
    const gathering = this.gatherings.get(partition);
    if (gathering === undefined) {
      if (typeof partition === 'string' && this.gatherings.size >= MAX_GATHERED_BATCHES)
        detached(() => this.sendBatches());
      const batch = new Batch(typeof partition === 'number' ? partition : 0);
      this.gatherings.set(partition, { batch, shard });
      return batch;
    }
    const { batch } = gathering;
    if (!batch.full && batch.operations.length < this.splitSize(shard)) return batch;
    detached(() => this.send(gathering));
    return (gathering.batch = new Batch(batch.slot));
  }

  /**
   * Callers who have just been answered often ask again at once. In a single batch, they would all
   * wait for Redis while the process idles, and the other way round. A new burst is not split.
   */
  private splitSize({ recentLoad }: Shard): number {
    if (this.operationsThisTurn >= recentLoad || recentLoad > MAX_SPLIT_LOAD) return Infinity;
    return Math.max(MIN_SPLIT_BATCH, recentLoad / BATCHES_IN_FLIGHT);
  }

  private readonly sendNow = (): void => detached(this.sendGathered);

  private readonly sendGathered = (): void => {
    for (const { shard } of this.gatherings.values()) shard.recentLoad = 0;
    this.lastOnKey = new Map();
    this.sendIsDue = false;
    this.operationsThisTurn = 0;
    this.sendBatches();
    this.waitedMs = 0;
  };

  private sendBatches(): void {
    const gatherings = [...this.gatherings.values()];
    // A cleared map that has grown old would keep its entries alive through young collections.
    this.gatherings = new Map();
    if (gatherings.length === 1) this.send(gatherings[0]!);
    else this.parts.connection.inOneWrite(() => gatherings.forEach((each) => this.send(each)));
  }

  private send({ batch, shard }: Gathering): void {
    batch.sealed = true;
    shard.send(batch, this.waitedMs, batch.mustWait);
  }

  /** The database has been given shards while we run, so key values no longer share a script. */
  private regroup({ operations }: Batch): void {
    this.parts.partitions.sharding = 'checked';
    const shard = this.shards.at(0);
    for (const { claims, change, callers } of operations) {
      const { key } = claims[0]!;
      const hasOneKey = claims.every((claim) => claim.key === key);
      for (const caller of callers) {
        // The cross-shard wrapper splits a decision of several key values, and asks again.
        if (hasOneKey) this.gather(key, shard, claims, change, caller);
        else caller(NOT_RUN);
      }
    }
    this.sendGathered();
  }
}
