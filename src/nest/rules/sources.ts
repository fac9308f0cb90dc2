import { isDeepStrictEqual } from 'node:util';
import type { ExecutionContext, InjectionToken } from '@nestjs/common';
import { quote, RateLimitConfigError } from '../../core/input/errors.js';
import { hashText } from '../../core/model/key.js';
import type { Providers } from '../internals/providers.js';
import type { ClientAddresses } from '../transports/client-address.js';
import { REQUEST_PARTS, type RequestPart, type Transport } from '../transports/transport.js';
import { checkReader, ContextReader, makerOf } from './readers.js';
import type { Site } from './site.js';

/** The stages of a call at which rules are decided, in order. */
export const Stage = { beforeGuards: 0, afterGuards: 1, afterPipes: 2 };

/** What a source can see of a call. */
export interface CallContext {
  readonly transport: Transport;
  readonly context: ExecutionContext;
  /** The method's arguments. The list is empty before `Stage.afterPipes`. */
  readonly args: readonly unknown[];
  /** What the module's `skip` said of this call, once it has been asked. */
  exempt?: boolean;
  /** What was read from the request before the guards, which may yet change it. */
  readonly earlyReads?: EarlyRead[];
  /** Gives a provider of the app, or a promise of it if it is made for this call. */
  provider(token: InjectionToken): unknown;
}

/** The result of an early read that found nothing where a guard may yet put something. */
export const NOT_YET = Symbol('not yet');

/** One value that a source gave before the guards. */
export interface EarlyRead {
  readonly source: Source;
  /** Gives false only if the source is sure to give the same value now. */
  mayHaveChanged(): boolean;
}

/** Where the value of a rule's option comes from. */
export interface Source {
  /** Names the source in the same way on every instance. Generated rule names contain it. */
  readonly label: string;
  /** For a function, whose label tells a reader nothing: what messages call it. */
  readonly maker?: string;
  /** The first stage at which the source can be read. */
  readonly stage: number;
  readonly part?: RequestPart;
  /** The text of a fixed key. */
  readonly fixed?: string;
  /** The value may be a credential. */
  readonly secret?: boolean;
  readonly readsBody?: boolean;
  /** The provider that the source needs. */
  readonly token?: InjectionToken;
  /** Gives the value or a promise of it. `$ip` gives nothing, since a missing key is the address. */
  readonly read: (call: CallContext, addresses: ClientAddresses) => unknown;
  /** Takes the place of `read` while guards have yet to run, and may give `NOT_YET`. */
  readEarly?(call: CallContext): unknown;
  /** A guard of this app was seen to change the value, so it is no longer read before them. */
  changedByGuards?: boolean;
}

/** What a source is for. The role `'value'` is that of a key, a `max` or a `cost`. */
type Role = 'value' | 'skip' | 'limits';

const UNCOPIED = Symbol('uncopied');
const SEGMENT = /^[\p{L}\p{N}_$-]+$/u;
/** Matches the error of a path that ends early, as `request.res.locals.org.id` may. */
const PATH_ENDED_EARLY = /^TypeError: Cannot (?:read|destructure) /;
const MENTIONS_HEADERS = /headers?\b/i;
const LOOKS_LIKE_SOURCE = new RegExp(
  `^(?:req(?:uest)?\\.)?((${REQUEST_PARTS.join('|')})(\\..+)?)$`,
  'i',
);

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | null | undefined)?.then === 'function';
}

/** Reads a source. `early` means that guards have yet to run, so the value may be `NOT_YET`. */
export function readSource(
  source: Source,
  call: CallContext,
  addresses: ClientAddresses,
  early: boolean,
): unknown {
  if (!early || !source.readEarly) return source.read(call, addresses);
  return source.changedByGuards ? NOT_YET : source.readEarly(call);
}

function pathOf(expression: string): string[] {
  const path = expression
    .slice(1)
    .replace(/\[(\d+)\]/g, '.$1')
    .split(/\??\./)
    .map((segment) => segment.trim());
  if (path.every((segment) => SEGMENT.test(segment))) return path;
  throw new RateLimitConfigError(
    `${quote(expression)} is not a property path such as '#dto.phone'. Use a function for more.`,
  );
}

