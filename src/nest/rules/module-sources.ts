import { types } from 'node:util';
import type { ExecutionContext } from '@nestjs/common';
import { quote, RateLimitConfigError, within } from '../../core/input/errors.js';
import type { AddressReader } from '../transports/client-address.js';
import type { Transport } from '../transports/transport.js';
import { ContextReader } from './readers.js';
import { parseSkipSource, parseSource, type Source, Stage } from './sources.js';

/** Parses the module's `clientAddress`. Undefined leaves the address to the HTTP adapter. */
export function parseClientAddress(value: unknown): AddressReader | undefined {
  if (value === undefined) return undefined;
  const source = within('clientAddress', () => parseSource(value, undefined));
  const isAsync = value instanceof ContextReader && types.isAsyncFunction(value.read);
  if (source?.stage !== Stage.beforeGuards || isAsync) {
    throw new RateLimitConfigError(
      `clientAddress is ${quote(value)}. Give a part of the request, such as ` +
        "'$headers.cf-connecting-ip', or fromRequest(…) with a function that is not async.",
    );
  }
  if (source.part === 'ip') return undefined;
  // A source of this stage looks at nothing but the transport and the context.
  const read = source.read as (call: {
    transport: Transport;
    context: ExecutionContext;
  }) => unknown;
  return (transport, context) => {
    try {
      return read({ transport, context });
    } catch {
      // A reader such as `headers['x-real-ip'].trim()` throws when its header is missing.
      return undefined;
    }
  };
}

/** The module's `skip`, which exempts a call from all rules. */
export class ModuleSkip {
  readonly source: Source;
  private readonly readsCaller: boolean;

  constructor(value: unknown) {
    if (typeof value === 'function') {
      this.readsCaller = value.length > 0;
      this.source = {
        label: 'skip',
        // A function of the context may look for the user.
        stage: this.readsCaller ? Stage.afterGuards : Stage.beforeGuards,
        read: ({ context }) => (value as (context: ExecutionContext) => unknown)(context),
      };
    } else {
      this.source = parseSkipSource(value, undefined)!;
      const { subject, read } = value as ContextReader<unknown>;
      this.readsCaller = subject.kind !== 'provider' || read.length > 1;
    }
  }

  /** Whether a guard can change the answer. */
  get mayNeedGuards(): boolean {
    return this.source.stage > Stage.beforeGuards || this.source.readEarly !== undefined;
  }

  /** A provider method has no request, user or address, so a `skip` that reads them is not asked. */
  appliesTo({ kind }: Transport): boolean {
    return kind !== 'provider' || !this.readsCaller;
  }
}
