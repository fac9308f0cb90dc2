import type { Claim } from '../core/model/claim.js';
import type { Batch } from './counters/batch.js';
import { Breaker } from './breaker.js';
import type { RedisContext } from './link.js';
import { isReply } from './counters/reply.js';
import { argsOf } from './counters/request.js';
import type { ScriptCall } from './client/script-call.js';
import type { Watched } from './client/watchdog.js';

/** Redis works these off well within any sane timeout, so a burst is not taken for an outage. */
const MAX_OPERATIONS_IN_FLIGHT = 2048;
const MAX_OPERATIONS_QUEUED = 250_000;
/** Keys must not expire in real time while a test's clock stands still. */
const INJECTED_CLOCK_EXTRA_LIFE_MS = 24 * 3600 * 1000;

/** Sends batches to one server, and fails them at once while it is down. */
export class Shard {
  readonly breaker: Breaker;
  private backlog: Batch[] = [];
  private queued = 0;
  private inFlight = 0;
  private readonly onIdle: (() => void)[] = [];

  constructor(
    private readonly link: RedisContext,
    name: string,
  ) {
    this.breaker = new Breaker(link, name);
  }

  send(batch: Batch): void {
    if (this.breaker.down) return batch.fail();
    if (this.inFlight < MAX_OPERATIONS_IN_FLIGHT) return this.write(batch);
    if (this.queued >= MAX_OPERATIONS_QUEUED) {
      this.link.options.reporter.warnOnce(
        'overload',
        `Over ${MAX_OPERATIONS_QUEUED} decisions are waiting for Redis. More follow whenRedisFails.`,
      );
      return batch.fail();
    }
    this.queued += batch.operations.length;
    this.backlog.push(batch);
  }

  /** Resolves when every batch has been answered or has failed. */
  async idle(): Promise<void> {
    if (this.inFlight > 0) await new Promise<void>((resolve) => this.onIdle.push(resolve));
  }

  async close(): Promise<void> {
    await this.idle();
    this.breaker.close();
  }

  private write(batch: Batch): void {
    const { connection, layout, watchdog, options, usesOwnClock } = this.link;
    const size = batch.operations.length;
    const finish = (error: Error | undefined, reply?: unknown): void => {
      this.inFlight -= size;
      if (error && call.migrating) {
        options.reporter.warnOnce(
          'migrating',
          'A Cluster slot is slow to migrate. Calls that need several of its keys follow ' +
            'whenRedisFails until it has moved.',
        );
        batch.fail();
      } else if (error || !isReply(reply)) {
        this.fail(batch, error ?? new Error('an unexpected reply'));
      } else {
        batch.answer(reply, this.onBadKey);
        if (batch.operations.length > 0) this.write(batch);
      }
      this.sendBacklog();
    };
    const watched: Watched = {
      dueTick: 0,
      position: 0,
      onTimeout: (error) => {
        call.cancel();
        finish(error);
      },
    };
    this.inFlight += size;
    watchdog.watch(watched);
    const extraLifeMs = options.clockIsInjected ? INJECTED_CLOCK_EXTRA_LIFE_MS : 0;
    const call: ScriptCall = connection.run(
      batch.script,
      batch.keys(layout),
      argsOf(batch.operations, usesOwnClock ? ` ${options.clock()} ${extraLifeMs}` : ''),
      (error, reply) => {
        if (watchdog.release(watched)) finish(error, reply);
      },
      batch.slot,
    );
  }

  private fail(batch: Batch, error: Error): void {
    this.breaker.trip(error, batch.operations[0]!.claims[0]!.key);
    const failed = [batch, ...this.backlog];
    [this.backlog, this.queued] = [[], 0];
    for (const each of failed) each.fail();
  }

  private sendBacklog(): void {
    while (this.backlog.length > 0 && this.inFlight < MAX_OPERATIONS_IN_FLIGHT) {
      const batch = this.backlog.shift()!;
      this.queued -= batch.operations.length;
      this.write(batch);
    }
    if (this.inFlight === 0) for (const resolve of this.onIdle.splice(0)) resolve();
  }

  private readonly onBadKey = (claims: readonly Claim[], problem: string): void => {
    const names = claims.map(({ quota }) => `"${quota.budget.name}"`).join(', ');
    this.link.options.reporter.warnOnce(
      `bad key ${names}`,
      `Redis cannot read a key of rate limit ${names} (${this.link.connection.describe(problem)}). ` +
        'That key follows whenRedisFails until it is reset. Give this app a prefix of its own.',
    );
  };
}
