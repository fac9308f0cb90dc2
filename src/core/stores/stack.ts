import type { Overrides } from '../catalog/overrides.js';
import type { Reporter } from '../model/events.js';
import type { Losses } from '../model/losses.js';
import type { RemoteStore } from '../model/remote-store.js';
import type { FailureMode } from '../model/settings.js';
import type { Clock, LocalStore, Store } from '../model/store.js';
import { CrossShardStore } from './cross-shard-store.js';
import { FallbackStore } from './fallback/fallback-store.js';
import { ManualBlocks } from './manual-blocks.js';
import { PrefetchStore } from './prefetch/prefetch-store.js';
import { RefusalCache } from './refusal-cache.js';
import { ThresholdNotifier } from './threshold-notifier.js';
import { UnlimitedFilter } from './unlimited-filter.js';

export interface StackOptions {
  readonly clock: Clock;
  readonly clockIsInjected: boolean;
  readonly whenRedisFails: FailureMode;
  readonly maxMemoryKeys: number;
  /** This is the default for the rules that do not say. */
  readonly prefetch: boolean;
  readonly overrides: Overrides;
  readonly reporter: Reporter;
  readonly losses: Losses;
}

/** The store of an app that counts in memory. */
export function memoryStack(memory: LocalStore, options: StackOptions): Store {
  const notifier = new ThresholdNotifier(memory, options.reporter, options.clock);
  return new ManualBlocks(new UnlimitedFilter(notifier), options.overrides);
}

/** The store of an app that counts in Redis. A call passes the wrappers from the last to the first. */
export function redisStack(redis: RemoteStore, memory: LocalStore, options: StackOptions): Store {
  const fallback: Store = new FallbackStore(redis, memory, {
    ...options,
    decideIfApart: (claims) => crossShard.decideIfApart(claims),
    onDelivery: (claim, change, state) => void notifier.noteChange(claim, change, state),
  });
  const crossShard = new CrossShardStore(fallback, (claim) => redis.partitionOf(claim));
  const refusalCache = new RefusalCache(crossShard, options);
  const prefetch = new PrefetchStore(refusalCache, options);
  const notifier = new ThresholdNotifier(prefetch, options.reporter, options.clock);
  return new ManualBlocks(new UnlimitedFilter(notifier), options.overrides);
}
