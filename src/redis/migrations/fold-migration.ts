import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Catalog } from '../../core/catalog/catalog.js';
import type { Override, Overrides, OverrideStore } from '../../core/catalog/overrides.js';
import { messageOf } from '../../core/input/errors.js';
import type { Claim } from '../../core/model/claim.js';
import type { Reporter } from '../../core/model/events.js';
import { NoAnswer, type RemoteStore } from '../../core/model/remote-store.js';
import type { Change, Clock, CounterState } from '../../core/model/store.js';
import { files } from '../lua.generated.js';
import type { RedisContext } from '../redis-context.js';
import { scriptOf } from '../scripts.js';
import { chargesOf, type OldCounter, oldCounterOf, parseOldState, refold } from './old-counter.js';

const TAKE_COUNTER = scriptOf(files['catalog/take-old-counter.lua']);
const MARK_DONE = scriptOf("return redis.call('HSET', KEYS[1], ARGV[1], 'done')");
/** The boot waits this long at most. The rest runs in the background. */
const BOOT_WAIT_MS = 1000;
const RETRY_MS = 200;
/** A step is given up after this many failures while Redis answers. */
const MAX_FAILURES = 5;
/** Spellings that are gathered together are merged in the order of their times. */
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

function groupBy<T>(items: Iterable<T>, idOf: (item: T) => string): T[][] {
  const groups = new Map<string, T[]>();
  for (const item of items) {
    const id = idOf(item);
    if (!groups.get(id)?.push(item)) groups.set(id, [item]);
  }
  return [...groups.values()];
}

/**
 * Carries what release 0.1.0 stored under a spelling that now folds over to the folded key. It runs
 * until one process has finished it. Several may run it at once, since each counter is taken by one.
 */
export class FoldMigration {
  private readonly processId = randomUUID();
  /** A scan may give a key twice, and starts over after a failure. */
  private readonly carried = new Set<string>();
  private running: Promise<unknown> = Promise.resolve();
  private stopped = false;

  constructor(private readonly options: MigrationOptions) {}

  /** Resolves when the migration is done, or when the boot has waited long enough. It never rejects. */
  async start(): Promise<void> {
    const redisIsDown = this.options.context.outages().length > 0;
    this.running = this.run();
    if (!redisIsDown) await this.waitBriefly();
  }

  /** Lets the counters that were taken arrive. The next boot does the rest. */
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
      await this.once('fold-counters', () => this.carryCounters());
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
    const steps = context.layout.shared('migrations');
    await this.patiently(async () => {
      if ((await context.readField(steps, step)) !== null) return;
      await work();
      await context.run(MARK_DONE, [steps], [step]);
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
    const groups = groupBy(all, ({ name, newKey }) => `${newKey} ${name}`);
    await this.inBatches(
      groups.filter((group) => group.some(({ key, newKey }) => key !== newKey)),
      (group) => this.mergeOverrides(group, group[0]!.newKey),
    );
  }

  /** Of the overrides of several spellings the lowest `max` wins, so that no ban is lost. */
  private async mergeOverrides(spellings: readonly Override[], newKey: string): Promise<void> {
    const { overrideStore, catalog, clock } = this.options;
    const { name, key, max, until } = spellings.toSorted(
      (a, b) => a.max - b.max || Number(b.until > a.until) - Number(b.until < a.until),
    )[0]!;
    const forMs = until - clock();
    if (key !== newKey && forMs > 0) await overrideStore.write(name, newKey, max, forMs);
    // Calls under an undeclared name may say `ignoreCase: false`, and then need the old spelling.
    if (!catalog.lookUp(name)?.declared) return;
    for (const old of spellings) {
      if (old.key !== newKey) await overrideStore.write(name, old.key, null, Infinity);
    }
  }

  private async carryCounters(): Promise<void> {
    const { context, catalog } = this.options;
    const gathered = new Map<string, OldCounter>();
    const carryGathered = async (): Promise<void> => {
      const groups = groupBy(
        gathered.values(),
        ({ newKey, rule }) => `${newKey} ${rule.budget.id}`,
      );
      gathered.clear();
      await this.inBatches(groups, (group) => this.mergeCounters(group));
    };
    for await (const redisKeys of context.scan('*')) {
      this.throwIfStopped();
      for (const redisKey of redisKeys) {
        if (this.carried.has(redisKey)) continue;
        const old = oldCounterOf(redisKey, context.layout.start.length, (name) =>
          catalog.foldsOf(name),
        );
        if (old) gathered.set(redisKey, old);
      }
      if (gathered.size >= COUNTERS_GATHERED) await carryGathered();
    }
    await carryGathered();
  }

  /** Adds the units of several spellings to their one new counter, which gets the longest block. */
  private async mergeCounters(spellings: readonly OldCounter[]): Promise<void> {
    const { rule, newKey } = spellings[0]!;
    const taken = [];
    for (const old of spellings) {
      const keys = [old.redisKey, `${old.redisKey}:migrated`];
      const reply = await this.options.context.run(TAKE_COUNTER, keys, [
        rule.budget.kind,
        this.processId,
      ]);
      const state = parseOldState(reply as string[]);
      if (state) taken.push({ old, state });
    }
    if (taken.length === 0) return;
    const target = { key: newKey, quota: rule.quota(taken[0]!.state.max, 0) };
    const before = await this.apply(target, { verb: 'peek' });
    if (before === undefined) throw new Error('Redis is not answering.');
    for (const { old } of taken) this.carried.add(old.redisKey);
    const now = before.storeTime;
    const charges = taken
      .flatMap(({ old, state }) => chargesOf(old, state, now))
      .sort((a, b) => b.ageMs - a.ageMs)
      .map(({ claim, ageMs }) => this.apply(claim, { verb: 'charge', ageMs }));
    const ms = Math.max(...taken.map(({ state }) => state.blockedUntil)) - now;
    await Promise.all([
      ...charges,
      ms > before.blockedMs && this.apply(target, { verb: 'block', ms }),
    ]);
  }

  /** Runs a change at most once. It gives undefined if the change was sent and its reply is lost. */
  private apply(claim: Claim, change: Change): Promise<CounterState | undefined> {
    return this.patiently(async () => {
      const answer = await this.options.store.apply(claim, change);
      const outcome = answer instanceof NoAnswer ? await answer.outcome : answer;
      if (outcome === 'not-run') throw new Error('Redis did not run a change.');
      return outcome === 'unknown' ? undefined : outcome[0];
    });
  }
}
