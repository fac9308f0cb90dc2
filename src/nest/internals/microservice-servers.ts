import type { EventEmitter } from 'node:events';
import { requireInternal, requireMethods } from './check.js';
import { patch } from './methods.js';

// A handler's context does not say whether its message is an event, whether RabbitMQ expects an
// acknowledgement, or that the Kafka server is closing. Only Nest's servers know these things.

/** Learns what the servers of every app in this process do. */
export interface ServerObserver {
  /** The message with this context is an event: its sender waits for no answer. */
  onEvent(context: object): void;
  /** A message has arrived on a RabbitMQ channel that uses manual acknowledgement. */
  onManualChannel(channel: EventEmitter): void;
  /** The server is about to wait for the running handlers of this Kafka consumer. */
  onConsumerClosing(consumer: object): void;
}

/** Call this only for an app with message handlers, since it loads `@nestjs/microservices`. */
export async function observeServers(observer: ServerObserver): Promise<void> {
  let servers: typeof import('@nestjs/microservices');
  try {
    servers = await import('@nestjs/microservices');
  } catch (cause) {
    throw new Error(
      'This app has message handlers, but nestjs-ratelimit cannot load @nestjs/microservices. ' +
        'Install both packages in the same project.',
      { cause },
    );
  }
  const { Server, ServerKafka, ServerRMQ, ServerTCP } = servers;

  for (const type of [Server, ServerKafka]) {
    requireMethods(type.name, type.prototype, 'handleEvent');
    patch(
      type.prototype,
      'handleEvent',
      (handleEvent) =>
        function (...args) {
          const context = args[2];
          if (typeof context === 'object' && context !== null) observer.onEvent(context);
          return handleEvent.apply(this, args);
        },
    );
  }
  // Nest 12's TCP server bypasses `handleEvent` for an event that is sent to a @MessagePattern.
  if ('dispatchMessage' in ServerTCP.prototype) {
    patch(
      ServerTCP.prototype,
      'dispatchMessage',
      (dispatchMessage) =>
        function (...args) {
          const [, packet, , context] = args as [unknown, { id?: unknown }, unknown, object];
          if (packet.id === undefined) observer.onEvent(context);
          return dispatchMessage.apply(this, args);
        },
    );
  }
  requireMethods(ServerRMQ.name, ServerRMQ.prototype, 'handleMessage');
  patch(
    ServerRMQ.prototype,
    'handleMessage',
    (handleMessage) =>
      function (...args) {
        const { options } = this as { options?: { noAck?: boolean } };
        requireInternal(options !== undefined, 'ServerRMQ.options');
        // A `noAck` that is present but undefined reaches amqplib, which takes it for false.
        const isManual = 'noAck' in options! && !options.noAck;
        if (isManual) observer.onManualChannel(args[1] as EventEmitter);
        return handleMessage.apply(this, args);
      },
  );
  requireMethods(ServerKafka.name, ServerKafka.prototype, 'close');
  patch(
    ServerKafka.prototype,
    'close',
    (close) =>
      function (...args) {
        const { consumer } = this as { consumer?: object | null };
        if (consumer) observer.onConsumerClosing(consumer);
        return close.apply(this, args);
      },
  );
}
