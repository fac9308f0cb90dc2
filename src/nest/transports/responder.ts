import { setImmediate as nextTurn } from 'node:timers/promises';
import type { ExecutionContext, Type } from '@nestjs/common';
import { MetadataScanner, type ModulesContainer } from '@nestjs/core';
import { messageOf } from '../../core/input/errors.js';
import type { Decision } from '../../core/model/decision.js';
import type { Reporter } from '../../core/model/events.js';
import type { RefusalMessage } from '../../core/model/settings.js';
import { andThen, type MaybePromise } from '../../core/model/store.js';
import { checkGatewayParameters } from '../internals/adapters.js';
import { wrapExceptionFilters } from '../internals/exception-filters.js';
import {
  checkHandlerMetadata,
  checkRouteMetadata,
  isMessageHandler,
  isSocketHandler,
} from '../internals/handler-metadata.js';
import { LossLog } from './brokers/loss-log.js';
import { observeBrokers, settleMessage } from './brokers/refused-message.js';
import {
  isRefusal,
  lateMessageOf,
  RateLimitException,
  type Refusal,
  refusingQuotasOf,
  retryAfterOf,
  withoutStackTrace,
} from './exceptions.js';
import { transportOf } from './index.js';
import { microservice } from './microservice.js';
import { type HeaderOptions, HeaderWriter } from './response/headers.js';
import { ShownLimits } from './response/shown-limits.js';

/** These settings of the module shape an answer. */
export interface ResponderOptions extends HeaderOptions {
  readonly message: RefusalMessage | undefined;
}

/** Gives every method of an app's controllers and class providers. */
function methodsOf(modules: ModulesContainer): [method: object, type: Type][] {
  const scanner = new MetadataScanner();
  return [...modules.values()]
    .flatMap(({ controllers, providers }) => [...controllers.values(), ...providers.values()])
    .flatMap(({ metatype, inject }) => {
      const prototype = metatype?.prototype as Record<string, object> | undefined;
      if (inject || !prototype) return [];
      const names = scanner.getAllMethodNames(prototype);
      return names.map((name): [object, Type] => [prototype[name]!, metatype as Type]);
    });
}

function exceptionWith(
  decision: Decision,
  message: string | object | undefined,
): RateLimitException {
  return new RateLimitException(decision, message as Record<string, unknown>);
}

/** Tells the callers of one app what was decided, on any transport. */
export class Responder {
  private readonly headers: HeaderWriter;
  private readonly losses: LossLog;
  /** The `message` function of these refusals failed on a provider, perhaps for lack of a request. */
  private readonly lackingMessage = new WeakSet<RateLimitException>();

  constructor(
    private readonly options: ResponderOptions,
    private readonly reporter: Reporter,
  ) {
    this.headers = new HeaderWriter(options, reporter);
    this.losses = new LossLog(reporter.log);
  }

  /** Connects this responder to an app. Await it before Nest binds the app's handlers. */
  async start(modules: ModulesContainer): Promise<void> {
    const methods = methodsOf(modules);
    checkRouteMetadata();
    for (const [method, type] of methods) checkHandlerMetadata(method, type);
    wrapExceptionFilters(modules, {
      covers: isRefusal,
      run: (refusal, context, filter) => this.aroundFilter(refusal as Refusal, context, filter),
    });
    if (methods.some(([method, type]) => isMessageHandler(method, type))) await observeBrokers();
    if (methods.some(([method, type]) => isSocketHandler(method, type)))
      await checkGatewayParameters();
  }

  /** Sets a decision's headers. For a refusal, the result rejects with the exception. */
  apply(decision: Decision, context: ExecutionContext | undefined): Promise<void> | undefined {
    const shown = context && this.showHeaders(decision, context);
    if (decision.allowed) return shown;
    const exception = andThen(shown, () => this.exceptionOf(decision, context));
    return Promise.resolve(andThen(exception, (refusal) => Promise.reject<void>(refusal)));
  }

  /** Logs the losses that are not logged yet. Call it last when the app shuts down. */
  async close(): Promise<void> {
    // The last refusals may still be on their way to a filter.
    await nextTurn();
    this.losses.flush();
  }

  private showHeaders(decision: Decision, context: ExecutionContext): Promise<void> | undefined {
    const response = transportOf(context)?.response(context);
    if (!response) return undefined;
    const shown = this.headers.show(response, decision, context);
    if (decision.allowed) return shown;
    // A refusal's own headers come last, so that a `headers` function cannot replace them.
    const refuse = (): void => ShownLimits.of(response).refuse(retryAfterOf(decision));
    return shown ? shown.then(refuse) : void refuse();
  }

  private exceptionOf(
    decision: Decision,
    context: ExecutionContext | undefined,
  ): MaybePromise<RateLimitException> {
    const isHandler = context !== undefined && transportOf(context) !== undefined;
    const make = (message: string | object | undefined): RateLimitException => {
      const create = (): RateLimitException => exceptionWith(decision, message);
      return isHandler ? withoutStackTrace(create) : create();
    };
    const message = refusingQuotasOf(decision)[0]?.rule.settings.message ?? this.options.message;
    if (typeof message !== 'function' || decision.reason === 'unavailable') return make(message);

    const asked = new Promise<string | object>((resolve) => resolve(message(decision, context)));
    return asked.then(make).catch((error: unknown) => {
      this.reporter.warnOnce(
        'message',
        'A message function failed, so a refusal has the default message: ' +
          JSON.stringify(messageOf(error)),
      );
      const exception = make(undefined);
      if (!isHandler) this.lackingMessage.add(exception);
      return exception;
    });
  }

  /** Gives a refusal that a provider or the app has thrown what `apply` gives a handler's own. */
  private complete(refusal: Refusal, context: ExecutionContext): MaybePromise<Refusal> {
    if (!(refusal instanceof RateLimitException)) {
      const response = transportOf(context)?.response(context);
      if (response) ShownLimits.of(response).refuse(undefined);
      return refusal;
    }
    const { decision } = refusal;
    return andThen<void, Refusal>(this.showHeaders(decision, context), () => {
      if (this.lackingMessage.has(refusal)) return this.exceptionOf(decision, context);
      const late = lateMessageOf(refusal);
      return late?.then((message) => exceptionWith(decision, message)) ?? refusal;
    });
  }

  /** Runs around whichever filter Nest chooses for a refusal: the built-in one or the app's own. */
  private aroundFilter(
    refusal: Refusal,
    context: ExecutionContext,
    filter: (refusal: Refusal) => unknown,
  ): unknown {
    const run = (): unknown => andThen(this.complete(refusal, context), filter);
    if (transportOf(context) !== microservice) return run();
    return settleMessage(refusal, context, run, this.losses);
  }
}
