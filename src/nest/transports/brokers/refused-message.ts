import type { ExecutionContext } from '@nestjs/common';
import {
  catchError,
  concat,
  defer,
  EMPTY,
  finalize,
  ignoreElements,
  isObservable,
  lastValueFrom,
  mergeMap,
  type Observable,
  of,
  throwError,
} from 'rxjs';
import { isEventHandler } from '../../internals/handler-metadata.js';
import { observeServers } from '../../internals/microservice-servers.js';
import { RateLimitException, type Refusal, refusingQuotasOf } from '../exceptions.js';
import type { Delivery } from './delivery.js';
import { type KafkaContext, kafkaDelivery, noteConsumerClosing } from './kafka.js';
import type { LossLog } from './loss-log.js';
import { noteManualChannel, type RabbitContext, rabbitDelivery } from './rabbitmq.js';
import { sharedNameOf } from './shared-patterns.js';

/** The contexts of the messages that were sent as events, whichever decorator their handler has. */
const eventContexts = new WeakSet<object>();

export function observeBrokers(): Promise<void> {
  return observeServers({
    onEvent: (context) => void eventContexts.add(context),
    onManualChannel: noteManualChannel,
    onConsumerClosing: noteConsumerClosing,
  });
}

export function isEvent(context: ExecutionContext): boolean {
  return eventContexts.has(context.getArgByIndex(1)) || isEventHandler(context.getHandler());
}

/** Undefined if this message's transporter never delivers a message twice. */
export function deliveryOf(context: ExecutionContext): Delivery | undefined {
  const own = context.getArgByIndex<Partial<RabbitContext & KafkaContext> | undefined>(1);
  if (own?.getChannelRef) return rabbitDelivery(own as RabbitContext, isEvent(context));
  if (own?.getHeartbeat && own.getPartition) return kafkaDelivery(own as KafkaContext);
  return undefined;
}

/** Whether this handler has had the event, which is back for another handler of its pattern. */
export function hasHadEvent(context: ExecutionContext, method: string): boolean {
  const name = sharedNameOf(context, method);
  return name !== undefined && (deliveryOf(context)?.runs.has(name) ?? false);
}

/** Runs a handler, unless it has had the event. */
export function oncePerEvent(
  context: ExecutionContext,
  method: string,
  handle: () => unknown,
): unknown {
  const name = sharedNameOf(context, method);
  if (name === undefined) return handle();
  const delivery = deliveryOf(context);
  if (!delivery) return handle();
  return delivery.runs.once(name, () =>
    lastValueFrom(answerOf(handle), { defaultValue: undefined }),
  );
}

function mayBeDropped(refusal: Refusal): boolean {
  if (!(refusal instanceof RateLimitException)) return false;
  return refusingQuotasOf(refusal.decision).some(({ rule }) => rule.settings.drop);
}

/**
 * Whether the event itself is at fault, so that it would come back for ever. A `max` of 0 is not
 * such a case: an operator sets it to pause a consumer.
 */
function canNeverPass(refusal: Refusal): boolean {
  if (!(refusal instanceof RateLimitException)) return !refusal.isCallerLeft;
  return refusal.decision.reason === 'never-fits' && refusal.decision.max > 0;
}

function causeOfLoss(refusal: Refusal): string {
  if (!(refusal instanceof RateLimitException)) {
    return `Its rate limit could not be decided: ${JSON.stringify(refusal.message)}`;
  }
  const limit = `rate limit ${JSON.stringify(refusal.decision.name ?? '')}`;
  if (canNeverPass(refusal)) return `The cost is more than ${limit} can ever allow.`;
  return (
    `The refusal came from ${limit}, and the broker cannot deliver them again. Use a longer wait ` +
    'or a broker that redelivers, or say drop: true if such events may be thrown away.'
  );
}

/** A filter or handler may answer with a value, a promise or an Observable, or by throwing. */
function answerOf(run: () => unknown): Observable<unknown> {
  return defer(() => Promise.resolve(run())).pipe(
    mergeMap((answer) => (isObservable(answer) ? answer : of(answer))),
  );
}

/**
 * Drops a refused event, puts it back, or logs its loss. The filter runs first and may settle the
 * message itself, but its answer does not count, so that a catch-all filter cannot lose an event.
 */
function settleEvent(
  refusal: Refusal,
  context: ExecutionContext,
  filter: () => unknown,
  losses: LossLog,
): Observable<undefined> {
  const delivery = deliveryOf(context);
  const isDropped = mayBeDropped(refusal);
  const comesAgain = delivery && !isDropped && !delivery.isAcknowledged && !canNeverPass(refusal);
  const sharedName = sharedNameOf(context, context.getHandler().name);
  if (sharedName !== undefined && !comesAgain) delivery?.runs.finish(sharedName);
  const settle = (): [undefined] => {
    if (isDropped) {
      delivery?.acknowledge();
    } else if (comesAgain) {
      const decision = refusal instanceof RateLimitException ? refusal.decision : undefined;
      delivery.putBack(refusal, decision?.retryAfterMs ?? 0);
    } else {
      delivery?.discard();
      losses.add(`${context.getClass().name}.${context.getHandler().name}`, causeOfLoss(refusal));
      // A custom transporter learns of the failure from this error. Nest's own ignore it.
      if (!delivery) throw refusal;
    }
    // Nest 10 takes a result without a value for a failure.
    return [undefined];
  };
  const sideEffects = answerOf(filter).pipe(
    ignoreElements(),
    catchError(() => EMPTY),
  );
  return concat(sideEffects, defer(settle));
}

/** The sender of a request gets the refusal as its answer, so the broker is done with the message. */
function settleRequest(
  refusal: Refusal,
  context: ExecutionContext,
  filter: () => unknown,
): unknown {
  const delivery = deliveryOf(context);
  if (!delivery) return filter();
  const answer = (): unknown => filter() ?? throwError(() => refusal.getResponse());
  return answerOf(answer).pipe(finalize(() => delivery.acknowledge()));
}

/** Runs the filter of a refused message, and then does what the handler would have owed the broker. */
export function settleMessage(
  refusal: Refusal,
  context: ExecutionContext,
  filter: () => unknown,
  losses: LossLog,
): unknown {
  return isEvent(context)
    ? settleEvent(refusal, context, filter, losses)
    : settleRequest(refusal, context, filter);
}