function follow(root: unknown, path: readonly string[]): unknown {
  let value = root;
  for (const segment of path) value = (value as Record<string, unknown> | undefined)?.[segment];
  return value;
}

/** Names something that is too long to spell out, such as a function, by a hash of its text. */
export function labelOf(kind: string, text: string): string {
  return `${kind}-${hashText(text.replace(/\s+/g, '')).slice(0, 6)}`;
}

function textOf(read: object): string {
  return Function.prototype.toString.call(read);
}

function requirePart(part: RequestPart, shown: string, site: Site | undefined): void {
  if (!site || site.transport.parts.includes(part)) return;
  const { title, parts } = site.transport;
  const others = parts.map((name) => `$${name}, `).join('');
  throw new RateLimitConfigError(
    `${shown} cannot be read in ${title}. Use ${others}an argument such as '#p0.id', or a fixed key.`,
  );
}

function argumentIndex(name: string, expression: string, site: Site): number {
  const { names, count, variadic } = site.parameters;
  const position = /^p(\d+)$/.exec(name)?.[1];
  const index = names.includes(name) ? names.indexOf(name) : Number(position);
  if (index < count || (variadic && position !== undefined)) return index;
  const known = Array.from({ length: count }, (_, i) => `#${names[i] ?? `p${i}`}`).join(', ');
  throw new RateLimitConfigError(
    `${quote(expression)} names no parameter of this method, which has ${known || 'none'}. ` +
      "Where a minifier or another decorator hides the names, use a position such as '#p0'.",
  );
}

/** A path into the method's arguments, such as `'#dto.phone'`. */
function argumentSource(expression: string, site: Site | undefined): Source {
  const [name, ...path] = pathOf(expression) as [string, ...string[]];
  const index = site ? argumentIndex(name, expression, site) : 0;
  return {
    label: [name, ...path].join('.'),
    stage: Stage.afterPipes,
    secret: path.includes('headers') || site?.isHeader(index),
    read: ({ args }) => follow(args[index], path),
  };
}

/** A function of the method's arguments. */
function functionSource(read: (...args: unknown[]) => unknown, site: Site | undefined): Source {
  if (site && read.length > site.parameters.count && !site.parameters.variadic) {
    throw new RateLimitConfigError(
      `a function takes ${read.length} argument(s), but the method has ${site.parameters.count}. ` +
        "It gets the method's own arguments; for the request or user, use fromRequest or fromUser.",
    );
  }
  const headers = Array.from({ length: site?.parameters.count ?? 0 }, (_, i) => site!.isHeader(i));
  return {
    label: labelOf('fn', textOf(read)),
    maker: 'its function',
    stage: Stage.afterPipes,
    secret: headers.includes(true) || MENTIONS_HEADERS.test(textOf(read)),
    read: ({ args }) => read(...args),
  };
}

/** A user who lacks the path is nearly always a mistake, as `$user.id` where a token says `sub`. */
function userValue({ transport, context }: CallContext, path: readonly string[]): unknown {
  const user = transport.read('user', context);
  const value = follow(user, path);
  if (value !== undefined || !user) return value;
  throw new RateLimitConfigError(
    `the user has no "${path.join('.')}". Point $user at a property that it has.`,
  );
}

/** A path into the request, such as `'$body.email'`. */
function partSource(expression: string, site: Site | undefined, role: Role): Source {
  const [head, ...typedPath] = pathOf(expression) as [string, ...string[]];
  const part = REQUEST_PARTS.find((name) => name === head.toLowerCase());
  const takesPath = part !== 'ip' && part !== 'path';
  const needsPath = part === 'headers' || part === 'query' || part === 'params';
  if (!part || (typedPath.length > 0 ? !takesPath : needsPath)) {
    throw new RateLimitConfigError(
      `${quote(expression)} is not a source. Use $ip, $path, $user.id, $params.id, $query.q, ` +
        '$headers.x-api-key or $body.email, with names of your own after the dot.',
    );
  }
  requirePart(part, `$${part}`, site);
  const path = part === 'headers' ? [typedPath.join('.').toLowerCase()] : typedPath;
  const source = { label: [part, ...path].join('.'), part, stage: Stage.beforeGuards };
  if (part === 'ip') return { ...source, read: () => undefined };
  const read = ({ transport, context }: CallContext): unknown =>
    follow(transport.read(part, context), path);
  if (part === 'user') {
    // A user without limits of their own gets those of the rule.
    const readUser =
      role === 'limits' ? read : (call: CallContext): unknown => userValue(call, path);
    return { ...source, stage: Stage.afterGuards, read: readUser };
  }
  if (part === 'path') return { ...source, read };
  return {
    ...source,
    secret: part === 'headers',
    readsBody: part === 'body',
    read,
    readEarly(call) {
      const value = read(call);
      if (value === undefined || value === null) return NOT_YET;
      call.earlyReads?.push({ source: this, mayHaveChanged: () => read(call) !== value });
      return value;
    },
  };
}

