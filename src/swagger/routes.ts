import type { RouteTable } from '../nest/internals/routes.js';
import type { Site } from '../nest/rules/site.js';

/** Matches an escaped colon, a parameter, a bare wildcard, or a mark of optional parts. */
const ROUTE_SYNTAX =
  /(::|\[:\]|\\:)|[:*](\w+)(?:\((?:[^()]|\([^()]*\))*\))?[*+]?|(\(\.\*\)|\*|\+$)|[{}?\\]/g;
/** The names that versions of @nestjs/swagger make up for a bare wildcard. */
const UNNAMED = /\{(path\d*|\d+)\}/g;

function metadata<T>(key: string, target: object): T | undefined {
  return Reflect.getMetadata(key, target) as T | undefined;
}

function comparable(template: string): string {
  return template.replace(UNNAMED, '*').replace(/\/$/, '');
}

/** Writes a route as OpenAPI does: `/users/:id` becomes `/users/{id}`. */
function templateOf(route: string): string {
  return route.replace(
    ROUTE_SYNTAX,
    (_syntax, colon?: string, name?: string, wildcard?: string) => {
      if (name) return `{${name}}`;
      return (colon && ':') ?? (wildcard && '*') ?? '';
    },
  );
}

function isDocumented({ type, method, transport }: Site): boolean {
  return (
    transport.kind === 'http' &&
    !metadata<boolean[]>('swagger/apiExcludeController', type)?.[0] &&
    !metadata<{ disable: boolean }>('swagger/apiExcludeEndpoint', method)?.disable
  );
}

/** Whether the id is the one that this handler states, or the one that it gets by default. */
function hasOperationId({ type, name, method }: Site, id: string): boolean {
  const stated = metadata<{ operationId?: string }>('swagger/apiOperation', method)?.operationId;
  return stated ? id === stated : `${id.replace('[', '_')}_`.startsWith(`${type.name}_${name}_`);
}

/** Finds the handlers of a document's operations by route, since the app chooses operation ids. */
export class Routes {
  private readonly byPath = new Map<string, { method: string; site: Site }[]>();

  constructor(sites: readonly Site[], table: RouteTable, globalPrefix: string) {
    for (const site of sites.filter(isDocumented)) {
      for (const { method, path } of table.served(site.type, site.method, globalPrefix)) {
        const template = comparable(templateOf(path));
        this.byPath.set(template, [...(this.byPath.get(template) ?? []), { method, site }]);
      }
    }
  }

  /**
   * Handlers that differ only by host or version header share one operation. It belongs to the one
   * that its id names, or else to the last.
   */
  find(path: string, verb: string, operationId = ''): Site | undefined {
    const sites = (this.byPath.get(comparable(path)) ?? [])
      .filter(({ method }) => method === 'ALL' || method === verb)
      .map(({ site }) => site);
    return sites.findLast((site) => hasOperationId(site, operationId)) ?? sites.at(-1);
  }
}
