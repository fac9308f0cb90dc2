import { once } from 'node:events';
import type { RabbitConnector, RabbitQueue } from '../../internals/microservice-servers.js';

/** A broker that is short of memory or disk confirms nothing. */
const TIMEOUT_MS = 30_000;

/** Lists the handlers that need not get a copy again. */
const HANDLED_BY = 'x-ratelimit-handled-by';
/** A quorum queue sets this header on a message that it has had back. */
const DELIVERY_COUNT = 'x-delivery-count';
/** `CC` and `BCC` would send a copy to other queues as well. */
const NOT_COPIED = new Set([DELIVERY_COUNT, 'x-acquired-count', 'CC', 'BCC', HANDLED_BY]);

/** A message as amqplib delivers it. */
export interface Message {
  readonly content: Buffer;
  readonly fields?: {
    readonly deliveryTag?: number;
    readonly consumerTag?: string;
    readonly exchange?: string;
  };
  readonly properties?: { readonly headers?: Readonly<Record<string, unknown>> };
}

export function hasDeliveryCount({ properties }: Message): boolean {
  return properties?.headers?.[DELIVERY_COUNT] !== undefined;
}

/** Gives the handlers that had finished when this message was copied. */
export function handledBy({ fields, properties }: Message): string[] {
  const names = properties?.headers?.[HANDLED_BY];
  // Copies come through the default exchange.
  return fields?.exchange === '' && Array.isArray(names) ? names.map(String) : [];
}

function propertiesOfCopy({ properties }: Message, handlers: readonly string[]): object {
  const headers = Object.entries(properties?.headers ?? {}).filter(([key]) => !NOT_COPIED.has(key));
  if (handlers.length > 0) headers.push([HANDLED_BY, handlers]);
  // RabbitMQ accepts a `userId` only from that user.
  return { ...properties, userId: undefined, headers: Object.fromEntries(headers) };
}

type Send = (content: Buffer, properties: object) => Promise<void>;

async function openSender(connector: RabbitConnector, queue: string): Promise<Send> {
  await connector.connect({ timeout: TIMEOUT_MS });
  const channel = await connector.connection.createConfirmChannel();
  let cause: Error | undefined;
  channel.on('error', (error: Error) => (cause = error));
  return (content, properties) =>
    new Promise((resolve, reject) => {
      channel.sendToQueue(queue, content, properties, (error) =>
        error ? reject(cause ?? error) : resolve(),
      );
    });
}

/**
 * Sends copies of messages straight to the end of their queue. It connects for as long as it has
 * any to send, since RabbitMQ may block or close what publishes, and the consumer has to go on.
 */
export class Copier {
  private open: { connector: Promise<RabbitConnector>; send: Promise<Send> } | undefined;
  private sending = 0;

  constructor(private readonly queue: RabbitQueue) {}

  /** Resolves when the broker has confirmed the copy. */
  async copy(message: Message, finishedHandlers: readonly string[]): Promise<void> {
    if (!this.open) {
      const connector = this.queue.connect();
      this.open = { connector, send: connector.then((each) => openSender(each, this.queue.name)) };
    }
    const { connector, send } = this.open;
    const properties = propertiesOfCopy(message, finishedHandlers);
    const timeout = AbortSignal.timeout(TIMEOUT_MS);
    this.sending++;
    try {
      await Promise.race([
        send.then((sendCopy) => sendCopy(message.content, properties)),
        once(timeout, 'abort').then(() => timeout.throwIfAborted()),
      ]);
    } finally {
      if (--this.sending === 0) {
        this.open = undefined;
        connector.then((each) => each.close()).catch(() => {});
      }
    }
  }
}
