import type { INestApplicationContext } from '@nestjs/common';
import { quote, RateLimitConfigError } from '../core/input/errors.js';
import type { BoundRule } from '../nest/rules/parsed-rule.js';
import { Runtime } from '../nest/runtime.js';
import type { Site } from '../nest/rules/site.js';
import { describeLimits, documentRule } from './limits.js';
import { type Responses, withRefusals } from './responses.js';
import { Routes } from './routes.js';

interface Operation {
  operationId?: string;
  description?: string;
  responses?: Responses;
  'x-rate-limit'?: unknown;
}

/** OpenAPI 3.2 keeps methods such as SEARCH apart. */
type PathItem = Record<string, Operation> & { additionalOperations?: Record<string, Operation> };

interface HandledOperation {
  readonly operation: Operation;
  /** The HTTP method in upper case. */
  readonly verb: string;
  readonly site: Site;
}

function handledOperations(paths: object, routes: Routes): HandledOperation[] {
  return Object.entries(paths as Record<string, PathItem>).flatMap(([path, item]) =>
    Object.entries<Operation>({ ...item, ...item.additionalOperations }).flatMap(
      ([name, operation]) => {
        const verb = name.toUpperCase();
        const site = operation?.responses && routes.find(path, verb, operation.operationId);
        return site ? [{ operation, verb, site }] : [];
      },
    ),
  );
}

/** Nest creates no providers for an app in preview mode, and gives an empty stand-in or nothing. */
function runtimeOf(app: Pick<INestApplicationContext, 'get'>): Runtime {
  let runtime: Partial<Runtime> | null | undefined;
  try {
    runtime = app.get(Runtime);
  } catch {
    throw new RateLimitConfigError(
      "withRateLimits found no limits in this app. Add RateLimitModule.forRoot() to the root module's imports.",
    );
  }
  if (runtime?.registry) return runtime as Runtime;
  throw new RateLimitConfigError(
    'withRateLimits cannot read the limits of an app in preview mode, where Nest creates no ' +
      'providers. Create the app without preview: true; it need not listen.',
  );
}

function annotate(operation: Operation, rules: readonly BoundRule[], { options }: Runtime): void {
  const limits = rules.flatMap(documentRule);
  const text = describeLimits(limits);
  if (!operation.description?.includes(text)) {
    operation.description = [operation.description, text].filter(Boolean).join('\n\n');
  }
  operation['x-rate-limit'] ??= limits;
  operation.responses = withRefusals(operation.responses ?? {}, rules, options);
}

/**
 * Adds each operation's limits, its 429 response and the rate-limit headers to an OpenAPI document
 * of `app`. Changes `document` and returns it. What the app has documented itself is kept.
 *
 * @example
 * SwaggerModule.setup('docs', app, withRateLimits(SwaggerModule.createDocument(app, config), app));
 */
export function withRateLimits<Document extends { paths: object }>(
  document: Document,
  app: Pick<INestApplicationContext, 'get'>,
): Document {
  if (!document?.paths || typeof app?.get !== 'function') {
    throw new RateLimitConfigError(
      `withRateLimits got ${quote(document)} and ${quote(app)}. Give it the result of ` +
        'SwaggerModule.createDocument, then the app.',
    );
  }
  const runtime = runtimeOf(app);
  const { host, registry, routes } = runtime;
  // Only its paths tell whether a document was made with `ignoreGlobalPrefix`.
  const handled = [...new Set([host.config.getGlobalPrefix(), ''])]
    .map((prefix) => handledOperations(document.paths, new Routes(registry.sites, routes, prefix)))
    .reduce((best, other) => (other.length > best.length ? other : best));
  for (const { operation, verb, site } of handled) {
    const rules = registry.planOfMethod(site.type, site.owner, site.name)?.rules ?? [];
    const enforced = rules.filter(
      (bound) => documentRule(bound).length > 0 && (bound.parsed.methods?.has(verb) ?? true),
    );
    if (enforced.length > 0) annotate(operation, enforced, runtime);
  }
  return document;
}