/** Copies a primitive, or a record of them such as the headers. Other objects give `UNCOPIED`. */
function flatCopyOf(value: unknown): unknown {
  if (typeof value !== 'object' || value === null) return value;
  const isFlat =
    Object.prototype.toString.call(value) === '[object Object]' &&
    Object.values(value).every((member) => typeof member !== 'object' || member === null);
  return isFlat ? { ...value } : UNCOPIED;
}

/** A proxy handler that notes what a reader asks of the request, and whether the request lacks it. */
class RequestWatcher implements ProxyHandler<object> {
  missed = false;
  private readonly copies = new Map<string | symbol, unknown>();

  /** Tells whether anything that the reader asked for is different now, or could not be copied. */
  mayHaveChanged(request: object): boolean {
    return [...this.copies].some(
      ([name, copy]) =>
        copy === UNCOPIED || !isDeepStrictEqual(copy, flatCopyOf(Reflect.get(request, name))),
    );
  }

  get(request: object, name: string | symbol): unknown {
    const value: unknown = Reflect.get(request, name);
    // Fastify's `decorateRequest` declares a property as null until a guard fills it.
    if (value === undefined || value === null) this.missed = true;
    else if (!this.copies.has(name)) this.copies.set(name, flatCopyOf(value));
    return value;
  }

  has(request: object, name: string | symbol): boolean {
    this.get(request, name);
    return Reflect.has(request, name);
  }
}

/** Runs a function of `fromRequest`, and gives `NOT_YET` if a guard might change its answer. */
function readRequestEarly(
  source: Source,
  { read }: ContextReader<unknown>,
  { transport, context, earlyReads }: CallContext,
  isOptional: boolean,
): unknown {
  const request = transport.request(context) ?? {};
  const watcher = new RequestWatcher();
  // What a function reads through its second parameter, the context, cannot be watched.
  const mayHaveChanged = (): boolean => read.length > 1 || watcher.mayHaveChanged(request);
  const onValue = (value: unknown): unknown => {
    if (watcher.missed || (!isOptional && (value === undefined || value === null))) return NOT_YET;
    earlyReads?.push({ source, mayHaveChanged });
    return value;
  };
  const onError = (error: unknown): unknown => {
    if (watcher.missed || PATH_ENDED_EARLY.test(String(error))) return NOT_YET;
    throw error;
  };
  try {
    const value = read(new Proxy(request, watcher), context);
    return isThenable(value) ? value.then(onValue, onError) : onValue(value);
  } catch (error) {
    return onError(error);
  }
}

