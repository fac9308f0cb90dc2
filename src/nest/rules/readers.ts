/* eslint-disable @typescript-eslint/no-explicit-any -- users and requests are the app's to type */
import type { ExecutionContext, InjectionToken } from '@nestjs/common';
import { quote, RateLimitConfigError, within } from '../../core/input/errors.js';
import { Networks } from '../../core/input/networks.js';

export type Eventually<T> = T | PromiseLike<T>;

type Subject =
  | { readonly kind: 'user' | 'request' | 'address' }
  | { readonly kind: 'provider'; readonly token: InjectionToken };

/** What `fromUser`, `fromRequest`, `fromProvider` and `inNetworks` return. */
export class ContextReader<T> {
  constructor(
    readonly subject: Subject,
    readonly read: (...subjects: any[]) => Eventually<T>,
  ) {}
}

/** Reads the authenticated user, which is `undefined` if there is none. Decided after guards. */
export function fromUser<T, User = any>(
  read: (user: User, context: ExecutionContext) => Eventually<T>,
): ContextReader<T> {
  return new ContextReader({ kind: 'user' }, read);
}

/**
 * Reads the raw request, before guards. If it looks for something that the request does not have
 * yet, or that a guard may have changed, it is read again after them.
 */
export function fromRequest<T, Request = any>(
  read: (request: Request, context: ExecutionContext) => Eventually<T>,
): ContextReader<T> {
  return new ContextReader({ kind: 'request' }, read);
}

/**
 * Reads from a provider of the app, after guards. The user is `undefined` if there is none.
 *
 * @example
 * limits: fromProvider(PlansService, (plans, user) => plans.limitsOf(user.org))
 */
export function fromProvider<T, Provider = any, User = any>(
  token: (abstract new (...args: any[]) => Provider) | string | symbol,
  read: (provider: Provider, user: User, context: ExecutionContext) => Eventually<T>,
): ContextReader<T> {
  return new ContextReader({ kind: 'provider', token }, read);
}

/**
 * A `skip` that exempts the clients whose address is in one of these networks.
 *
 * @example
 * skip: inNetworks('10.0.0.0/8', '2001:db8::/32')
 */
export function inNetworks(...cidrs: (string | readonly string[])[]): ContextReader<boolean> {
  const networks = within('inNetworks', () => new Networks(cidrs.flat()));
  return new ContextReader(
    { kind: 'address' },
    (address: string | undefined) => address !== undefined && networks.includes(address),
  );
}

/** The name of the function that made a reader, for messages. */
export function makerOf({ subject }: ContextReader<unknown>): string {
  const makers = {
    user: 'fromUser',
    request: 'fromRequest',
    provider: 'fromProvider',
    address: 'inNetworks',
  };
  return makers[subject.kind];
}

/** Runs at boot, where the message can name the class and the method. */
export function checkReader(reader: ContextReader<unknown>): void {
  const { subject, read } = reader;
  if (
    subject.kind === 'provider' &&
    !['function', 'string', 'symbol'].includes(typeof subject.token)
  ) {
    throw new RateLimitConfigError(
      `the token of fromProvider is ${quote(subject.token)}. Give a class or an injection token. ` +
        'A class is undefined here if its file and this one import each other.',
    );
  }
  if (typeof read !== 'function') {
    throw new RateLimitConfigError(`${makerOf(reader)} takes a function, not ${quote(read)}.`);
  }
}
