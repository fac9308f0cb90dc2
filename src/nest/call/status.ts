import { HttpException, HttpStatus } from '@nestjs/common';

/** The HTTP status that corresponds to each gRPC code. */
const GRPC_STATUSES = [
  200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401,
];

interface ErrorDetails {
  readonly status?: unknown;
  readonly statusCode?: unknown;
  readonly code?: unknown;
  /** `RpcException` and `WsException` keep what they were given here. */
  getError?(): unknown;
}

function isErrorStatus(value: unknown): value is number {
  return typeof value === 'number' && value >= 400 && value < 600;
}

/** Gives the HTTP status that an error stands for, on the transports that have no status. */
export function statusOfError(error: unknown): number {
  if (error instanceof HttpException) return error.getStatus();
  const thrown = (error ?? {}) as ErrorDetails;
  const isWrapped = typeof thrown.getError === 'function';
  const details = ((isWrapped ? thrown.getError!() : thrown) ?? {}) as ErrorDetails;
  const { statusCode, status, code } = details;
  // A bare error's numeric `code` is its library's own, such as a database's.
  const ofGrpc = isWrapped && typeof code === 'number' ? GRPC_STATUSES[code] : undefined;
  return [statusCode, status, ofGrpc].find(isErrorStatus) ?? HttpStatus.INTERNAL_SERVER_ERROR;
}
