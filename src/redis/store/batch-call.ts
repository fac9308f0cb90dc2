import { clearTimeout, setTimeout } from 'node:timers';
import { NOT_RUN } from '../../core/model/remote-store.js';
import { type CallError, unexpectedReply } from '../connection/call-error.js';
import { Call } from '../connection/call.js';
import { timeoutError } from '../connection/connection.js';
import { LATE_REPLY_MS } from '../connection/session.js';
import { type Batch, NOT_A_COUNTER, type OperationResult } from '../counters/batch.js';
import type { Operation } from '../counters/operation.js';
import type { ServerClock } from '../counters/server-clock.js';
import { isCrossSlot } from '../health/server-probes.js';
import type { RedisParts } from '../redis-parts.js';
import { answerAll, answerLater, noAnswerAfter, UNKNOWN } from './answers.js';

/** The shard that sent a batch. */
export interface BatchSender {
  readonly clock: ServerClock;
  onFailure(batch: Batch, error: CallError): void;
  /** Gives false if the batch cannot be split any further. */
  regroup(batch: Batch): boolean;
  /** The batch is answered or has timed out. `rest` holds the operations to be sent again. */
  onEnd(batch: Batch, rest?: Batch): void;
}

/** The script call of one batch. It answers the batch's callers, in time or late. */
export class BatchCall extends Call {
  private lateTimer: NodeJS.Timeout | undefined;

  constructor(
    private readonly parts: RedisParts,
    private readonly sender: BatchSender,
    private readonly batch: Batch,
  ) {
    super(batch.request(parts.layout, sender.clock), batch.slot);
  }

  protected onReply(data: unknown): void {
    const { batch, sender } = this;
    const reply = batch.read(data);
    if (reply instanceof Error) return this.onError(unexpectedReply(), true);
    const inTime = this.stopWaiting();
    reply.results.forEach((result, i) => this.answer(batch.operations[i]!, result));
    if (inTime) {
      sender.clock.learn(reply.storeTime);
      sender.onEnd(batch, reply.rest);
    } else if (reply.rest) answerAll(reply.rest, NOT_RUN);
  }

  onError(thrown: unknown, sent: boolean): void {
    const { batch, sender } = this;
    const error = this.parts.connection.describe(thrown, sent);
    if (!this.stopWaiting()) return answerAll(batch, noAnswerAfter(error));
    if (!(isCrossSlot(error) && sender.regroup(batch))) {
      this.report(error);
      answerAll(batch, noAnswerAfter(error));
    }
    sender.onEnd(batch);
  }

  protected onNoAnswer(sent: boolean): void {
    const { batch } = this;
    this.report(timeoutError(this.parts.connection.timeoutMs, sent));
    if (sent) {
      answerLater(batch);
      this.lateTimer = setTimeout(() => {
        this.abandon();
        answerAll(batch, UNKNOWN);
      }, LATE_REPLY_MS).unref();
    } else answerAll(batch, NOT_RUN);
    this.sender.onEnd(batch);
  }

  /** Gives false if the call has timed out already. */
  private stopWaiting(): boolean {
    if (this.lateTimer) clearTimeout(this.lateTimer);
    return this.parts.connection.watchdog.release(this);
  }

  private report(error: CallError): void {
    if (!this.migrating) return this.sender.onFailure(this.batch, error);
    this.parts.reporter.warnOnce(
      'migrating',
      'A Cluster slot is slow to migrate. Calls that need several of its keys follow ' +
        'whenRedisFails until it has moved.',
    );
  }

  private answer({ claims, callers }: Operation, result: OperationResult): void {
    if (result !== NOT_A_COUNTER) return callers.forEach((caller, i) => caller(result[i]!));
    const names = claims.map(({ quota }) => `"${quota.budget.name}"`).join(', ');
    this.parts.reporter.warnOnce(
      `bad key ${names}`,
      `Redis cannot read a key of rate limit ${names} (WRONGTYPE: it is not a rate-limit counter). ` +
        'That key follows whenRedisFails until it is reset. Give this app a prefix of its own.',
    );
    for (const caller of callers) caller(NOT_RUN);
  }
}
