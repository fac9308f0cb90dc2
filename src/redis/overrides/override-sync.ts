import { performance } from 'node:perf_hooks';
import type { Override, Overrides, OverrideStore } from '../../core/catalog/overrides.js';
import { detached } from '../../core/detached.js';
import { StoreUnavailableError } from '../../core/input/errors.js';
import type { RedisParts } from '../redis-parts.js';
import { BOOT_TIMEOUT_MS, type Shards } from '../store/shards.js';
import { type Entry, OVERRIDES_KEY, StoredOverrides } from './stored-overrides.js';

/** A change must apply on every instance within a second. */
const MAX_AGE_MS = 900;
/** A call spends at most this share of `timeout` on a stale copy. Its decision has the rest. */
const SHARE_OF_TIMEOUT = 0.75;

function inForce(entries: Entry[]): Override[] {
  return entries.map(({ name, key, max, until = 0 }) => ({ name, key, max, until }));
}

/**
 * Keeps a process's overrides and manual blocks equal to those in Redis. While the process is
 * active it polls their revision, and follows the change log when that differs. It loads them all
 * only at first, and when the log does not reach back to its revision.
 */
export class OverrideSync implements OverrideStore {
  private readonly stored: StoredOverrides;
  /** The copy holds all changes up to this revision. It is undefined until the first load. */
  private revision: string | undefined;
  /** When the latest check that has ended began, by the monotonic clock. */
  private checkedAt = -Infinity;
  private purgeAt = Infinity;
  private running: Promise<boolean> | undefined;
  private next: Promise<boolean> | undefined;
  private refreshing: Promise<void> | undefined;
  private stopped = false;

  constructor(
    private readonly parts: RedisParts,
    private readonly shards: Shards,
    private readonly overrides: Overrides,
  ) {
    this.stored = new StoredOverrides(parts);
  }

  get isLoaded(): boolean {
    return this.revision !== undefined;
  }

  async start(): Promise<void> {
    const { activity, connection } = this.parts;
    if (!this.isSilent) await this.check(Math.max(BOOT_TIMEOUT_MS, connection.timeoutMs));
    activity.onBeat(() => void (this.running ?? this.sync()));
    this.shards.onRecovery(() => (this.checkedAt = -Infinity));
  }

  refresh(): Promise<void> | undefined {
    this.parts.activity.note();
    if (performance.now() - this.checkedAt < MAX_AGE_MS || this.stopped) return undefined;
    return (this.refreshing ??= detached(() => this.waitForCheck()));
  }

  write(name: string, key: string, max: number | null, forMs: number): Promise<void> {
    const entry = { kind: 'override', name, key, max: max ?? 0 } as const;
    return this.change(entry, max === null ? null : forMs, true);
  }

  writeBlock(name: string, key: string, ms: number | null): Promise<void> {
    // Redis may have dropped a block that the instances still hold.
    const isHeld = this.overrides.blockedMs(name, key) > 0;
    return this.change({ kind: 'block', name, key, max: 0 }, ms, isHeld);
  }

  stop(): void {
    this.stopped = true;
  }

  /** The last known entries hold while their server is silent. A full one can still be read. */
  private get isSilent(): boolean {
    return this.shards.ofKey(OVERRIDES_KEY).breaker.outage?.cause === 'silent';
  }

  /** Our own writes reach the copy through the log too, so all instances see one order. */
  private async change(
    entry: Omit<Entry, 'until'>,
    forMs: number | null,
    always: boolean,
  ): Promise<void> {
    const until = forMs === null ? undefined : this.parts.clock() + forMs;
    this.parts.activity.note();
    try {
      await this.stored.write(entry, forMs, always);
    } catch {
      throw new StoreUnavailableError();
    }
    if (!(await detached(() => this.sync()))) this.apply({ ...entry, until });
  }

  private waitForCheck(): Promise<void> | undefined {
    const { connection } = this.parts;
    const { watchdog } = connection;
    const probes = this.shards.resumeProbes();
    if (probes === undefined && this.isSilent) return undefined;
    const startMs = watchdog.elapsedMs;
    const checked = probes ? probes.then(() => this.sync()) : this.sync();
    const finish = (): void => {
      this.refreshing = undefined;
      connection.chargeWait(watchdog.elapsedMs - startMs);
    };
    const limitMs = connection.timeoutMs * SHARE_OF_TIMEOUT;
    return watchdog.limit(checked, limitMs, 'the check is slow').then(finish, () => {
      this.checkedAt = performance.now();
      finish();
    });
  }

  /** Resolves after a check that began after this call, with whether that check succeeded. */
  private sync(): Promise<boolean> {
    if (this.stopped || this.isSilent) return Promise.resolve(false);
    if (this.running) {
      return (this.next ??= this.running.then(() => {
        this.next = undefined;
        return this.running ?? this.sync();
      }));
    }
    const checking = this.check(this.parts.connection.timeoutMs);
    return (this.running = checking.finally(() => (this.running = undefined)));
  }

  private async check(timeoutMs: number): Promise<boolean> {
    const startedAt = performance.now();
    try {
      await this.catchUp(timeoutMs);
      this.checkedAt = Math.max(this.checkedAt, startedAt);
      return true;
    } catch {
      // Calls must not wait for one failing check after another.
      this.checkedAt = performance.now();
      return false;
    }
  }

  private async catchUp(timeoutMs: number): Promise<void> {
    const latest = await this.stored.revision(timeoutMs);
    if (latest === this.revision && this.parts.clock() < this.purgeAt) return;
    if (await this.follow(timeoutMs)) return;
    const overrides = await this.stored.load('override', timeoutMs);
    const blocks = await this.stored.load('block', timeoutMs);
    this.overrides.replaceAll(inForce(overrides), inForce(blocks));
    this.revision = latest;
    // The scans may have missed what changed while they ran.
    await this.follow(timeoutMs);
  }

  /** Gives false if the log cannot lead the copy to the latest revision. */
  private async follow(timeoutMs: number): Promise<boolean> {
    while (this.revision !== undefined) {
      const changes = await this.stored.changesSince(this.revision, timeoutMs);
      this.purgeAt = changes.nextEnd;
      if (changes.revision === undefined) return false;
      for (const entry of changes.entries) this.apply(entry);
      this.revision = changes.revision;
      if (changes.isLatest) return true;
    }
    return false;
  }

  private apply({ kind, name, key, max, until }: Entry): void {
    const { overrides } = this;
    if (kind === 'block') {
      if (until === undefined) overrides.liftBlock(name, key);
      else overrides.setBlock({ name, key, until });
    } else if (until === undefined) overrides.delete(name, key);
    else overrides.set({ name, key, max, until });
  }
}
