import type { ExecutionContext } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import type { Decision } from '../../core/model/decision.js';
import type { Reporter } from '../../core/model/events.js';
import type { RefusalMessage } from '../../core/model/settings.js';
import type { Clock } from '../../core/model/store.js';
import { Reservation } from '../../core/settlement/reservation.js';
import { RateLimitException } from './exceptions.js';
import { type HeadersFunction, type HeaderStyle, showDecision } from './headers.js';
import { transportOfKind } from './index.js';

/** The module's settings that shape an answer. */
export interface ResponderOptions {
  readonly headers: HeaderStyle;
  readonly customHeaders: HeadersFunction | undefined;
  readonly message: RefusalMessage | undefined;
  readonly clock: Clock;
}

/** Tells the callers of one app what was decided, on any transport. */
export class Responder {
  constructor(
    private readonly options: ResponderOptions,
    readonly reporter: Reporter,
  ) {}

  /** Connects this responder to an app. Await it before Nest binds the app's handlers. */
  start(modules: ModulesContainer): Promise<void> {
    return Promise.resolve(void modules);
  }

  /** Sets a decision's headers. For a refusal, the result rejects with the exception. */
  apply(decision: Decision, context: ExecutionContext | undefined): Promise<void> | undefined {
    const response = context && transportOfKind(context.getType())?.response(context);
    const { headers, message } = this.options;
    if (response) showDecision(response, decision, headers);
    if (decision.allowed) return undefined;
    const claims = decision instanceof Reservation ? Reservation.claimsOf(decision) : [];
    const refusing = claims.find(
      (_, i) => decision.limits[i]!.name === decision.name && !decision.limits[i]!.allowed,
    );
    return Promise.reject(
      new RateLimitException(decision, refusing?.quota.rule.settings.message ?? message),
    );
  }

  /** Call this last when the app shuts down. */
  close(): Promise<void> {
    return Promise.resolve();
  }
}
