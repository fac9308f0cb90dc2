import { RateLimitConfigError } from '../../core/input/errors.js';

/** Stops the boot unless a private name of Nest still works as this library expects. */
export function requireInternal(holds: boolean, name: string): void {
  if (holds) return;
  throw new RateLimitConfigError(
    `nestjs-ratelimit relies on Nest's ${name}, which this version of Nest lacks or has changed, ` +
      'so limits could not be enforced. Upgrade nestjs-ratelimit, or use Nest 10, 11 or 12.',
  );
}

/** Stops the boot unless `target`, which messages call `label`, has all these methods. */
export function requireMethods(label: string, target: unknown, ...names: string[]): void {
  for (const name of names) {
    const member = (target as Record<string, unknown> | undefined)?.[name];
    requireInternal(typeof member === 'function', `${label}.${name}`);
  }
}
