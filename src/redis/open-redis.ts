import type { Overrides, OverrideStore } from '../core/catalog/overrides.js';
import { detached } from '../core/detached.js';
import type { Reporter } from '../core/model/events.js';
import type { Losses } from '../core/model/losses.js';
import type { RemoteStore } from '../core/model/remote-store.js';
import type { Clock } from '../core/model/store.js';
import { clientSourceOf, type RedisSource } from './client/source.js';
import { Activity } from './connection/activity.js';
import { Connection } from './connection/connection.js';
import { ServerClock } from './counters/server-clock.js';
import { DataWatch } from './health/data-watch.js';
import { KeyLayout } from './key-layout.js';
import { OverrideSync } from './overrides/override-sync.js';
import { Partitions } from './partitions.js';
import type { RedisContext } from './redis-context.js';
import type { RedisParts } from './redis-parts.js';
import { scanKeys } from './scan.js';
import { RedisStore } from './store/redis-store.js';
import { Shards } from './store/shards.js';

export { checkRedisSource, type RedisSource } from './client/source.js';

export interface RedisSettings {
  readonly source: RedisSource;
  readonly prefix: string;
  readonly timeoutMs: number;
  readonly clock: Clock;
  readonly clockIsInjected: boolean;
  readonly reporter: Reporter;
  readonly losses: Losses;
}

export interface OpenRedis {
  /** Closing the store closes the connection. */
  readonly store: RemoteStore;
  readonly overrideStore: OverrideStore;
  readonly context: RedisContext;
}

function partsOf(settings: RedisSettings): RedisParts {
  const { reporter, clock, clockIsInjected } = settings;
  const source = clientSourceOf(settings.source);
  const connection = new Connection(source, settings.timeoutMs);
  const layout = new KeyLayout(source.keyPrefix + settings.prefix);
  return {
    connection,
    layout,
    partitions: new Partitions(connection, layout),
    activity: new Activity(),
    reporter,
    clock,
    clockIsInjected,
    // The clock of ioredis-mock cannot be trusted.
    usesOwnClock: clockIsInjected || source.isMock,
  };
}

function contextOf(parts: RedisParts, shards: Shards): RedisContext {
  const { connection, layout } = parts;
  return {
    layout,
    clock: new ServerClock(parts),
    run: (script, keys, args) =>
      connection.ask({ script, keys, args }, connection.slotOf(keys[0]!)),
    readField: (key, field) => connection.readField(key, field),
    scan: (pattern, cursors = {}) => scanKeys(parts, pattern, cursors),
    noteFailure(key, thrown) {
      const error = connection.describe(thrown, true);
      parts.activity.note();
      if (error.kind !== 'error-reply') detached(() => shards.ofKey(key).breaker.trip(error, key));
    },
    outages: () => shards.outages(),
    checkHealth: () => detached(() => shards.checkHealth()),
  };
}

/** Connects and loads the overrides. It throws if Redis turns us away, but not if Redis is down. */
export function openRedis(settings: RedisSettings, overrides: Overrides): Promise<OpenRedis> {
  return detached(async () => {
    const parts = partsOf(settings);
    const shards = new Shards(parts);
    const store = new RedisStore(parts, shards);
    const overrideStore = new OverrideSync(parts, shards, overrides);
    try {
      await shards.start();
    } catch (error) {
      await store.close();
      throw error;
    }
    const dataWatch = new DataWatch(parts, settings.losses);
    parts.activity.onBeat(() => shards.outages().length === 0 && dataWatch.poll());
    shards.onRecovery(() => void dataWatch.check());
    await Promise.all([overrideStore.start(), shards.outages().length === 0 && dataWatch.check()]);
    return { store, overrideStore, context: contextOf(parts, shards) };
  });
}
