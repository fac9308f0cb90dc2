import { HttpException, HttpStatus } from '@nestjs/common';
import type { Decision, RefusalReason } from '../../core/model/decision.js';
import type { RefusalMessage } from '../../core/model/settings.js';

/** Nginx's code for a client that has hung up. Nobody receives it. */
const CLIENT_CLOSED_REQUEST = 499;

const MESSAGES: Record<RefusalReason, string> = {
  limit: 'Too many requests. Please try again later.',
  blocked: 'Too many requests. Please try again later.',
  'never-fits': 'This request costs more than its limit can ever allow, so a retry will not pass.',
  unavailable: 'The rate limit cannot be checked right now. Please try again later.',
};

/** Whole seconds, rounded up; undefined if no retry can pass. */
export function retryAfterOf({ retryAfterMs }: Decision): number | undefined {
  return retryAfterMs === Infinity ? undefined : Math.ceil(retryAfterMs / 1000);
}

function bodyOf(
  decision: Decision,
  statusCode: number,
  custom: RefusalMessage | undefined,
): object {
  const message = typeof custom === 'function' ? custom(decision) : custom;
  if (typeof message === 'object' && message !== null) return message;
  const retryAfter = retryAfterOf(decision);
  return {
    statusCode,
    error: decision.reason === 'unavailable' ? 'Service Unavailable' : 'Too Many Requests',
    message: message ?? MESSAGES[decision.reason ?? 'limit'],
    ...(retryAfter !== undefined && { retryAfter }),
  };
}

/** A refusal: 429, or 503 while Redis is down under `whenRedisFails: 'deny'`. */
export class RateLimitException extends HttpException {
  /** Seconds until a retry passes; undefined if the cost can never fit. */
  readonly retryAfter: number | undefined;
  /** GraphQL copies these to the error that the client sees. */
  readonly extensions: { readonly code: string; readonly retryAfter: number | undefined };

  constructor(
    readonly decision: Decision,
    message?: RefusalMessage,
  ) {
    const unavailable = decision.reason === 'unavailable';
    const status = unavailable ? HttpStatus.SERVICE_UNAVAILABLE : HttpStatus.TOO_MANY_REQUESTS;
    super(bodyOf(decision, status, unavailable ? undefined : message), status);
    this.retryAfter = retryAfterOf(decision);
    const code = unavailable ? 'SERVICE_UNAVAILABLE' : 'RATE_LIMITED';
    this.extensions = { code, retryAfter: this.retryAfter };
  }
}

/** A call that could not be decided. It is not let through. */
export class UndecidedException extends HttpException {
  /** GraphQL copies these to the error that the client sees. */
  readonly extensions: { readonly code: string };

  constructor(statusCode: number, error: string, message: string) {
    super({ statusCode, error, message }, statusCode);
    this.extensions = { code: statusCode < 500 ? 'BAD_REQUEST' : 'INTERNAL_SERVER_ERROR' };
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
    return new UndecidedException(
      CLIENT_CLOSED_REQUEST,
      'Client Closed Request',
      'The caller left.',
    );
  }
}
