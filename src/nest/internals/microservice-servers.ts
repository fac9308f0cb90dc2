import type { EventEmitter } from 'node:events';
import type { Type } from '@nestjs/common';
import { requireInternal, requireMethods } from './check.js';
import { checkParameterKinds } from './handler-metadata.js';
import { patch } from './methods.js';
import { chooseHandlers, type HandlerChooser } from './pipeline-hooks.js';

// A handler's context does not say whether its message is an event, whether RabbitMQ expects an
// acknowledgement, or that the Kafka server is closing. Only Nest's servers know these things.

type Microservices = typeof import('@nestjs/microservices');

/** The members of amqp-connection-manager, and of amqplib under it, by which messages are sent. */
export interface RabbitConnector {
  connect(options: { timeout: number }): Promise<void>;
  close(): Promise<void>;
  readonly connection: { createConfirmChannel(): Promise<ConfirmChannel> };
}

interface ConfirmChannel extends EventEmitter {
  sendToQueue(
    queue: string,
    content: Buffer,
    properties: object,
    confirm: (error: Error | null) => void,
  ): void;
}

/** The queue that one of Nest's RabbitMQ servers consumes. */
export interface RabbitQueue {
  readonly name: string;
  /** The arguments in the server's `queueOptions`. */
  readonly arguments: Readonly<Record<string, unknown>>;
  /** Gives a message to its handlers, as if it had just arrived. */
  deliver(message: object, channel: EventEmitter): void;
  /** Starts one more connection with the server's settings. */
  connect(): Promise<RabbitConnector>;
  /** Makes the server await `listener` before it closes. The result removes the listener. */
  beforeClose(listener: () => Promise<void>): () => void;
}

/** Learns what the servers of every app in this process do. */
export interface ServerObserver {
  /** The message with this context is an event: its sender waits for no answer. */
  onEvent(context: object): void;
  /** A message has arrived on a RabbitMQ channel that uses manual acknowledgement. */
  onManualChannel(channel: EventEmitter, queue: () => RabbitQueue): void;
  /** The server is about to wait for the running handlers of this Kafka consumer. */
  onConsumerClosing(consumer: object): void;
}

/** These are the members that are read from Nest's servers. */
interface ServerMembers {
  readonly options?: object;
  readonly consumer?: object | null;
  getOptionsProp(options: object | undefined, name: string, fallback: unknown): unknown;
}

interface RabbitServer extends ServerMembers {
  readonly queue: string;
  readonly queueOptions: { readonly arguments?: Record<string, unknown> };
  handleMessage(message: object, channel: EventEmitter): Promise<unknown>;
  handleError(error: unknown): void;
  createClient(): RabbitConnector | Promise<RabbitConnector>;
  close(): unknown;
}

const closeListeners = new WeakMap<RabbitServer, Set<() => Promise<void>>>();

/** A standalone microservice closes its server before it calls any lifecycle hook. */
function delayClose(server: RabbitServer): Set<() => Promise<void>> {
  const listeners = new Set<() => Promise<void>>();
  const close = server.close.bind(server);
  server.close = async () => {
    await Promise.all([...listeners].map((listener) => listener()));
    return close();
  };
  return listeners;
}

function queueOf(server: RabbitServer): RabbitQueue {
  return {
    name: server.queue,
    arguments: server.queueOptions.arguments ?? {},
    deliver(message, channel) {
      server.handleMessage(message, channel).catch((error: unknown) => server.handleError(error));
    },
    connect: async () => server.createClient(),
    beforeClose(listener) {
      const listeners = closeListeners.getOrInsertComputed(server, delayClose).add(listener);
      return () => listeners.delete(listener);
    },
  };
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

function failToLoad(cause: unknown): never {
  throw new Error(
    'This app has message handlers, but nestjs-ratelimit cannot load @nestjs/microservices. ' +
      'Install both packages in the same project.',
    { cause },
  );
}

/** Lets `choose` replace the function that Nest has taken from a controller for a message. */
export async function chooseMessageHandlers(choose: HandlerChooser): Promise<void> {
  let creator: Type;
  // Bundlers take an import for optional only inside `try`.
  try {
    creator = (await import('@nestjs/microservices/context/rpc-context-creator.js'))
      .RpcContextCreator;
  } catch (cause) {
    failToLoad(cause);
  }
  requireInternal(typeof creator === 'function', 'RpcContextCreator');
  chooseHandlers(creator, 3, choose);
}

/** Call this only for an app with message handlers, since it loads `@nestjs/microservices`. */
export async function observeServers(observer: ServerObserver): Promise<void> {
  let servers: Microservices;
  try {
    servers = await import('@nestjs/microservices');
  } catch (cause) {
    failToLoad(cause);
  }
  const { Server, ServerKafka, ServerRMQ, ServerTCP } = servers;
  checkParameterKinds({ payload: servers.Payload(), metadata: servers.Ctx() }, '@Payload and @Ctx');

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

  requireMethods('ServerRMQ', ServerRMQ.prototype, 'getOptionsProp', 'createClient', 'handleError');
  before(ServerRMQ, 'handleMessage', (server, [, channel]) => {
    const noAck = server.getOptionsProp(server.options, 'noAck', true);
    if (!noAck)
      observer.onManualChannel(channel as EventEmitter, () => queueOf(server as RabbitServer));
  });
  // These fields exist only on instances, so they are checked as each server starts.
  before(ServerKafka, 'listen', (server) => {
    requireInternal('consumer' in server, 'ServerKafka.consumer');
  });
  before(ServerRMQ, 'listen', (server) => {
    for (const field of ['options', 'queue', 'queueOptions']) {
      requireInternal(field in server, `ServerRMQ.${field}`);
    }
  });
  before(ServerKafka, 'close', ({ consumer }) => {
    if (consumer) observer.onConsumerClosing(consumer);
  });
}
