import { setImmediate } from 'node:timers';
import { RateLimitConfigError } from '../core/input/errors.js';
import { EVERYONE } from '../core/model/key.js';
import { type Change, type MaybePromise } from '../core/model/store.js';
import { type Claim } from '../core/model/claim.js';
import { type RemoteStore } from '../core/model/remote-store.js';
import { Batch } from './counters/batch.js';
import type { RedisContext } from './link.js';
import { type Caller, canJoin, type Operation } from './counters/operation.js';
import { remedyFor } from './remedies.js';
import { BOOT_TEST } from './scripts.js';
import { Shard } from './shard.js';

import { NOT_RUN, type RemoteAnswer } from '../core/model/remote-store.js';

const BOOT_WAIT_MS = 2000;

/** Gathers the operations of one event-loop turn into script calls, by Cluster slot. */
export class RedisStore implements RemoteStore {
  private readonly shards = new Map<string, Shard>();
  private gathering = new Map<number, Batch>();
  /** This turn's last operation on each key value. Joining only that one keeps the order. */
  private lastOnKey = new Map<string, Operation>();
  private flushDue = false;
  private closed = false;

  constructor(private readonly link: RedisContext) {}

  /** Throws if Redis turns us away. If it is merely down, the app boots without it. */
  async start(): Promise<void> {
    const { connection, layout, options } = this.link;
    try {
      const error = await connection.firstContact(Math.max(BOOT_WAIT_MS, options.timeoutMs));
      if (error) throw error;
      await this.link.run(BOOT_TEST, [layout.scratch(EVERYONE)], [], BOOT_WAIT_MS);
    } catch (error) {
      const reason = connection.describe(error);
      const remedy = remedyFor(reason, this.link);
      if (remedy) throw new RateLimitConfigError(`Redis answered "${reason}". ${remedy}`);
      this.shardAt(connection.slotOf(EVERYONE)).breaker.trip(error, EVERYONE);
    }
  }

  /** The servers that are not answering. */
  get shardsDown(): string[] {
    return [...this.shards].filter(([, { breaker }]) => breaker.down).map(([name]) => name);
  }

  partitionOf({ key }: Claim): number {
    return this.link.connection.slotOf(key);
  }

  decide(claims: readonly Claim[]): MaybePromise<RemoteAnswer> {
    return this.submit(claims, undefined);
  }

  apply(claim: Claim, change: Change): MaybePromise<RemoteAnswer> {
    return this.submit([claim], change);
  }

  onRecovery(listener: () => void): void {
    this.link.options.reporter.listeners.push((event) => event.type === 'store-up' && listener());
  }

  async flush(): Promise<void> {
    this.sendGathered();
    await Promise.all([...this.shards.values()].map((shard) => shard.idle()));
  }

  async close(): Promise<void> {
    if (this.closed) return;
    this.sendGathered();
    this.closed = true;
    await Promise.all([...this.shards.values()].map((shard) => shard.close()));
    this.link.close();
  }

  private submit(claims: readonly Claim[], change: Change | undefined): MaybePromise<RemoteAnswer> {
    const slot = this.partitionOf(claims[0]!);
    if (this.closed || this.shardAt(slot).breaker.down) return NOT_RUN;
    return new Promise((caller) => this.gather(slot, claims, change, caller));
  }

  private gather(
    slot: number,
    claims: readonly Claim[],
    change: Change | undefined,
    caller: Caller,
  ): void {
    const last = change ? undefined : this.lastOnKey.get(claims[0]!.key);
    if (last !== undefined && canJoin(last, claims, this.lastOnKey)) {
      return void last.callers.push(caller);
    }
    let batch = this.gathering.get(slot);
    if (batch === undefined) this.gathering.set(slot, (batch = new Batch(slot)));
    const operation = { claims, change, callers: [caller], batch };
    batch.add(operation);
    for (const { key } of claims) this.lastOnKey.set(key, operation);
    if (batch.full) this.send(batch);
    if (!this.flushDue) {
      this.flushDue = true;
      setImmediate(this.sendGathered);
    }
  }

  private readonly sendGathered = (): void => {
    const batches = this.gathering;
    this.flushDue = false;
    this.gathering = new Map();
    this.lastOnKey = new Map();
    this.link.connection.pipeline(() => batches.forEach((batch) => this.send(batch)));
  };

  private send(batch: Batch): void {
    batch.sealed = true;
    this.gathering.delete(batch.slot);
    this.shardAt(batch.slot).send(batch);
  }

  private shardAt(slot: number): Shard {
    const name = this.link.connection.shardOf(slot);
    let shard = this.shards.get(name);
    if (shard === undefined) this.shards.set(name, (shard = new Shard(this.link, name)));
    return shard;
  }
}
