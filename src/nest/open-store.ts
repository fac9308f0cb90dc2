import { RateLimitConfigError, within } from '../core/input/errors.js';
import type { Reporter } from '../core/model/events.js';
import { FailoverStore } from '../core/stores/failover-store.js';
import type { OverrideStore, Overrides } from '../core/catalog/overrides.js';
import type { Store } from '../core/model/store.js';
import { Administration } from '../core/administration.js';
import { Limiter } from '../core/limiter.js';
import { MemoryStore } from '../memory/memory-store.js';
import { checkRedisSource } from '../redis/client/connection.js';
import { RedisContext } from '../redis/link.js';
import { OverrideSync } from '../redis/override-sync.js';
import { RedisStore } from '../redis/redis-store.js';
import { scriptOf } from '../redis/scripts.js';
import type { ModuleSettings } from './module-options.js';

/** What an app shares with its other instances, besides counters. */
export interface SharedData {
  readonly archive: OverrideStore;
  /** The Redis servers that are not answering. */
  shardsDown(): string[];
  /**
   * Runs Lua at most once, with the app's key for `name` as `KEYS[1]`, followed by that key with
   * each of `suffixes`. Rejects if Redis does not answer in time.
   */
  run(lua: string, name: string, suffixes: readonly string[], args: string[]): Promise<unknown>;
}

interface OpenStore {
  readonly store: Store;
  /** Undefined in memory. */
  readonly shared: SharedData | undefined;
}

/** The one place that picks a store. */
async function openStore(
  settings: ModuleSettings,
  overrides: Overrides,
  reporter: Reporter,
): Promise<OpenStore> {
  const memory = new MemoryStore(settings.maxMemoryKeys, settings.clock);
  if (settings.enabled && settings.redisIsUnset) {
    const problem =
      'redis is empty, so each process would count on its own. Set the variable behind it';
    if (process.env.NODE_ENV?.trim().toLowerCase() === 'production') {
      throw new RateLimitConfigError(`RateLimitModule: ${problem}, or remove redis to use memory.`);
    }
    reporter.log.warn(`${problem} before production, where this stops the boot.`);
  }
  if (!settings.enabled || settings.redis === undefined)
    return { store: memory, shared: undefined };

  const source = within('RateLimitModule', () => checkRedisSource(settings.redis));
  const link = new RedisContext({ ...settings, source, reporter });
  const redis = new RedisStore(link);
  const archive = new OverrideSync(link, overrides);
  try {
    await redis.start();
  } catch (error) {
    await redis.close();
    throw error;
  }
  await archive.poll();
  return {
    store: new FailoverStore(redis, memory, settings),
    shared: {
      archive,
      shardsDown: () => redis.shardsDown,
      run: (lua, name, suffixes, args) => link.runShared(scriptOf(lua), name, suffixes, args),
    },
  };
}

export interface OpenLimiter {
  readonly limiter: Limiter;
  readonly administration: Administration;
  readonly shared: SharedData | undefined;
}

/** Builds the limiter of an app on the store that its options name. */
export async function openLimiter(
  settings: ModuleSettings,
  { overrides, reporter }: { overrides: Overrides; reporter: Reporter },
): Promise<OpenLimiter> {
  const { store, shared } = await openStore(settings, overrides, reporter);
  const parts = { ...settings, overrides, reporter, overrideStore: shared?.archive };
  const limiter = new Limiter({ ...parts, store });
  return { limiter, administration: new Administration({ ...parts, limiter }), shared };
}
