import { NOT_RUN } from '../../core/model/remote-store.js';
import type { CallError } from '../connection/call-error.js';
import type { Batch } from '../counters/batch.js';
import { ServerClock } from '../counters/server-clock.js';
import { Breaker } from '../health/breaker.js';
import type { RedisParts } from '../redis-parts.js';
import { answerAll } from './answers.js';
import { BatchCall, type BatchSender } from './batch-call.js';

/** Redis works these off well within any sane timeout, so a burst is not taken for an outage. */
const MAX_OPERATIONS_IN_FLIGHT = 2048;
const MAX_OPERATIONS_QUEUED = 250_000;

export interface ShardListener {
  onRecovery(): void;
  onCrossSlot(batch: Batch): void;
}

interface QueuedBatch {
  readonly batch: Batch;
  /** It is sent only when all batches before it have been answered. */
  readonly waitsForAll: boolean;
}

/** A caller of `drained`, with the batches that it still waits for. */
interface Drain {
  readonly batches: Set<Batch>;
  readonly resolve: () => void;
}

/** Sends batches to one server in order, and turns them down at once while it is down. */
export class Shard implements BatchSender {
  readonly breaker: Breaker;
  readonly clock: ServerClock;
  /** The number of operations that have been sent and not answered. */
  private inFlight = 0;
  /** The most operations in flight when a reply came, since `RedisStore` last reset it. */
  recentLoad = 0;
  private backlog: QueuedBatch[] = [];
  private queued = 0;
  /** The discarded tables of a Set would keep answered batches alive through young collections. */
  private readonly unanswered: Batch[] = [];
  private readonly drains = new Set<Drain>();

  constructor(
    private readonly parts: RedisParts,
    name: string,
    private readonly listener: ShardListener,
  ) {
    this.breaker = new Breaker(parts, name, () => listener.onRecovery());
    this.clock = new ServerClock(parts);
  }

  /** `waitedMs` of the timeout have been used up already. The caller must be `detached`. */
  send(batch: Batch, waitedMs: number, waitsForAll: boolean): void {
    if (this.breaker.outage) return answerAll(batch, NOT_RUN);
    if (this.backlog.length === 0 && this.hasRoom(waitsForAll)) return this.write(batch, waitedMs);
    if (this.queued >= MAX_OPERATIONS_QUEUED) {
      this.parts.reporter.warnOnce(
        'overload',
        `Over ${MAX_OPERATIONS_QUEUED} decisions are waiting for Redis. More follow whenRedisFails.`,
      );
      return answerAll(batch, NOT_RUN);
    }
    this.queued += batch.operations.length;
    this.backlog.push({ batch, waitsForAll });
  }

  /**
   * Resolves when every batch so far has been answered or has timed out. Later ones do not count,
   * since a busy process always has some in flight.
   */
  async drained(): Promise<void> {
    const batches = new Set([...this.unanswered, ...this.backlog.map(({ batch }) => batch)]);
    if (batches.size > 0)
      await new Promise<void>((resolve) => this.drains.add({ batches, resolve }));
  }

  onFailure({ operations }: Batch, error: CallError): void {
    this.breaker.trip(error, operations[0]!.claims[0]!.key);
    for (const { batch } of this.backlog) {
      answerAll(batch, NOT_RUN);
      this.advanceDrains(batch);
    }
    this.backlog = [];
    this.queued = 0;
  }

  regroup(batch: Batch): boolean {
    const keys = new Set(batch.operations.flatMap(({ claims }) => claims.map(({ key }) => key)));
    if (keys.size === 1 || this.parts.connection.source.isCluster) return false;
    this.listener.onCrossSlot(batch);
    return true;
  }

  onEnd(batch: Batch, rest?: Batch): void {
    this.recentLoad = Math.max(this.recentLoad, this.inFlight);
    this.inFlight -= batch.operations.length;
    this.unanswered.splice(this.unanswered.indexOf(batch), 1);
    if (this.drains.size > 0) this.advanceDrains(batch, rest);
    if (rest) this.write(rest, 0);
    while (this.backlog.length > 0 && this.hasRoom(this.backlog[0]!.waitsForAll)) {
      const next = this.backlog.shift()!.batch;
      this.queued -= next.operations.length;
      this.write(next, 0);
    }
  }

  private advanceDrains(ended: Batch, rest?: Batch): void {
    for (const drain of this.drains) {
      if (drain.batches.delete(ended) && rest) drain.batches.add(rest);
      if (drain.batches.size > 0) continue;
      this.drains.delete(drain);
      drain.resolve();
    }
  }

  private hasRoom(waitsForAll: boolean): boolean {
    return waitsForAll ? this.inFlight === 0 : this.inFlight < MAX_OPERATIONS_IN_FLIGHT;
  }

  private write(batch: Batch, waitedMs: number): void {
    const { connection } = this.parts;
    this.inFlight += batch.operations.length;
    this.unanswered.push(batch);
    connection.send(new BatchCall(this.parts, this, batch), connection.timeoutMs - waitedMs);
  }
}
