import { RateLimitConfigError } from '../../core/input/errors.js';
import { EVERYONE } from '../../core/model/key.js';
import type { Batch } from '../counters/batch.js';
import { inspect, selfTest } from '../health/inspector.js';
import { adviceFor } from '../health/remedies.js';
import type { Outage } from '../redis-context.js';
import type { RedisParts } from '../redis-parts.js';
import { Shard } from './shard.js';

/** The boot waits at least this long for each answer. */
export const BOOT_TIMEOUT_MS = 2000;

/** Holds a `Shard` for each server that has been used, and watches their health together. */
export class Shards {
  /** It is given a batch whose keys, as it turns out, may not share a script. */
  onCrossSlot: (batch: Batch) => void = () => {};
  private readonly byName = new Map<string, Shard>();
  private readonly recoveryListeners: (() => void)[] = [];

  constructor(private readonly parts: RedisParts) {
    parts.connection.onHeard = () => this.byName.forEach(({ breaker }) => breaker.onHeard());
    parts.activity.onBeat(() => void this.resumeProbes());
  }

  /** Throws if Redis turns us away. If it is merely down, the app boots without it. */
  async start(): Promise<void> {
    const { parts } = this;
    const timeoutMs = Math.max(BOOT_TIMEOUT_MS, parts.connection.timeoutMs);
    parts.activity.note();
    try {
      await inspect(parts, EVERYONE, timeoutMs);
      // The first run was an EVAL, and this one proves that EVALSHA is permitted too.
      await selfTest(parts, EVERYONE, timeoutMs);
    } catch (thrown) {
      if (thrown instanceof RateLimitConfigError) throw thrown;
      const error = parts.connection.describe(thrown, true);
      const advice = adviceFor(error.message, parts);
      if (advice) throw new RateLimitConfigError(advice);
      this.ofKey(EVERYONE).breaker.trip(error, EVERYONE);
    }
  }

  ofKey(key: string): Shard {
    return this.at(this.parts.partitions.slotOf(key));
  }

  at(slot: number): Shard {
    const name = this.parts.connection.shardOf(slot);
    return this.byName.get(name) ?? this.add(name);
  }

  onRecovery(listener: () => void): void {
    this.recoveryListeners.push(listener);
  }

  outages(): Outage[] {
    return [...this.byName.values()].flatMap(({ breaker }) => breaker.outage ?? []);
  }

  /** Probes the servers whose probes had paused. It gives undefined if there are none. */
  resumeProbes(): Promise<unknown> | undefined {
    const paused = [...this.byName.values()].filter(({ breaker }) => breaker.isPaused);
    if (paused.length === 0) return undefined;
    return Promise.all(paused.map(({ breaker }) => breaker.probe()));
  }

  /** Gives the servers that are down one timeout to show that they are back. */
  async probe(): Promise<void> {
    await Promise.all([...this.byName.values()].map(({ breaker }) => breaker.awaitReturn()));
  }

  async checkHealth(): Promise<Outage[]> {
    const { activity, connection, partitions } = this.parts;
    activity.note();
    const checks = partitions.keyOnEachShard().map(async (key) => {
      const { breaker } = this.ofKey(key);
      if (breaker.outage) return;
      await selfTest(this.parts, key, connection.timeoutMs).catch((error: unknown) =>
        breaker.trip(connection.describe(error, true), key),
      );
    });
    await Promise.all([...checks, this.resumeProbes()]);
    return this.outages();
  }

  /** Resolves when every batch so far has been answered or has timed out. */
  async drained(): Promise<void> {
    await Promise.all([...this.byName.values()].map((shard) => shard.drained()));
  }

  close(): void {
    for (const { breaker } of this.byName.values()) breaker.close();
  }

  private add(name: string): Shard {
    const shard = new Shard(this.parts, name, {
      onRecovery: () => this.notifyRecovery(),
      onCrossSlot: (batch) => this.onCrossSlot(batch),
    });
    this.byName.set(name, shard);
    // After a failover, a server of a new name takes the slots of one that is down. The listeners
    // are told a moment later, since one of them may be in the middle of asking for this shard.
    if (this.outages().length > 0) void Promise.resolve().then(() => this.notifyRecovery());
    return shard;
  }

  private notifyRecovery(): void {
    for (const listener of this.recoveryListeners) listener();
  }
}
