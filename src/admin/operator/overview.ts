import type { Block, Override } from '../../core/catalog/overrides.js';
import { refold } from '../../core/model/key.js';
import type { Runtime } from '../../nest/runtime.js';
import type { Inventory, StoreHealth, Traffic } from '../api.js';
import type { Statistics } from '../statistics/statistics.js';
import { STEP_MS } from '../statistics/summary.js';
import { idOf } from './masking.js';
import { expiryOf, overrideViewOf, splitName } from './override-views.js';
import { describeRule, knownRules } from './rule-views.js';
import type { ShownKeys } from './shown-keys.js';

const MAX_REFUSED_KEYS_SHOWN = 20;
/** This bounds the overrides of single keys in an inventory, and likewise the blocks. */
const MAX_CHANGED_KEYS_SHOWN = 200;

function compare(a: string, b: string): number {
  return Number(a > b) - Number(a < b);
}

/** Gives the first entries for single keys, in an order that is the same on every instance. */
function firstKeys<T extends Block>(entries: readonly T[]): T[] {
  return entries
    .filter(({ key }) => key !== '')
    .sort((a, b) => compare(a.name, b.name) || compare(a.key, b.key))
    .slice(0, MAX_CHANGED_KEYS_SHOWN);
}

/** Gives the lists that the page shows before any key is selected. */
export class Overview {
  constructor(
    private readonly runtime: Runtime,
    private readonly statistics: Statistics,
    private readonly shownKeys: ShownKeys,
  ) {}

  inventory(): Inventory {
    const { runtime, shownKeys } = this;
    const now = runtime.options.clock();
    const [overrides, blocks] = [this.overridesInUse(), runtime.overrides.listBlocks()];
    const byName = (a: { name: string }, b: { name: string }): number => compare(a.name, b.name);
    const forAllKeys = overrides.filter(({ key }) => key === '').sort(byName);
    return {
      rules: knownRules(runtime).sort(byName).map(describeRule),
      overrideCount: overrides.length,
      overrides: [...forAllKeys, ...firstKeys(overrides)].map((override) => ({
        ...shownKeys.subjectOf(splitName(runtime.catalog, override.name).rule, override.key),
        ...overrideViewOf(runtime.catalog, override, now),
      })),
      blockCount: blocks.length,
      blocks: firstKeys(blocks).map((block) => ({
        ...shownKeys.rowOf(block.name, block.key),
        ...expiryOf(block, now),
      })),
    };
  }

  async traffic(): Promise<Traffic> {
    const [{ keys, ...summary }, store] = await Promise.all([
      this.statistics.summary(),
      this.health(),
    ]);
    return {
      store,
      stepMs: STEP_MS,
      ...summary,
      keys: keys
        .slice(0, MAX_REFUSED_KEYS_SHOWN)
        .map(({ name, key, ...counted }) => ({ ...this.shownKeys.rowOf(name, key), ...counted })),
    };
  }

  /** Finds the stored key of a row that another instance may have listed. */
  async findListed(name: string, id: string): Promise<string | undefined> {
    const { overrides } = this.runtime;
    const rows = [
      ...(await this.statistics.summary()).keys,
      ...firstKeys(this.overridesInUse()),
      ...firstKeys(overrides.listBlocks()),
    ];
    return rows.find(({ key }) => idOf(name, key) === id)?.key;
  }

  /** Leaves out the overrides of spellings that only instances of release 0.1.0 still use. */
  private overridesInUse(): Override[] {
    const { overrides, catalog } = this.runtime;
    return overrides.list().filter(({ name, key }) => {
      const named = catalog.lookUp(name);
      if (!named?.declared) return true;
      // A user's function may change a key that it has normalized already.
      const folds = named.keys.folds.map((fold) => ({ ...fold, normalize: undefined }));
      return refold(key, folds) === undefined;
    });
  }

  /** Asks every Redis server, since an idle app has no failed call to tell it of an outage. */
  private async health(): Promise<StoreHealth> {
    const { shared, options } = this.runtime;
    const outages = (await shared?.context.checkHealth()) ?? [];
    return {
      kind: shared ? 'redis' : 'memory',
      enabled: options.enabled,
      healthy: outages.length === 0,
      cause: outages[0]?.cause ?? null,
      shardsDown: outages.map(({ shard }) => shard),
      whenRedisFails: options.whenRedisFails,
      prefix: options.prefix,
    };
  }
}
