import { METHODS } from 'node:http';
import { quote, RateLimitConfigError, within } from '../../core/input/errors.js';
import { checkOptionNames } from '../../core/input/parse.js';
import type { Route } from '../internals/routes.js';

interface PathPattern {
  readonly text: string;
  readonly expression: RegExp;
}

/** A part that is undefined selects everything. */
interface Selection {
  readonly methods: readonly string[] | undefined;
  readonly paths: readonly PathPattern[] | undefined;
}

const MAX_ROUTES_SHOWN = 10;

function listOf(option: string, value: unknown, example: string): string[] | undefined {
  if (value === undefined) return undefined;
  const items = [value].flat();
  if (items.length > 0 && items.every((item) => typeof item === 'string' && item.trim() !== '')) {
    return (items as string[]).map((item) => item.trim());
  }
  throw new RateLimitConfigError(
    `${option} is ${quote(value)}. Give one such as '${example}', or a list of them.`,
  );
}

function parseMethod(text: string): string[] {
  const method = text.toUpperCase();
  if (method === 'ALL' || method === '*') return METHODS;
  if (METHODS.includes(method)) return [method];
  throw new RateLimitConfigError(
    `method is ${quote(text)}. Give an HTTP method such as 'POST', or a list of them.`,
  );
}

/** Drops what does not tell two routes apart: case, spare slashes and the names of parameters. */
function comparable(path: string): string {
  const segments = path.toLowerCase().split('/').filter(Boolean);
  return segments
    .map((segment) => `/${segment}`)
    .join('')
    .replace(/\{(\/?)\*\w*\}/g, '$1*')
    .replace(/(?<=\/)\*\w+$|\(\.\*\)/g, '*')
    .replace(/:\w+/g, ':');
}

/** A closing `/*` also matches the path before it, since that route answers to `/posts/` too. */
function parsePath(text: string): PathPattern {
  const source = comparable(text)
    .replace(/[.+?^${}()|[\]\\]/g, '\\$&')
    .replace(/(\/\*$)|\*/g, (_star, closing?: string) => (closing ? '(/.*)?' : '.*'));
  return { text, expression: new RegExp(`^${source}$`) };
}

function parseSelection(options: unknown, known: readonly string[]): Selection {
  checkOptionNames(options, known);
  if (Object.values(options as object).every((value) => value === undefined)) {
    throw new RateLimitConfigError('it is empty. Give a method or a path, or remove it.');
  }
  const { method, path } = options as { method?: unknown; path?: unknown };
  return {
    methods: listOf('method', method, 'POST')?.flatMap(parseMethod),
    paths: listOf('path', path, '/posts/*')?.map(parsePath),
  };
}

/** The methods of the requests that reach a handler. Both adapters give HEAD to a GET handler. */
function methodsServedBy({ method }: Route): readonly string[] {
  if (method === 'ALL') return METHODS;
  return method === 'GET' ? ['GET', 'HEAD'] : [method];
}

function selects({ methods, paths }: Selection, route: Route, method: string): boolean {
  // Such a HEAD request runs the code of a GET, so it must not get past a limit on GET.
  const names = method === 'HEAD' && route.method !== 'HEAD' ? ['HEAD', 'GET'] : [method];
  return (
    (methods?.some((name) => names.includes(name)) ?? true) &&
    (paths?.some(({ expression }) => expression.test(comparable(route.path))) ?? true)
  );
}

/** The `match` of a global rule: which routes, and which of their requests, the rule covers. */
export class Match {
  private readonly selection: Selection;
  private readonly exceptions: readonly Selection[];

  constructor(options: unknown) {
    this.selection = parseSelection(options, ['method', 'path', 'except']);
    const { except = [] } = options as { except?: unknown };
    this.exceptions = within('except', () =>
      [except].flat().map((each) => parseSelection(each, ['method', 'path'])),
    );
  }

  /** The same text for the same match, in whatever order and case it is written. */
  toString(): string {
    const textOf = ({ methods = [], paths = [] }: Selection): string =>
      [...methods, ...paths.map(({ text }) => comparable(text))].sort().join();
    return [textOf(this.selection), ...this.exceptions.map(textOf).sort()].join(' except ');
  }

  /**
   * The methods of the requests to one handler that the rule covers. A handler with several routes
   * is covered on all of them if one matches, so that no other spelling of a URL escapes.
   */
  methodsOn(routes: readonly Route[]): Set<string> {
    const covered = routes.flatMap((route) =>
      methodsServedBy(route).filter(
        (method) =>
          selects(this.selection, route, method) &&
          !this.exceptions.some((exception) => selects(exception, route, method)),
      ),
    );
    return new Set(covered);
  }

  /** Whether the rule covers any call of the handler that has these routes. */
  covers(routes: readonly Route[]): boolean {
    if (routes.length > 0) return this.methodsOn(routes).size > 0;
    // A match that only lists exceptions leaves the rule on GraphQL's resolvers.
    return this.selection.methods === undefined && this.selection.paths === undefined;
  }

  /** Throws if the whole match, or any one of its paths, finds nothing among the app's routes. */
  check(routes: readonly Route[]): void {
    const declared = routes.map(({ path }) => comparable(path));
    const unused = [this.selection, ...this.exceptions]
      .flatMap(({ paths = [] }) => paths)
      .find(({ expression }) => !declared.some((path) => expression.test(path)));
    if (!unused && (this.covers(routes) || this.covers([]))) return;
    const shown = routes.slice(0, MAX_ROUTES_SHOWN).map(({ method, path }) => `${method} ${path}`);
    throw new RateLimitConfigError(
      `${unused ? `the path ${quote(unused.text)}` : 'it'} matches no route. Write paths as the ` +
        "controllers declare them, such as '/posts/:id' or '/posts/*', without the global prefix " +
        `or version. The routes include ${shown.join(', ')}.`,
    );
  }
}
