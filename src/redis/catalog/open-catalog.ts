import type { LimitIndexStore } from '../../core/catalog/limit-index.js';
import { FoldMigration, type MigrationOptions } from '../migrations/fold-migration.js';
import { RedisFormatSync } from './format-sync.js';
import { RedisLimitIndex } from './redis-limit-index.js';

export interface SharedCatalog {
  readonly limitIndexStore: LimitIndexStore;
  /** Stops the work in the background. Call it before the store closes. */
  readonly close: () => Promise<void>;
}

/** Connects the catalog to those of other processes, and starts to migrate old keys. It never rejects. */
export async function openCatalog(options: MigrationOptions): Promise<SharedCatalog> {
  const { context, catalog, reporter, store } = options;
  const formats = new RedisFormatSync(context, catalog, reporter);
  catalog.sync = formats;
  // Redis may have been down at boot, or have come back empty.
  store.onRecovery(() => formats.declared());
  await formats.publish();
  await formats.check();
  const migration = new FoldMigration(options);
  await migration.start();
  return { limitIndexStore: new RedisLimitIndex(context), close: () => migration.stop() };
}
