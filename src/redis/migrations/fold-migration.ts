import { setTimeout as sleep } from 'node:timers/promises';
import type { Catalog } from '../../core/catalog/catalog.js';
import type { Override, Overrides, OverrideStore } from '../../core/catalog/overrides.js';
import { messageOf } from '../../core/input/errors.js';
import type { Reporter } from '../../core/model/events.js';
import { refold } from '../../core/model/key.js';
import type { RemoteStore } from '../../core/model/remote-store.js';
import type { Clock } from '../../core/model/store.js';
import type { RedisContext, ScanCursors } from '../redis-context.js';
import { scriptOf } from '../scripts.js';
import { carryCounters } from './carry-counters.js';
import { type OldCounter, oldCounterOf } from './old-counter.js';

const WRITE_FIELD = scriptOf("return redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])");
/** The field that tells how far the scan has come. */
const CURSORS = 'fold-cursors';

/** The boot waits this long at most. The rest runs in the background. */
const BOOT_WAIT_MS = 1000;
const RETRY_MS = 200;
/** A step is given up after this many failures while Redis answers. */
const MAX_FAILURES = 5;
/**
 * The scan saves its progress after this time, or after this many counters. Spellings that are
 * gathered together are merged in the order of their times.
 */
const GATHER_MS = 200;
const COUNTERS_GATHERED = 1000;
const CHANGES_AT_ONCE = 32;

export interface MigrationOptions {
  readonly context: RedisContext;
  readonly store: RemoteStore;
  readonly overrideStore: OverrideStore;
  readonly overrides: Overrides;
  readonly catalog: Catalog;
  readonly reporter: Reporter;
  readonly clock: Clock;
}

/**
 * Carries what release 0.1.0 stored under a spelling that now folds over to the folded key. Each boot
 * goes on where the last one ended, until one has finished. Several may run it at once.
 */
export class FoldMigration {
  /** The hash that holds the progress. */
  private readonly progress: string;
  private running: Promise<unknown> = Promise.resolve();
  private stopped = false;

  constructor(private readonly options: MigrationOptions) {
    this.progress = options.context.layout.shared('migrations');
  }

  /** Resolves when the migration is done, or when the boot has waited long enough. It never rejects. */
  async start(): Promise<void> {
    const redisIsDown = this.options.context.outages().length > 0;
    this.running = this.run();
    if (!redisIsDown) await this.waitBriefly();
  }

  /** Lets the changes under way arrive. The next boot does the rest. */
  async stop(): Promise<void> {
    this.stopped = true;
    await this.waitBriefly();
  }

  private async waitBriefly(): Promise<void> {
    const waiting = new AbortController();
    await Promise.race([this.running, sleep(BOOT_WAIT_MS, undefined, { signal: waiting.signal })]);
    waiting.abort();
  }

  private async run(): Promise<void> {
    try {
      await this.once('fold-overrides', () => this.carryOverrides());
      await this.once('fold-counters', () => this.scanCounters());
    } catch (error) {
      if (this.stopped) return;
      this.options.reporter.log.warn(
        'What release 0.1.0 stored for emails and phone numbers in other spellings could not be ' +
          `carried over: ${JSON.stringify(messageOf(error))}. The next boot tries again. ` +
          'Check that Redis permits SCAN.',
      );
    }
  }

  private async once(step: string, work: () => Promise<void>): Promise<void> {
    const { context } = this.options;
    await this.patiently(async () => {
      if ((await context.readField(this.progress, step)) !== null) return;
      await work();
      await context.run(WRITE_FIELD, [this.progress], [step, 'done']);
    });
  }

  /** Tries again after a failure, and waits for as long as Redis is down. */
  private async patiently<T>(work: () => Promise<T>): Promise<T> {
    const isDown = (): boolean => this.options.context.outages().length > 0;
    for (let failures = 0; ;) {
      try {
        return await work();
      } catch (error) {
        if (this.stopped || (!isDown() && ++failures >= MAX_FAILURES)) throw error;
      }
      do await sleep(RETRY_MS, undefined, { ref: false });
      while (isDown() && !this.stopped);
      this.throwIfStopped();
    }
  }

  private throwIfStopped(): void {
    if (this.stopped) throw new Error('The app is closing.');
  }

  private async inBatches<T>(items: readonly T[], work: (item: T) => Promise<void>): Promise<void> {
    for (let i = 0; i < items.length; i += CHANGES_AT_ONCE) {
      this.throwIfStopped();
      const results = await Promise.allSettled(items.slice(i, i + CHANGES_AT_ONCE).map(work));
      for (const result of results) if (result.status === 'rejected') throw result.reason;
    }
  }

  private async carryOverrides(): Promise<void> {
    const { overrides, overrideStore, catalog } = this.options;
    await overrideStore.refresh();
    while (!overrideStore.isLoaded) {
      await sleep(RETRY_MS, undefined, { ref: false });
      this.throwIfStopped();
      await overrideStore.refresh();
    }
    const all = overrides.list().map((old) => ({
      ...old,
      newKey: refold(old.key, catalog.foldsOf(old.name)) ?? old.key,
    }));
    const groups = [...Map.groupBy(all, ({ name, newKey }) => `${newKey} ${name}`).values()];
    await this.inBatches(
      groups.filter((group) => group.some(({ key, newKey }) => key !== newKey)),
      (group) => this.mergeOverrides(group, group[0]!.newKey),
    );
  }

  /**
   * Of the overrides of several spellings the lowest `max` wins, so that no ban is lost. The old
   * ones stay, since instances of release 0.1.0 may still run.
   */
  private async mergeOverrides(spellings: readonly Override[], newKey: string): Promise<void> {
    const { overrideStore, clock } = this.options;
    const { name, key, max, until } = spellings.toSorted(
      (a, b) => a.max - b.max || Number(b.until > a.until) - Number(b.until < a.until),
    )[0]!;
    const forMs = until - clock();
    if (key !== newKey && forMs > 0) await overrideStore.write(name, newKey, max, forMs);
  }

  private async scanCounters(): Promise<void> {
    const { context, catalog } = this.options;
    const saved = await context.readField(this.progress, CURSORS);
    const cursors = JSON.parse(saved ?? '{}') as ScanCursors;
    // A scan may give a key twice.
    const gathered = new Map<string, OldCounter>();
    let savedAt = performance.now();
    for await (const redisKeys of context.scan('*', cursors)) {
      this.throwIfStopped();
      for (const redisKey of redisKeys) {
        const old = oldCounterOf(redisKey, context.layout.start.length, (name) =>
          catalog.foldsOf(name),
        );
        if (old) gathered.set(redisKey, old);
      }
      if (gathered.size < COUNTERS_GATHERED && performance.now() - savedAt < GATHER_MS) continue;
      await this.carry(gathered.values());
      gathered.clear();
      await context.run(WRITE_FIELD, [this.progress], [CURSORS, JSON.stringify(cursors)]);
      savedAt = performance.now();
    }
    await this.carry(gathered.values());
  }

  private async carry(counters: Iterable<OldCounter>): Promise<void> {
    const { context, store } = this.options;
    const groups = Map.groupBy(counters, ({ newKey, rule }) => `${newKey} ${rule.budget.id}`);
    await this.inBatches([...groups.values()], (group) => carryCounters(context, store, group));
  }
}
