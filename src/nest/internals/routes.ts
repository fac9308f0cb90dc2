import { Controller, Put, RequestMethod, type Type, Version } from '@nestjs/common';
import {
  type ApplicationConfig,
  ModuleRef,
  type ModulesContainer,
  RouterModule,
} from '@nestjs/core';
import type { RoutePathMetadata } from '@nestjs/core/router/interfaces/route-path-metadata.interface.js';
import { RoutePathFactory } from '@nestjs/core/router/route-path-factory.js';
import { requireInternal, requireMethods } from './check.js';

const PATH = 'path';
const METHOD = 'method';
const VERSION = '__version__';
const MODULE_PATH = '__module_path__';

/** One pattern that an HTTP handler answers to. */
export interface Route {
  /** The method in upper case, such as `'GET'`, or `'ALL'`. */
  readonly method: string;
  /** The pattern with a leading slash, such as `'/posts/:id'`. */
  readonly path: string;
}

function metadata<T>(key: string, target: object): T | undefined {
  return Reflect.getMetadata(key, target) as T | undefined;
}

/** Gives the version and the paths that `@Controller` states, as far as they are text. */
export function controllerPrefixOf(type: Type): string[] {
  const parts = [VERSION, PATH].flatMap((key) => metadata<unknown>(key, type));
  return parts.filter((part): part is string => typeof part === 'string' && part !== '/');
}

/**
 * Gives the key that a ts-rest handler has in its contract: text for one of the methods that
 * ts-rest generates from a multi-route handler, null for a single route, and undefined for others.
 */
export function tsRestRouteKeyOf(handler: object): string | null | undefined {
  for (const key of Reflect.getMetadataKeys(handler) as unknown[]) {
    const route = Reflect.getMetadata(key, handler) as Record<string, unknown> | undefined;
    if (route?.appRoute && 'routeKey' in route) return route.routeKey as string | null;
  }
  return undefined;
}

/** Tells the route patterns of an app's HTTP handlers. */
export class RouteTable {
  /** The `RouterModule` path of each module that a controller is in. */
  private readonly modulePaths = new Map<unknown, (string | undefined)[]>();

  private constructor(
    modules: ModulesContainer,
    private readonly config: ApplicationConfig,
  ) {
    for (const { metatype: module, controllers } of modules.values()) {
      const path =
        metadata<string>(MODULE_PATH + modules.applicationId, module) ??
        metadata<string>(MODULE_PATH, module);
      for (const { metatype } of controllers.values()) {
        this.modulePaths.set(metatype, [...(this.modulePaths.get(metatype) ?? []), path]);
      }
    }
  }

  static async of(modules: ModulesContainer, config: ApplicationConfig): Promise<RouteTable> {
    // RouterModule records its paths in its constructor, which Nest may not have run yet.
    for (const { metatype, providers } of modules.values()) {
      if (metatype !== RouterModule) continue;
      await (providers.get(ModuleRef)!.instance as ModuleRef).create(RouterModule);
    }
    const table = new RouteTable(modules, config);
    table.check(modules);
    return table;
  }

  /** Gives a handler's routes as declared: with `RouterModule` paths, without prefix or version. */
  declared(type: Type, handler: object): Route[] {
    return this.build(type, handler, {});
  }

  /** Gives a handler's routes as they are served under `globalPrefix`, with URI versions. */
  served(type: Type, handler: object, globalPrefix: string): Route[] {
    const versioningOptions = this.config.getVersioning();
    return this.build(type, handler, {
      globalPrefix,
      versioningOptions,
      controllerVersion: metadata(VERSION, type) ?? versioningOptions?.defaultVersion,
      methodVersion: metadata(VERSION, handler),
    });
  }

  private build(type: Type, handler: object, options: RoutePathMetadata): Route[] {
    const method = metadata<RequestMethod>(METHOD, handler);
    if (method === undefined) return [];
    const factory = new RoutePathFactory(this.config);
    const route = {
      ...options,
      ctrlPath: metadata<string>(PATH, type),
      methodPath: metadata<string>(PATH, handler),
    };
    const paths = (this.modulePaths.get(type) ?? [undefined]).flatMap((modulePath) =>
      factory.create({ ...route, modulePath }, method),
    );
    return [...new Set(paths)].map((path) => ({ method: RequestMethod[method], path }));
  }

  private check(modules: ModulesContainer): void {
    requireMethods('RoutePathFactory', RoutePathFactory.prototype, 'create');
    class Probe {}
    const handler = { value: (): void => {} };
    Controller('a')(Probe);
    Put('b')(Probe.prototype, 'handler', handler);
    Version('1')(Probe.prototype, 'handler', handler);
    const [route] = this.declared(Probe, handler.value);
    requireInternal(route?.method === 'PUT' && route.path === '/a/b', 'route metadata');
    requireInternal(metadata(VERSION, handler.value) === '1', 'version metadata');
    new RouterModule(modules, [{ path: '/c', module: Probe }]);
    requireInternal(
      metadata(MODULE_PATH + modules.applicationId, Probe) === '/c',
      'RouterModule metadata',
    );
  }
}
