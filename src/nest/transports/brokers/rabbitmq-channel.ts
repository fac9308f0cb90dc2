import type { EventEmitter } from 'node:events';
import type { Message } from './rabbitmq-copies.js';

type Verb = 'ack' | 'nack' | 'reject';
type Settle = (message: Message, ...flags: boolean[]) => void;
type Channel = EventEmitter & Record<Verb, Settle> & { cancel(tag: string): Promise<unknown> };

/**
 * A channel with manual acknowledgement. RabbitMQ closes a channel on which a message is settled
 * twice, and both the app and this library may try to. So every settlement passes through here.
 */
export class ManualChannel {
  closed = false;
  private readonly channel: Channel;
  private readonly settled = new WeakMap<Message, Verb>();
  /** The highest delivery tag that the app has settled together with all earlier ones. */
  private upTo: { readonly tag: number; readonly verb: Verb } | undefined;

  /** `onSettled` gets no message if several were settled at once. */
  constructor(
    channel: EventEmitter,
    private readonly onSettled: (message: Message | undefined) => void,
  ) {
    this.channel = channel as Channel;
    for (const verb of ['ack', 'nack', 'reject'] as const) this.record(verb);
    channel.once?.('close', () => (this.closed = true));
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
      this.settled.set(message, 'nack');
    }
  }

  /** Stops the consumer that got this message. Its open messages stay open. */
  async cancelConsumerOf({ fields }: Message): Promise<void> {
    try {
      if (fields?.consumerTag) await this.channel.cancel(fields.consumerTag);
    } catch {
      // A closed channel has no consumers.
    }
  }

  private record(verb: Verb): void {
    const { channel } = this;
    const original = channel[verb]?.bind(channel);
    channel[verb] = (message, ...flags) => {
      if (this.settled.has(message)) return;
      original(message, ...flags);
      this.settled.set(message, verb);
      const tag = message.fields?.deliveryTag ?? 0;
      const isMultiple = verb !== 'reject' && flags[0];
      if (isMultiple && tag > (this.upTo?.tag ?? 0)) this.upTo = { tag, verb };
      this.onSettled(isMultiple ? undefined : message);
    };
  }
}
