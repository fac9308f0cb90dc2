import type { EventEmitter } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Logger } from '@nestjs/common';
import { messageOf } from '../../../core/input/errors.js';
import type { RabbitQueue } from '../../internals/microservice-servers.js';
import { type Delivery, MIN_PAUSE_MS } from './delivery.js';
import { HandlerRuns } from './handler-runs.js';
import { ManualChannel } from './rabbitmq-channel.js';
import { Copier, handledBy, hasDeliveryCount, type Message } from './rabbitmq-copies.js';

// A quorum queue deletes a message that it has had back too often. So a refused event stays with
// its consumer, which tries it again. It goes back only when it cannot be held any longer.

/** A limit may be raised at any time, so a refused event is tried again this soon. */
const MAX_PAUSE_MS = 1000;
/** RabbitMQ closes a channel that holds a message too long, and advises 5 minutes or more for that. */
const MAX_HOLD_MS = 4 * 60_000;
/** A server that closes waits this long for its held events to be settled. */
const CLOSING_MS = 5000;
const CLOSING_POLL_MS = 10;

/** One message, through all its tries on one channel. */
class RabbitDelivery implements Delivery {
  readonly runs: HandlerRuns;
  private readonly heldUntil: number;
  private readonly watchers = new Set<() => void>();
  private nextTry: NodeJS.Timeout | undefined;
  private isGoingBack = false;

  constructor(
    private readonly consumer: RabbitConsumer,
    private readonly message: Message,
    private readonly isEvent: boolean,
  ) {
    this.runs = new HandlerRuns(handledBy(message));
    this.heldUntil = performance.now() + consumer.holdMs;
  }

  get isAcknowledged(): boolean {
    return this.consumer.channel.verbOf(this.message) === 'ack';
  }

  watch(onRecalled: () => void): () => void {
    const { consumer, watchers, isEvent } = this;
    if (consumer.channel.closed || (isEvent && consumer.closing)) onRecalled();
    watchers.add(onRecalled);
    consumer.watchers.add(onRecalled);
    const leftMs = Math.max(0, this.heldUntil - performance.now());
    const deadline = isEvent && this.hold() ? setTimeout(onRecalled, leftMs).unref() : undefined;
    return () => {
      clearTimeout(deadline);
      watchers.delete(onRecalled);
      consumer.watchers.delete(onRecalled);
    };
  }

  acknowledge(): void {
    this.consumer.channel.settle('ack', this.message);
  }

  discard(): void {
    this.consumer.channel.settle('nack', this.message, false, false);
  }

  putBack(_refusal: Error, retryAfterMs: number): void {
    if (!this.hold() || this.nextTry) return;
    const pauseMs = Math.min(Math.max(retryAfterMs, MIN_PAUSE_MS), MAX_PAUSE_MS);
    this.tryAfter(this.consumer.closing ? 0 : pauseMs);
  }

  /** Ends the waits and the pause, since the server is closing. */
  recall(): void {
    this.watchers.forEach((watcher) => watcher());
    if (this.nextTry) this.tryAfter(0);
  }

  /** False if the message is settled already. */
  private hold(): boolean {
    const { consumer, message } = this;
    if (consumer.channel.verbOf(message)) return false;
    consumer.held.set(message, this);
    return true;
  }

  private tryAfter(pauseMs: number): void {
    clearTimeout(this.nextTry);
    this.nextTry = setTimeout(() => this.tryAgain(), pauseMs).unref();
  }

  private tryAgain(): void {
    const { consumer, message } = this;
    // Another handler of the pattern still waits for its turn.
    if (this.watchers.size > 0) return this.tryAfter(MIN_PAUSE_MS);
    this.nextTry = undefined;
    if (consumer.channel.closed || this.isGoingBack) return;
    if (consumer.channel.verbOf(message)) {
      // Another handler has acknowledged it. The last try passes, or logs the loss.
      if (this.isAcknowledged && !this.runs.isEmpty) consumer.deliver(message);
    } else if (consumer.closing || performance.now() >= this.heldUntil) {
      this.isGoingBack = true;
      void consumer.handBack(message, this.runs.finishedHandlers);
    } else {
      consumer.deliver(message);
    }
  }
}

