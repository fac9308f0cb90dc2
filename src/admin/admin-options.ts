import type { ModuleMetadata } from '@nestjs/common';
import { quote, RateLimitConfigError } from '../core/input/errors.js';
import { checkOptionNames } from '../core/input/parse.js';
import { type Guard, mayBeGuard } from './guards.js';

export interface RateLimitAdminOptions {
  /** The page is served at this path, after the app's global prefix. Default `'rate-limits'`. */
  path?: string;
  /** These guard classes or instances decide who may use the page. At least one is required. */
  guards: readonly Guard[];
  /** These modules export what the guards inject. */
  imports?: ModuleMetadata['imports'];
}

const PATH = /^\/*([\w.~-]+(?:\/[\w.~-]+)*)\/*$/;

export function parseAdminOptions(options: RateLimitAdminOptions): Required<RateLimitAdminOptions> {
  checkOptionNames(options, ['path', 'guards', 'imports']);
  const { path: typed = 'rate-limits', guards, imports = [] } = options;
  const path = typeof typed === 'string' ? PATH.exec(typed.trim())?.[1] : undefined;
  if (path === undefined) {
    throw new RateLimitConfigError(
      `path is ${quote(typed)}. Give a plain path such as 'admin/rate-limits'.`,
    );
  }
  const isList: boolean = Array.isArray(options.guards);
  if (!isList || guards.length === 0) {
    throw new RateLimitConfigError(
      'without guards, anyone could lift your limits. Give a list such as guards: [AdminGuard].',
    );
  }
  const bad = guards.findIndex((guard) => !mayBeGuard(guard));
  if (bad >= 0) {
    throw new RateLimitConfigError(
      `guards[${bad}] is ${quote(guards[bad])}. Give a named class with a canActivate method, ` +
        'or an instance.',
    );
  }
  if (!Array.isArray(imports)) {
    throw new RateLimitConfigError(`imports is ${quote(imports)}. Give a list of modules.`);
  }
  return { path, guards, imports };
}
