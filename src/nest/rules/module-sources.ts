import { types } from 'node:util';
import type { ExecutionContext } from '@nestjs/common';
import { quote, RateLimitConfigError, within } from '../../core/input/errors.js';
import type { Transport } from '../transports/transport.js';
import { ContextReader } from './rule-options.js';
import { parseSource, Stage } from './sources.js';

/** Gives what the module's `clientAddress` finds in a call, which may be anything. It never throws. */
export type AddressReader = (transport: Transport, context: ExecutionContext) => unknown;

/** Undefined leaves the address to the HTTP adapter. */
export function parseClientAddress(value: unknown): AddressReader | undefined {
  if (value === undefined) return undefined;
  const source = within('clientAddress', () => parseSource(value, undefined));
  const isAsync = value instanceof ContextReader && types.isAsyncFunction(value.read);
  if (source?.point !== Stage.beforeGuards || isAsync) {
    throw new RateLimitConfigError(
      `clientAddress is ${quote(value)}. Give a part of the request, such as ` +
        "'$headers.cf-connecting-ip', or fromRequest(…) with a function that is not async.",
    );
  }
  if (source.part === 'ip') return undefined;
  return (transport, context) => {
    try {
      return source.read({ transport, context, args: [] });
    } catch {
      // A reader such as `headers['x-real-ip'].trim()` throws when its header is missing.
      return undefined;
    }
  };
}
