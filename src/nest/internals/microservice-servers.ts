import type { EventEmitter } from 'node:events';
import { requireInternal, requireMethods } from './check.js';
import { parametersFor } from './handler-metadata.js';
import { parameterRecordsOf } from './metadata.js';
import { patch } from './methods.js';

// A handler's context does not say whether its message is an event, whether RabbitMQ expects an
// acknowledgement, or that the Kafka server is closing. Only Nest's servers know these things.

type Microservices = typeof import('@nestjs/microservices');

/** Learns what the servers of every app in this process do. */
export interface ServerObserver {
  /** The message with this context is an event: its sender waits for no answer. */
  onEvent(context: object): void;
  /** A message has arrived on a RabbitMQ channel that uses manual acknowledgement. */
  onManualChannel(channel: EventEmitter): void;
  /** The server is about to wait for the running handlers of this Kafka consumer. */
  onConsumerClosing(consumer: object): void;
}

/** These are the members that are read from Nest's servers. */
interface ServerMembers {
  readonly options?: object;
  readonly consumer?: object | null;
  getOptionsProp(options: object | undefined, name: string, fallback: unknown): unknown;
}

/** Calls `listener` ahead of each call of a server's method. */
function before(
  type: { readonly name: string; readonly prototype: object },
  name: string,
  listener: (server: ServerMembers, args: readonly unknown[]) => void,
): void {
  requireMethods(type.name, type.prototype, name);
  patch(
    type.prototype,
    name,
    (original) =>
      function (...args) {
        listener(this as ServerMembers, args);
        return original.apply(this, args);
      },
  );
}

/** Checks the numbers of `parametersFor` against Nest's own decorators. */
function checkParameterKinds({ Payload, Ctx }: Microservices): void {
  class Probe {}
  Payload()(Probe.prototype, 'handler', 0);
  Ctx()(Probe.prototype, 'handler', 1);
  const written = parameterRecordsOf(Probe, 'handler');
  const isKnown = Object.keys(parametersFor('payload', 'metadata')).every((key) => key in written);
  requireInternal(isKnown, 'metadata of @Payload and @Ctx');
}

/** Call this only for an app with message handlers, since it loads `@nestjs/microservices`. */
export async function observeServers(observer: ServerObserver): Promise<void> {
  let servers: Microservices;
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
  checkParameterKinds(servers);

  const onEvent = (context: unknown): void => {
    if (typeof context === 'object' && context !== null) observer.onEvent(context);
  };
  before(Server, 'handleEvent', (_, [, , context]) => onEvent(context));
  before(ServerKafka, 'handleEvent', (_, [, , context]) => onEvent(context));
  // Nest 12's TCP server bypasses `handleEvent` for an event that is sent to a @MessagePattern.
  if ('dispatchMessage' in ServerTCP.prototype) {
    before(ServerTCP, 'dispatchMessage', (_, [, packet, , context]) => {
      if ((packet as { id?: unknown }).id === undefined) onEvent(context);
    });
  }

  requireMethods('ServerRMQ', ServerRMQ.prototype, 'getOptionsProp');
  before(ServerRMQ, 'handleMessage', (server, [, channel]) => {
    requireInternal('options' in server, 'ServerRMQ.options');
    const noAck = server.getOptionsProp(server.options, 'noAck', true);
    if (!noAck) observer.onManualChannel(channel as EventEmitter);
  });
  before(ServerKafka, 'close', ({ consumer }) => {
    if (consumer) observer.onConsumerClosing(consumer);
  });
}