function readerSource(reader: ContextReader<unknown>, site: Site | undefined, role: Role): Source {
  checkReader(reader);
  const { subject, read } = reader;
  const text = textOf(read);
  const [label, maker] = [labelOf(subject.kind, text), makerOf(reader)];
  switch (subject.kind) {
    case 'user':
      requirePart('user', maker, site);
      return {
        label,
        maker,
        stage: Stage.afterGuards,
        read: ({ transport, context }) => read(transport.read('user', context), context),
      };
    case 'request':
      requirePart('user', maker, site);
      return {
        label,
        maker,
        stage: Stage.beforeGuards,
        secret: true,
        readsBody: /\bbody\b/.test(text),
        read: ({ transport, context }) => read(transport.request(context) ?? {}, context),
        readEarly(call) {
          return readRequestEarly(this, reader, call, role === 'skip');
        },
      };
    case 'provider':
      return {
        label,
        maker,
        stage: Stage.afterGuards,
        secret: MENTIONS_HEADERS.test(text),
        token: subject.token,
        read(call) {
          const { transport, context } = call;
          const provider = call.provider(subject.token);
          const user = transport.read('user', context);
          return provider instanceof Promise
            ? provider.then((resolved) => read(resolved, user, context))
            : read(provider, user, context);
        },
      };
    case 'address':
      if (role !== 'skip')
        throw new RateLimitConfigError('inNetworks gives true or false. Use it as skip.');
      if (site && !site.transport.parts.includes('ip')) {
        throw new RateLimitConfigError(
          `inNetworks needs a client address, and there is none in ${site.transport.title}. Remove it.`,
        );
      }
      return {
        // The label leaves out the networks, so that counters outlast a change to the list.
        label: 'networks',
        stage: Stage.beforeGuards,
        read: ({ transport, context }, addresses) => read(addresses.addressOf(transport, context)),
      };
  }
}

export function constantSource(constant: unknown): Source {
  return { label: '', stage: Stage.beforeGuards, read: () => constant };
}

/** A fixed key, unless the text was surely meant as a source. */
function fixedKeySource(text: string, site: Site | undefined): Source {
  const isArgument = (name: string): boolean =>
    /^p\d+$/.test(name) || (site?.parameters.names.includes(name) ?? false);
  const requestPath = LOOKS_LIKE_SOURCE.exec(text)?.[1];
  const meant = isArgument(text.split('.')[0]!) ? `#${text}` : requestPath && `$${requestPath}`;
  if (meant) {
    throw new RateLimitConfigError(
      `the fixed key ${quote(text)} would put all callers in one budget. Write '${meant}' to ` +
        "read it from the call, or choose another text, such as 'everyone'.",
    );
  }
  return { ...constantSource(text), label: text, fixed: text };
}

/** Throws if the source needs a provider that the app does not have. */
export function checkProvider({ token }: Source, providers: Providers): void {
  if (token === undefined || providers.has(token)) return;
  throw new RateLimitConfigError(
    `fromProvider needs ${typeof token === 'function' ? token.name : quote(token)}, which no ` +
      "module provides. Add it to a module's providers.",
  );
}

/** Whether an option's value is written as a source. */
export function isSource(value: unknown): boolean {
  if (typeof value === 'string') return /^\s*[#$]/.test(value);
  return value instanceof ContextReader || typeof value === 'function';
}

/** Gives undefined if `value` is no source. Without a `site`, only the form is checked. */
export function parseSource(
  value: unknown,
  site: Site | undefined,
  role: Role = 'value',
): Source | undefined {
  if (!isSource(value)) return undefined;
  if (value instanceof ContextReader) return readerSource(value, site, role);
  if (typeof value === 'function') return functionSource(value as () => unknown, site);
  const text = (value as string).trim();
  return text.startsWith('#') ? argumentSource(text, site) : partSource(text, site, role);
}

/** A `skip` is never a path, since a client could then exempt itself by sending `true`. */
export function parseSkipSource(value: unknown, site: Site | undefined): Source | undefined {
  if (value === undefined) return undefined;
  if (isSource(value) && typeof value !== 'string') return parseSource(value, site, 'skip');
  throw new RateLimitConfigError(
    `skip is ${quote(value)}. Give a function, or one of inNetworks, fromRequest, fromUser and ` +
      'fromProvider.',
  );
}

/** Gives one source for each part of a key, and none for the default key. */
export function parseKeySources(key: unknown, site: Site | undefined): Source[] {
  if (key === undefined) return [];
  const parts: unknown[] = Array.isArray(key) && key.length > 0 ? key : [key];
  return parts.map((part) => {
    const source = parseSource(part, site);
    if (source) return source;
    if (typeof part === 'string' && part.trim() !== '') return fixedKeySource(part.trim(), site);
    throw new RateLimitConfigError(
      `key is ${quote(part)}. Give a source such as '#dto.phone' or '$user.id', a function, a ` +
        'fixed text or a list of them, or leave it out for the client address.',
    );
  });
}
