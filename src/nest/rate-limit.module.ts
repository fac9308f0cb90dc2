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
import { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import { RateLimitConfigError } from '../core/input/errors.js';
import { AppHandle, wrappersOf } from './wiring/app-handle.js';
import { checkNotRebound } from './wiring/enforceability.js';
import { parseModuleOptions, type RateLimitModuleOptions } from './module-options.js';
import { RateLimitExceptionFilter } from './rate-limit.filter.js';
import { RateLimitGuard } from './rate-limit.guard.js';
import { RateLimitInterceptor } from './rate-limit.interceptor.js';
import { RateLimiter } from './rate-limiter.js';
import type { WidenedRule } from './rules/rule-options.js';
import { Runtime } from './runtime.js';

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

const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } = new ConfigurableModuleBuilder<
  RateLimitModuleOptions | WidenedOptions
>({ moduleName: 'RateLimit', alwaysTransient: true })
  .setClassMethodName('forRoot')
  .setFactoryMethodName('createRateLimitOptions')
  .build();

/** Runs as a provider factory, since Nest has read all enhancers by the time of `onModuleInit`. */
async function startRuntime(
  options: RateLimitModuleOptions | undefined,
  app: AppHandle,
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
  const runtime = await Runtime.start(parseModuleOptions(options), {
    modules,
    config,
    adapterHost,
  });
  try {
    app.start(runtime);
  } catch (error) {
    await runtime.limiter.close();
    throw error;
  }
  // APP_GUARD would come after the app's guards, and APP_FILTER could outrank its filters.
  config.getGlobalGuards().unshift(new RateLimitGuard(app));
  config.getGlobalFilters().unshift(new RateLimitExceptionFilter(app));
  return runtime;
}

const EXPORTED = [RateLimiter, RateLimitGuard, RateLimitInterceptor, RateLimitExceptionFilter];

/** Enforces `@RateLimit` in the whole app, and provides `RateLimiter`. Import it once. */
@Global()
@Module({
  providers: [
    {
      provide: AppHandle,
      useFactory: (modules: ModulesContainer) => new AppHandle(modules),
      inject: [ModulesContainer],
    },
    {
      provide: Runtime,
      useFactory: startRuntime,
      inject: [
        { token: MODULE_OPTIONS_TOKEN, optional: true },
        AppHandle,
        ModulesContainer,
        ApplicationConfig,
        HttpAdapterHost,
      ],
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
      { provide: MODULE_OPTIONS_TOKEN, useFactory: () => options },
      { provide: 'RateLimitModuleId', useValue: randomUUID() },
    ],
  });

  onModuleInit(): void {
    const { registry, host } = this.runtime;
    this.app.prepareForeign();
    for (const { instance, metatype, inject } of wrappersOf(host.modules)) {
      if (inject || !metatype || !instance) continue;
      for (const plan of registry.prepare(metatype as never).plans) {
        checkNotRebound(instance as object, plan);
      }
    }
  }

  /** The server is still up, and would wait for the requests that are queued here. */
  onModuleDestroy(): void {
    this.runtime.limiter.stopWaiting();
  }

  async onApplicationShutdown(): Promise<void> {
    await this.runtime.limiter.close();
    await this.runtime.responder.close();
  }
}
