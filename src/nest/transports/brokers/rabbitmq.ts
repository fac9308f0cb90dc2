import type { EventEmitter } from 'node:events';
import { type Delivery, MIN_PAUSE_MS } from './delivery.js';

/** A message that is held takes up a place in the prefetch, so it is not held for long. */
const MAX_HOLD_MS = 1000;

interface Message {
  readonly fields?: { readonly deliveryTag?: number };
}

type Verb = 'ack' | 'nack' | 'reject';
type Settle = (message: Message, ...flags: boolean[]) => void;
type Channel = EventEmitter & Record<Verb, Settle>;

/**
 * A channel with manual acknowledgement. RabbitMQ closes a channel on which a message is settled
 * twice, and both the app and this library may try to. So every settlement passes through here.
 */
class ManualChannel {
  readonly watchers = new Set<() => void>();
  closed = false;
  private readonly settled = new WeakMap<Message, Verb>();
  private readonly settledByUs = new WeakSet<Message>();
  /** The highest delivery tag that the app has settled together with all earlier ones. */
  private upTo: { readonly tag: number; readonly verb: Verb } | undefined;

  constructor(private readonly channel: Channel) {
    for (const verb of ['ack', 'nack', 'reject'] as const) this.record(verb);
    channel.once?.('close', () => {
      this.closed = true;
      this.watchers.forEach((watcher) => watcher());
    });
  }

  /** How a message was settled, if it was. */
  verbOf(message: Message): Verb | undefined {
    const { upTo } = this;
    const isCovered = upTo !== undefined && (message.fields?.deliveryTag ?? Infinity) <= upTo.tag;
    return this.settled.get(message) ?? (isCovered ? upTo.verb : undefined);
  }

  /** Settles a message, unless the app has done so. */
  settle(verb: Verb, message: Message, ...flags: boolean[]): void {
    if (this.verbOf(message)) return;
    try {
      this.channel[verb](message, ...flags);
    } catch {
      // The channel has closed, and RabbitMQ has put its open messages back.
    }
    this.settledByUs.add(message);
  }

  private record(verb: Verb): void {
    const { channel } = this;
    const original = channel[verb]?.bind(channel);
    channel[verb] = (message, ...flags) => {
      if (this.settledByUs.has(message)) return;
      original(message, ...flags);
      this.settled.set(message, verb);
      const tag = message.fields?.deliveryTag ?? 0;
      if (verb !== 'reject' && flags[0] && tag > (this.upTo?.tag ?? 0)) this.upTo = { tag, verb };
    };
  }
}

const channels = new WeakMap<object, ManualChannel>();

/** Call this before a handler sees a message of the channel. */
export function noteManualChannel(channel: EventEmitter): void {
  if (!channels.has(channel)) channels.set(channel, new ManualChannel(channel as Channel));
}

/** The methods of Nest's `RmqContext`. */
export interface RabbitContext {
  getChannelRef(): object;
  getMessage(): Message;
}

/** Undefined under automatic acknowledgement, where RabbitMQ forgets a message as it sends it. */
export function rabbitDelivery(context: RabbitContext): Delivery | undefined {
  const channel = channels.get(context.getChannelRef());
  if (!channel) return undefined;
  const message = context.getMessage();
  return {
    isAcknowledged: channel.verbOf(message) === 'ack',
    watch(onRecalled) {
      if (channel.closed) onRecalled();
      channel.watchers.add(onRecalled);
      return () => channel.watchers.delete(onRecalled);
    },
    acknowledge: () => channel.settle('ack', message),
    discard: () => channel.settle('nack', message, false, false),
    putBack(_refusal, retryAfterMs) {
      // RabbitMQ delivers a requeued message again at once, so the pause has to come first.
      const holdMs = Math.min(Math.max(retryAfterMs, MIN_PAUSE_MS), MAX_HOLD_MS);
      setTimeout(() => channel.settle('nack', message, false, true), holdMs).unref();
    },
  };
}
