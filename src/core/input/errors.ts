/** A mistake in the application: a bad rule or option. Its message names the cause and the remedy. */
export class RateLimitConfigError extends Error {
  override readonly name = 'RateLimitConfigError';
}

/** A key or cost that the caller of the application got wrong. It never quotes the value. */
export class BadInputError extends Error {}

const MAX_QUOTED_LENGTH = 60;

/** Shows a value as it should appear in a one-line message. */
export function quote(value: unknown): string {
  if (typeof value === 'string') return JSON.stringify(value.slice(0, MAX_QUOTED_LENGTH));
  if (typeof value === 'function') return 'a function';
  if (Array.isArray(value)) return 'an array';
  if (typeof value === 'object' && value !== null) return 'an object';
  return String(value).slice(0, MAX_QUOTED_LENGTH);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Runs `work`, and says where a configuration error that it throws comes from. */
export function within<T>(place: string, work: () => T): T {
  try {
    return work();
  } catch (error) {
    if (!(error instanceof RateLimitConfigError)) throw error;
    throw new RateLimitConfigError(`${place}: ${error.message}`);
  }
}

/** A change that could not be stored, because Redis did not answer. */
export class StoreUnavailableError extends Error {
  constructor() {
    super('The rate-limit store did not confirm the change. Try again when Redis is back.');
  }
}
