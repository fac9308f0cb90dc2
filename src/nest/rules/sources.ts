import type { ExecutionContext } from '@nestjs/common';
import { quote, RateLimitConfigError } from '../../core/input/errors.js';
import { hashText } from '../../core/model/key.js';
import { ContextReader } from './rule-options.js';
import type { Site } from './site.js';
import { REQUEST_PARTS, type RequestPart, type Transport } from '../transports/transport.js';

/** The points of a call at which rules are decided, in order. */
export const Stage = { beforeGuards: 0, afterGuards: 1, afterPipes: 2 };

/** What a source can see of a call. */
export interface CallContext {
  readonly transport: Transport;
  readonly context: ExecutionContext;
  /** Empty before `Stage.afterPipes`. */
  readonly args: readonly unknown[];
}

/** Where a key, max, cost or skip comes from. */
export interface Source {
  /** Names it the same way on every instance. */
  readonly label: string;
  /** When what it reads exists. */
  readonly point: number;
  readonly part?: RequestPart;
  /** Set if it always gives this text. */
  readonly fixed?: string;
  /** It may give a credential. */
  readonly secret?: boolean;
  readonly readsBody?: boolean;
  /** May return a promise. For `$ip` it gives nothing, since a missing key is the address. */
  read(call: CallContext): unknown;
}

const SEGMENT = /^[\p{L}\p{N}_$-]+$/u;
const LOOKS_LIKE_SOURCE = new RegExp(
  `^(?:req(?:uest)?\\.)?((${REQUEST_PARTS.join('|')})(\\..+)?)$`,
  'i',
);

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

function labelOf(kind: string, read: object): string {
  const text = Function.prototype.toString.call(read).replace(/\s+/g, '');
  return `${kind}-${hashText(text).slice(0, 6)}`;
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

function argumentSource(expression: string, site: Site | undefined): Source {
  const [name, ...path] = pathOf(expression) as [string, ...string[]];
  const index = site ? argumentIndex(name, expression, site) : 0;
  return {
    label: [name, ...path].join('.'),
    point: Stage.afterPipes,
    secret: path.includes('headers') || site?.isHeader(index),
    read: ({ args }) => follow(args[index], path),
  };
}

function functionSource(read: (...args: unknown[]) => unknown, site: Site | undefined): Source {
  if (site && read.length > site.parameters.count && !site.parameters.variadic) {
    throw new RateLimitConfigError(
      `a function takes ${read.length} argument(s), but the method has ${site.parameters.count}. ` +
        "It gets the method's own arguments; for the request or user, use fromRequest or fromUser.",
    );
  }
  const headers = Array.from({ length: site?.parameters.count ?? 0 }, (_, i) => site!.isHeader(i));
  return {
    label: labelOf('fn', read),
    point: Stage.afterPipes,
    secret: headers.includes(true) || /headers?\b/i.test(String(read)),
    read: ({ args }) => read(...args),
  };
}

function userValue({ transport, context }: CallContext, path: readonly string[]): unknown {
  const user = transport.read('user', context);
  const value = follow(user, path);
  if (value !== undefined || !user) return value;
  throw new RateLimitConfigError(
    `the user has no "${path.join('.')}". Stage $user at a property that it has.`,
  );
}

function requestSource(expression: string, site: Site | undefined): Source {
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
  const source = { label: [part, ...path].join('.'), part, point: Stage.beforeGuards };
  if (part === 'ip') return { ...source, read: () => undefined };
  if (part === 'user') {
    return { ...source, point: Stage.afterGuards, read: (call) => userValue(call, path) };
  }
  return {
    ...source,
    secret: part === 'headers',
    readsBody: part === 'body',
    read: ({ transport, context }) => follow(transport.read(part, context), path),
  };
}

const WITHOUT_USER: ProxyHandler<object> = {
  get(request, name) {
    if (name !== 'user') return Reflect.get(request, name) as unknown;
    throw new RateLimitConfigError(
      'fromRequest runs before guards, so there is no user yet. Use fromUser to read it.',
    );
  },
};

function contextSource({ subject, read }: ContextReader<unknown>, site: Site | undefined): Source {
  if (typeof read !== 'function') {
    throw new RateLimitConfigError(`fromUser and fromRequest take a function, not ${quote(read)}.`);
  }
  requirePart('user', subject === 'user' ? 'fromUser' : 'fromRequest', site);
  const label = labelOf(subject, read);
  if (subject === 'user') {
    return {
      label,
      point: Stage.afterGuards,
      read: ({ transport, context }) => read(transport.read('user', context), context),
    };
  }
  return {
    label,
    point: Stage.beforeGuards,
    secret: true,
    readsBody: /\bbody\b/.test(String(read)),
    read: ({ transport, context }) =>
      read(new Proxy(transport.request(context) ?? {}, WITHOUT_USER), context),
  };
}

/** A fixed key, unless it was surely meant as a source. */
function fixedSource(text: string, site: Site | undefined): Source {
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
  return { label: text, point: Stage.beforeGuards, fixed: text, read: () => text };
}

/** Undefined if `value` is a constant. Without a `site`, only the form is checked. */
export function parseSource(value: unknown, site: Site | undefined): Source | undefined {
  if (value instanceof ContextReader) return contextSource(value, site);
  if (typeof value === 'function') return functionSource(value as () => unknown, site);
  const text = typeof value === 'string' ? value.trim() : '';
  if (text.startsWith('#')) return argumentSource(text, site);
  return text.startsWith('$') ? requestSource(text, site) : undefined;
}

/** One source for each part of a key; none for the default key. */
export function parseKeySources(key: unknown, site: Site | undefined): Source[] {
  if (key === undefined) return [];
  const parts: unknown[] = Array.isArray(key) && key.length > 0 ? key : [key];
  return parts.map((part) => {
    const source = parseSource(part, site);
    if (source) return source;
    if (typeof part === 'string' && part.trim() !== '') return fixedSource(part.trim(), site);
    throw new RateLimitConfigError(
      `key is ${quote(part)}. Give a source such as '#dto.phone' or '$user.id', a function, a ` +
        'fixed text or a list of them, or leave it out for the client address.',
    );
  });
}
