import { randomUUID } from 'node:crypto';
import {
  ConfigurableModuleBuilder,
  Global,
  Inject,
  Module,
  type DynamicModule,
  type OnApplicationShutdown,
  type OnModuleDestroy,
  type OnModuleInit,
} from '@nestjs/common';
import {
  ApplicationConfig,
  HttpAdapterHost,
  LazyModuleLoader,
  ModulesContainer,
} from '@nestjs/core';
import { RateLimitConfigError } from '../core/input/errors.js';
import type { Consumer } from './call/call.js';
import {
  bindGlobally,
  checkContainer,
  registrationsOf,
  watchLazyLoads,
} from './internals/container.js';
import { checkMetadata } from './internals/metadata.js';
import { checkPipelineHooks } from './internals/pipeline-hooks.js';
import { parseModuleOptions, type RateLimitModuleOptions } from './module-options.js';
import { RateLimitExceptionFilter } from './rate-limit.filter.js';
import { RateLimitGuard } from './rate-limit.guard.js';
import { RateLimitInterceptor } from './rate-limit.interceptor.js';
import { RateLimiter } from './rate-limiter.js';
import type { WidenedRule } from './rules/rule-options.js';
import { Runtime } from './runtime.js';
import { AppHandle } from './wiring/app-handle.js';

/** The options, with rules that come from variables or JSON files. */
interface WidenedOptions<Name extends string = string> extends Omit<
  RateLimitModuleOptions,
  'policies' | 'global'
> {
  policies?: Record<Name, WidenedRule>;
  global?: readonly (WidenedRule | string)[];
}

interface ForRoot {
  /** Without `redis`, limits are kept in this process's memory. */
  (options?: RateLimitModuleOptions): DynamicModule;
  /** Takes rules from variables or JSON files, and checks them at boot. */
  <Name extends string>(options: WidenedOptions<Name>): DynamicModule;
}

/** The injection token of the module's options, for `overrideProvider` in tests. */
export const RATE_LIMIT_OPTIONS = Symbol('RATE_LIMIT_OPTIONS');

/** What the class behind `forRootAsync({ useClass })` or `useExisting` implements. */
export interface RateLimitOptionsFactory {
  createRateLimitOptions(): RateLimitModuleOptions | Promise<RateLimitModuleOptions>;
}

const { ConfigurableModuleClass } = new ConfigurableModuleBuilder<
  RateLimitModuleOptions | WidenedOptions
>({ moduleName: 'RateLimit', optionsInjectionToken: RATE_LIMIT_OPTIONS, alwaysTransient: true })
  .setClassMethodName('forRoot')
  .setFactoryMethodName('createRateLimitOptions')
  .setExtras({}, (definition) => ({ ...definition, exports: [RATE_LIMIT_OPTIONS] }))
  .build();

function createHandle(modules: ModulesContainer, lazyLoader: LazyModuleLoader): AppHandle {
  checkContainer(modules, AppHandle);
  const handle = new AppHandle(modules);
  watchLazyLoads(lazyLoader, (loaded, instantiate) => handle.load(loaded, instantiate));
  return handle;
}

/** This runs as a provider factory, since Nest has read all enhancers before `onModuleInit`. */
async function startRuntime(
  options: RateLimitModuleOptions | undefined,
  modules: ModulesContainer,
  config: ApplicationConfig,
  adapterHost: HttpAdapterHost,
): Promise<Runtime> {
  const imported = [...modules.values()].filter(({ metatype }) => metatype === RateLimitModule);
  if (options === undefined || imported.length > 1) {
    throw new RateLimitConfigError(
      'RateLimitModule is global: import it once, with forRoot() or with a forRootAsync() whose ' +
        'factory returns the options.',
    );
  }
  checkMetadata();
  await checkPipelineHooks();
  return Runtime.start(parseModuleOptions(options), { modules, config, adapterHost });
}

/** Lets calls in, now that the injector holds the `RateLimiter` that they are to ask. */
async function startEnforcing(
  runtime: Runtime,
  rateLimiter: Consumer,
  handle: AppHandle,
): Promise<boolean> {
  runtime.rateLimiter = rateLimiter;
  try {
    handle.start(runtime);
    bindGlobally(runtime.host.config, new RateLimitGuard(handle), new RateLimitExceptionFilter());
  } catch (error) {
    await runtime.close();
    throw error;
  }
  return true;
}

const EXPORTED = [RateLimiter, RateLimitGuard, RateLimitInterceptor, RateLimitExceptionFilter];

/** Enforces `@RateLimit` in the whole app, and provides `RateLimiter`. Import it once. */
@Global()
@Module({
  providers: [
    {
      provide: AppHandle,
      useFactory: createHandle,
      inject: [ModulesContainer, LazyModuleLoader],
    },
    {
      provide: Runtime,
      useFactory: startRuntime,
      inject: [
        { token: RATE_LIMIT_OPTIONS, optional: true },
        ModulesContainer,
        ApplicationConfig,
        HttpAdapterHost,
      ],
    },
    {
      provide: 'RateLimitEnforcing',
      useFactory: startEnforcing,
      inject: [Runtime, RateLimiter, AppHandle],
    },
    ...EXPORTED,
  ],
  exports: [AppHandle, Runtime, ...EXPORTED],
})
export class RateLimitModule
  extends ConfigurableModuleClass
  implements OnModuleInit, OnModuleDestroy, OnApplicationShutdown
{
  constructor(
    @Inject(Runtime) private readonly runtime: Runtime,
    @Inject(AppHandle) private readonly app: AppHandle,
  ) {
    super();
  }

  /** Without `redis`, limits are kept in this process's memory. */
  static override forRoot: ForRoot = (options: object = {}): DynamicModule => ({
    module: RateLimitModule,
    // Nest 10 tells modules apart by serialising this. The factory hides a borrowed client from
    // that, and the id keeps a second forRoot from being dropped as a copy of the first.
    providers: [
      { provide: RATE_LIMIT_OPTIONS, useFactory: () => options },
      { provide: 'RateLimitModuleId', useValue: randomUUID() },
    ],
    exports: [RATE_LIMIT_OPTIONS],
  });

  onModuleInit(): void {
    const { registry, host } = this.runtime;
    this.app.prepareForeign();
    for (const { type } of registrationsOf(host.modules)) registry.prepare(type);
  }

  /** The server is still up, and would wait for the requests that are queued here. */
  async onModuleDestroy(): Promise<void> {
    await this.runtime.limiter.stopWaiting();
  }

  onApplicationShutdown(): Promise<void> {
    return this.runtime.close();
  }
}
