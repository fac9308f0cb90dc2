import { types } from 'node:util';
import { HttpException, HttpStatus } from '@nestjs/common';
import type { Decision, RefusalReason } from '../../core/model/decision.js';
import type { Quota } from '../../core/model/rule.js';
import { Reservation } from '../../core/settlement/reservation.js';

/** Nginx logs this status for a client that has hung up. Nobody receives it. */
const CLIENT_CLOSED_REQUEST = 499;

const MESSAGES: Record<RefusalReason, string> = {
  limit: 'Too many requests. Please try again later.',
  blocked: 'Too many requests. Please try again later.',
  'never-fits': 'This request costs more than its limit can ever allow, so a retry will not pass.',
  unavailable: 'The rate limit cannot be checked right now. Please try again later.',
};

/** Gives the whole seconds until a retry passes, rounded up, or undefined if none can. */
export function retryAfterOf({ retryAfterMs }: Decision): number | undefined {
  return Number.isFinite(retryAfterMs) ? Math.ceil(retryAfterMs / 1000) : undefined;
}

/** Gives the quotas that refused a call, the tightest first. A test's mock decision has none. */
export function refusingQuotasOf(decision: Decision): Quota[] {
  if (!(decision instanceof Reservation)) return [];
  const quotas: Quota[] = [];
  Reservation.claimsOf(decision).forEach(({ quota }, i) => {
    const { allowed, shadow, name, retryAfterMs } = decision.limits[i]!;
    if (allowed || shadow) return;
    const isTightest = name === decision.name && retryAfterMs === decision.retryAfterMs;
    if (isTightest && quotas[0]?.budget.limitName !== name) quotas.unshift(quota);
    else quotas.push(quota);
  });
  return quotas;
}

/** The `message` of a refusal's body (text), or the whole body (an object). */
type Message = string | object | undefined;

function bodyOf(decision: Decision, statusCode: number, message: Message): object {
  if (typeof message === 'object' && message !== null) return message;
  const retryAfter = retryAfterOf(decision);
  return {
    statusCode,
    error: decision.reason === 'unavailable' ? 'Service Unavailable' : 'Too Many Requests',
    message: message ?? MESSAGES[decision.reason ?? 'limit'],
    ...(retryAfter !== undefined && { retryAfter }),
  };
}

/** A stack trace is most of what a refusal costs, and it helps only the caller of a provider. */
export function withoutStackTrace<T>(make: () => T): T {
  const { stackTraceLimit } = Error;
  Error.stackTraceLimit = 0;
  try {
    return make();
  } finally {
    Error.stackTraceLimit = stackTraceLimit;
  }
}

const lateMessages = new WeakMap<object, Promise<Message>>();

/** Gives the message of an exception that was made with an async function. It never rejects. */
export function lateMessageOf(exception: RateLimitException): Promise<Message> | undefined {
  return lateMessages.get(exception);
}

/** A refusal is a 429, or a 503 while Redis is down under `whenRedisFails: 'deny'`. */
export class RateLimitException extends HttpException {
  /** A retry passes after this many seconds. It is undefined if the cost can never fit. */
  readonly retryAfter: number | undefined;
  /** GraphQL copies these to the error that the client sees. */
  readonly extensions: { readonly code: string; readonly retryAfter: number | undefined };

  /** `message` is the text of the body's `message`, the whole body, or a function that gives one. */
  constructor(
    readonly decision: Decision,
    message?: string | Record<string, unknown> | ((decision: Decision) => string | object),
  ) {
    const unavailable = decision.reason === 'unavailable';
    const status = unavailable ? HttpStatus.SERVICE_UNAVAILABLE : HttpStatus.TOO_MANY_REQUESTS;
    const wanted = unavailable ? undefined : message;
    const given: Message = typeof wanted === 'function' ? wanted(decision) : wanted;
    super(bodyOf(decision, status, types.isPromise(given) ? undefined : given), status);
    if (types.isPromise(given)) {
      const late = (given as Promise<Message>).catch(() => undefined);
      lateMessages.set(this, late);
    }
    this.retryAfter = retryAfterOf(decision);
    const code = unavailable ? 'SERVICE_UNAVAILABLE' : 'RATE_LIMITED';
    this.extensions = { code, retryAfter: this.retryAfter };
  }
}

/** This is thrown for a call that could not be decided, so that the call is not let through. */
export class UndecidedException extends HttpException {
  /** GraphQL copies these to the error that the client sees. */
  readonly extensions: { readonly code: string };

  constructor(statusCode: number, error: string, message: string) {
    super({ statusCode, error, message }, statusCode);
    this.extensions = { code: statusCode < 500 ? 'BAD_REQUEST' : 'INTERNAL_SERVER_ERROR' };
  }

  get isCallerLeft(): boolean {
    return this.getStatus() === CLIENT_CLOSED_REQUEST;
  }

  static badInput(message: string): UndecidedException {
    return new UndecidedException(HttpStatus.BAD_REQUEST, 'Bad Request', message);
  }

  static badRule(message: string): UndecidedException {
    return new UndecidedException(
      HttpStatus.INTERNAL_SERVER_ERROR,
      'Internal Server Error',
      message,
    );
  }

  static callerLeft(): UndecidedException {
    return withoutStackTrace(
      () =>
        new UndecidedException(CLIENT_CLOSED_REQUEST, 'Client Closed Request', 'The caller left.'),
    );
  }
}

/** Any exception by which this library turns a call away. */
export type Refusal = RateLimitException | UndecidedException;

export function isRefusal(error: unknown): error is Refusal {
  return error instanceof RateLimitException || error instanceof UndecidedException;
}