/** The consumer on one channel with manual acknowledgement. */
class RabbitConsumer {
  readonly channel: ManualChannel;
  readonly holdMs: number;
  readonly deliveries = new WeakMap<Message, RabbitDelivery>();
  /** The unsettled events that have waited or been refused. */
  readonly held = new Map<Message, RabbitDelivery>();
  /** These are called when the channel closes. */
  readonly watchers = new Set<() => void>();
  readonly deliver: (message: Message) => void;
  closing = false;
  private readonly copier: Copier;
  private isQuorum: boolean;
  private hasFailedToCopy = false;

  constructor(
    channel: EventEmitter,
    private readonly queue: RabbitQueue,
  ) {
    this.channel = new ManualChannel(channel, (message) => this.forget(message));
    this.deliver = (message) => queue.deliver(message, channel);
    this.copier = new Copier(queue);
    this.isQuorum = queue.arguments['x-queue-type'] === 'quorum';
    const timeoutMs = Number(queue.arguments['x-consumer-timeout']) || Infinity;
    this.holdMs = Math.min(timeoutMs / 2, MAX_HOLD_MS);
    const stopListening = queue.beforeClose(() => this.close());
    channel.once?.('close', () => {
      stopListening();
      this.watchers.forEach((watcher) => watcher());
    });
  }

  /**
   * A requeued message keeps its place. A copy goes to the end, but has no deliveries counted
   * against it, and can name the handlers that are done with it.
   */
  async handBack(message: Message, finishedHandlers: readonly string[]): Promise<void> {
    this.isQuorum ||= hasDeliveryCount(message);
    if (this.isQuorum || finishedHandlers.length > 0) {
      try {
        await this.copier.copy(message, finishedHandlers);
        this.hasFailedToCopy = false;
        return this.channel.settle('ack', message);
      } catch (error) {
        this.logFailedCopy(error);
      }
    }
    this.channel.settle('nack', message, false, true);
  }

  private logFailedCopy(error: unknown): void {
    if (this.hasFailedToCopy) return;
    this.hasFailedToCopy = true;
    new Logger('RateLimit').error(
      `Refused events could not be copied to the queue ${JSON.stringify(this.queue.name)}, so they ` +
        'are requeued, which counts against its delivery limit. The queue must have room, and the ' +
        `user must be allowed to write to amq.default. ${JSON.stringify(messageOf(error))}`,
    );
  }

  private forget(settled: Message | undefined): void {
    for (const message of settled ? [settled] : this.held.keys()) {
      if (this.channel.verbOf(message)) this.held.delete(message);
    }
  }

  /** Hands the held events back, since a closed channel counts a delivery against each of them. */
  private async close(): Promise<void> {
    const [first] = this.held.keys();
    if (!first) return;
    // The broker would otherwise deliver the same events here again.
    void this.channel.cancelConsumerOf(first).then(() => {
      this.closing = true;
      this.held.forEach((delivery) => delivery.recall());
    });
    const deadline = performance.now() + CLOSING_MS;
    while (!this.channel.closed && performance.now() < deadline) {
      await sleep(CLOSING_POLL_MS);
      if (this.closing && this.held.size === 0) return;
    }
  }
}

const consumers = new WeakMap<object, RabbitConsumer>();

/** Call this before a handler sees a message of the channel. */
export function noteManualChannel(channel: EventEmitter, queue: () => RabbitQueue): void {
  if (!consumers.has(channel)) consumers.set(channel, new RabbitConsumer(channel, queue()));
}

/** The methods of Nest's `RmqContext`. */
export interface RabbitContext {
  getChannelRef(): object;
  getMessage(): Message;
}

/** Undefined under automatic acknowledgement, where RabbitMQ forgets a message as it sends it. */
export function rabbitDelivery(context: RabbitContext, isEvent: boolean): Delivery | undefined {
  const consumer = consumers.get(context.getChannelRef());
  return consumer?.deliveries.getOrInsertComputed(
    context.getMessage(),
    (message) => new RabbitDelivery(consumer, message, isEvent),
  );
}
