import { RequestMethod, type Type } from '@nestjs/common';
import type { RoutePathMetadata } from '@nestjs/core/router/interfaces/route-path-metadata.interface.js';
import { RoutePathFactory } from '@nestjs/core/router/route-path-factory.js';
import type { Host } from '../nest/runtime.js';
import { Site } from '../nest/rules/site.js';

const MODULE_PATH = '__module_path__';
const VERSION = '__version__';

/** A route's syntax: an escaped colon, a parameter, a bare wildcard, or a mark of optional parts. */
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

/** `/users/:id` as OpenAPI writes it: `/users/{id}`. */
function templateOf(route: string): string {
  return route.replace(
    ROUTE_SYNTAX,
    (_syntax, colon?: string, name?: string, wildcard?: string) => {
      if (name) return `{${name}}`;
      return (colon && ':') ?? (wildcard && '*') ?? '';
    },
  );
}

function verbOf({ method }: Site): RequestMethod {
  return metadata<RequestMethod>('method', method)!;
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

/** Finds the handlers of a document's operations by route, since operation ids are the app's to choose. */
export class Routes {
  private readonly byPath = new Map<string, Site[]>();

  constructor({ modules, config }: Host, globalPrefix: string) {
    const factory = new RoutePathFactory(config);
    const versioningOptions = config.getVersioning();
    for (const { metatype: module, controllers } of modules.values()) {
      const modulePath =
        metadata<string>(MODULE_PATH + modules.applicationId, module) ??
        metadata<string>(MODULE_PATH, module);
      const sites = [...controllers.values()].flatMap(({ metatype }) =>
        Site.allOf(metatype as Type),
      );
      for (const site of sites.filter(isDocumented)) {
        const route: RoutePathMetadata = {
          globalPrefix,
          modulePath,
          versioningOptions,
          ctrlPath: metadata('path', site.type),
          methodPath: metadata('path', site.method),
          controllerVersion: metadata(VERSION, site.type) ?? versioningOptions?.defaultVersion,
          methodVersion: metadata(VERSION, site.method),
        };
        for (const path of factory.create(route, verbOf(site))) this.add(path, site);
      }
    }
  }

  /** Handlers that differ only by host or version header share one operation: by default the last's. */
  find(path: string, verb: string, operationId = ''): Site | undefined {
    const verbs = ['ALL', verb.toUpperCase()];
    const sites = this.byPath
      .get(comparable(path))
      ?.filter((site) => verbs.includes(RequestMethod[verbOf(site)]));
    return sites?.findLast((site) => hasOperationId(site, operationId)) ?? sites?.at(-1);
  }

  private add(route: string, site: Site): void {
    const path = comparable(templateOf(route));
    this.byPath.set(path, [...(this.byPath.get(path) ?? []), site]);
  }
}
