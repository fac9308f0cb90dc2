import cluster from 'node:cluster';
import { Administration } from '../core/administration.js';
import type { Catalog } from '../core/catalog/catalog.js';
import type { Overrides, OverrideStore } from '../core/catalog/overrides.js';
import { Charges } from '../core/charges.js';
import { RateLimitConfigError, within } from '../core/input/errors.js';
import { Limiter } from '../core/limiter.js';
import type { Reporter } from '../core/model/events.js';
import { Losses } from '../core/model/losses.js';
import { memoryStack, redisStack } from '../core/stores/stack.js';
import { MemoryStore } from '../memory/memory-store.js';
import { openCatalog } from '../redis/catalog/open-catalog.js';
import { checkRedisSource, openRedis, type OpenRedis } from '../redis/open-redis.js';
import type { RedisContext } from '../redis/redis-context.js';
import { scriptOf } from '../redis/scripts.js';
import type { ModuleSettings } from './module-options.js';

export type { Outage } from '../redis/redis-context.js';

/** What an app shares with its other instances, besides counters. */
export interface SharedData {
  readonly overrideStore: OverrideStore;
  readonly context: RedisContext;

  /**
   * Runs Lua at most once, with the app's key for `name` as `KEYS[1]`, followed by that key with
   * each of `suffixes`. It rejects if Redis does not answer in time.
   */
  run(lua: string, name: string, suffixes: readonly string[], args: string[]): Promise<unknown>;
}

export interface OpenLimiter {
  readonly limiter: Limiter;
  readonly administration: Administration;
  readonly charges: Charges;
  /** It is undefined in memory. */
  readonly shared: SharedData | undefined;
}

interface AppParts {
  readonly catalog: Catalog;
  readonly overrides: Overrides;
  readonly reporter: Reporter;
}

/** Builds the limiter of an app. This is the one place that picks a store. */
export async function openLimiter(
  settings: ModuleSettings,
  { catalog, overrides, reporter }: AppParts,
): Promise<OpenLimiter> {
  const losses = new Losses(reporter);
  const redis = await connect(settings, overrides, reporter, losses);
  const memory = new MemoryStore(settings.maxMemoryKeys, settings.clock, () =>
    warnOfFullMemory(settings, reporter),
  );
  const parts = { ...settings, overrides, reporter, losses, overrideStore: redis?.overrideStore };
  const store = redis ? redisStack(redis.store, memory, parts) : memoryStack(memory, parts);
  const shared = redis && (await openCatalog({ ...parts, ...redis, catalog }));
  const limiter = new Limiter({ ...parts, store, beforeClose: shared?.close });
  const { limitIndexStore } = shared ?? {};
  const administration = new Administration({ ...parts, limiter, limitIndexStore });
  return {
    limiter,
    administration,
    charges: new Charges(limiter, administration.index, losses),
    shared: redis && sharedDataOf(redis),
  };
}

/** Resolves to undefined if the app counts in memory. */
async function connect(
  settings: ModuleSettings,
  overrides: Overrides,
  reporter: Reporter,
  losses: Losses,
): Promise<OpenRedis | undefined> {
  if (!settings.enabled) return undefined;
  if (settings.redis !== undefined) {
    const source = within('RateLimitModule', () => checkRedisSource(settings.redis));
    return openRedis({ ...settings, source, reporter, losses }, overrides);
  }
  if (settings.redisIsUnset) {
    const problem =
      'redis is empty, so each process would count on its own. Set the variable behind it';
    if (process.env.NODE_ENV?.trim().toLowerCase() === 'production') {
      throw new RateLimitConfigError(`RateLimitModule: ${problem}, or remove redis to use memory.`);
    }
    reporter.log.warn(`${problem} before production, where this stops the boot.`);
  }
  if (cluster.isWorker) {
    reporter.log.warn(
      'This process is a node:cluster worker and counts in its own memory, so each worker admits ' +
        'up to max. Set the redis option to share the limits between the workers.',
    );
  }
  return undefined;
}

function warnOfFullMemory({ maxMemoryKeys }: ModuleSettings, reporter: Reporter): void {
  reporter.warnOnce(
    'memory full',
    `The memory store is full at ${maxMemoryKeys} keys, and now forgets the least used ones, ` +
      'which then start afresh. Raise maxMemoryKeys, or count in Redis.',
  );
}

function sharedDataOf({ overrideStore, context }: OpenRedis): SharedData {
  return {
    overrideStore,
    context,

    run(lua, name, suffixes, args) {
      const keys = ['', ...suffixes].map((suffix) => context.layout.shared(name) + suffix);
      return context.run(scriptOf(lua), keys, args);
    },
  };
}
