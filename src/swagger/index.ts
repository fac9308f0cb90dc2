import type { INestApplicationContext } from '@nestjs/common';
import { quote, RateLimitConfigError } from '../core/input/errors.js';
import type { BoundRule } from '../nest/rules/plan.js';
import { Runtime } from '../nest/runtime.js';
import type { Site } from '../nest/rules/site.js';
import { describeLimits, documentLimit } from './limits.js';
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

function handledOperations(paths: object, routes: Routes): [Operation, Site][] {
  return Object.entries(paths as Record<string, PathItem>).flatMap(([path, item]) =>
    Object.entries<Operation>({ ...item, ...item.additionalOperations }).flatMap(
      ([verb, operation]): [Operation, Site][] => {
        const site = operation?.responses && routes.find(path, verb, operation.operationId);
        return site ? [[operation, site]] : [];
      },
    ),
  );
}

function annotate(operation: Operation, rules: readonly BoundRule[], { options }: Runtime): void {
  const limits = rules.map(documentLimit);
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
  const runtime = app.get(Runtime);
  const { host, registry } = runtime;
  // Nothing but its paths tells whether a document was made with `ignoreGlobalPrefix`.
  const matches = [...new Set([host.config.getGlobalPrefix(), ''])]
    .map((prefix) => handledOperations(document.paths, new Routes(host, prefix)))
    .reduce((best, other) => (other.length > best.length ? other : best));
  for (const [operation, { type, owner, name }] of matches) {
    const rules = registry.planOfMethod(type, owner, name)?.rules ?? [];
    const enforced = rules.filter(({ parsed }) => !parsed.settings.shadow);
    if (enforced.length > 0) annotate(operation, enforced, runtime);
  }
  return document;
}
