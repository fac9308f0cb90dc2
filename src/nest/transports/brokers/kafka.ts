import { type Delivery, MIN_PAUSE_MS } from './delivery.js';
import { HandlerRuns } from './handler-runs.js';

/** kafkajs sends a heartbeat only when its own interval has passed, however often it is asked. */
const HEARTBEAT_MS = 500;
const FIRST_PAUSE_MS = 1000;
const MAX_PAUSE_MS = 30_000;

type Partitions = { topic: string; partitions: number[] }[];

interface Consumer {
  pause(partitions: Partitions): void;
  resume(partitions: Partitions): void;
}

/** The methods of Nest's `KafkaContext`. */
export interface KafkaContext {
  getConsumer(): Consumer | null | undefined;
  getTopic(): string;
  getPartition(): number;
  getMessage(): { readonly offset: string };
  getHeartbeat(): (() => Promise<void>) | undefined;
}

interface ConsumerState {
  closing: boolean;
  readonly watchers: Set<() => void>;
  /** The last message that was put back on each partition, with the longest pause that it got. */
  readonly pauses: Map<string, { readonly offset: string; readonly capMs: number }>;
  /** The runs of the message that each partition is to deliver again. */
  readonly returned: Map<string, { readonly offset: string; readonly runs: HandlerRuns }>;
}

const consumers = new WeakMap<object, ConsumerState>();

function stateOf(consumer: object): ConsumerState {
  let state = consumers.get(consumer);
  if (!state) {
    state = { closing: false, watchers: new Set(), pauses: new Map(), returned: new Map() };
    consumers.set(consumer, state);
  }
  return state;
}

/** Recalls the messages that wait, since kafkajs does not disconnect until their handlers return. */
export function noteConsumerClosing(consumer: object): void {
  const state = stateOf(consumer);
  state.closing = true;
  state.watchers.forEach((watcher) => watcher());
}

/**
 * Pauses a message's partition, so that the other partitions go on meanwhile. The longest pause
 * doubles each time the same message comes back, since kafkajs restarts a consumer after five errors.
 */
function pausePartition(context: KafkaContext, consumer: Consumer, retryAfterMs: number): void {
  const { pauses } = stateOf(consumer);
  const [topic, partition] = [context.getTopic(), context.getPartition()];
  const { offset } = context.getMessage();
  const last = pauses.get(`${topic} ${partition}`);
  const capMs = last?.offset === offset ? Math.min(2 * last.capMs, MAX_PAUSE_MS) : FIRST_PAUSE_MS;
  pauses.set(`${topic} ${partition}`, { offset, capMs });

  const partitions = [{ topic, partitions: [partition] }];
  const change = (verb: keyof Consumer): void => {
    try {
      consumer[verb](partitions);
    } catch {
      // kafkajs throws once the consumer has stopped. A restarted consumer has no paused partition.
    }
  };
  change('pause');
  setTimeout(change, Math.min(Math.max(retryAfterMs, MIN_PAUSE_MS), capMs), 'resume').unref();
}

/** kafkajs commits a message whose handler returns, and fetches one whose handler throws again. */
function createDelivery(context: KafkaContext): Delivery {
  const consumer = context.getConsumer();
  const state = stateOf(consumer ?? context);
  const partition = `${context.getTopic()} ${context.getPartition()}`;
  const { offset } = context.getMessage();
  const returned = state.returned.get(partition);
  // A later replay of the same offset is for all handlers.
  state.returned.delete(partition);
  const runs = returned?.offset === offset ? returned.runs : new HandlerRuns();
  let heartbeatError: Error | undefined;
  return {
    isAcknowledged: false,
    runs,
    watch(onRecalled) {
      if (state.closing) onRecalled();
      state.watchers.add(onRecalled);
      // Kafka evicts a silent consumer. A heartbeat fails when the group wants to rebalance.
      const onError = (error: Error): void => {
        heartbeatError = error;
        onRecalled();
      };
      const beat = (): void => void context.getHeartbeat()?.()?.catch(onError);
      // Without this one, a rebalance would take a beat longer for each partition that waits.
      beat();
      const heartbeats = setInterval(beat, HEARTBEAT_MS).unref();
      return () => {
        clearInterval(heartbeats);
        state.watchers.delete(onRecalled);
      };
    },
    acknowledge() {},
    discard() {},
    putBack(refusal, retryAfterMs) {
      state.returned.set(partition, { offset, runs });
      // kafkajs rejoins its group only if it gets the heartbeat's own error.
      if (heartbeatError) throw heartbeatError;
      if (consumer && !state.closing) pausePartition(context, consumer, retryAfterMs);
      throw refusal;
    },
  };
}

const deliveries = new WeakMap<KafkaContext, Delivery>();

/** The handlers of one message share its context, and so its delivery. */
export function kafkaDelivery(context: KafkaContext): Delivery {
  return deliveries.getOrInsertComputed(context, createDelivery);
}
