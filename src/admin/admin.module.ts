import { type DynamicModule, Module } from '@nestjs/common';
import { RateLimitConfigError, within } from '../core/input/errors.js';
import { Runtime } from '../nest/runtime.js';
import { parseAdminOptions, type RateLimitAdminOptions } from './admin-options.js';
import { createController, matchTrailingSlash } from './admin.controller.js';
import { guardCheck } from './guards.js';
import { Operator } from './operator/operator.js';
import { Statistics } from './statistics/statistics.js';

function startStatistics(runtime: Runtime | undefined): Statistics {
  if (runtime) return new Statistics(runtime);
  throw new RateLimitConfigError(
    'RateLimitAdminModule has no limits to show. Import RateLimitModule.forRoot() as well.',
  );
}

/** An app has this module once, at however many paths it serves the page. */
@Module({
  providers: [
    {
      provide: Statistics,
      useFactory: startStatistics,
      inject: [{ token: Runtime, optional: true }],
    },
    {
      provide: Operator,
      useFactory: (statistics: Statistics, runtime: Runtime) => new Operator(runtime, statistics),
      inject: [Statistics, { token: Runtime, optional: true }],
    },
  ],
  exports: [Operator],
})
class RateLimitOperatorModule {}

/** Serves the operator's page and its JSON routes. */
@Module({})
export class RateLimitAdminModule {
  /** Throws if `guards` is missing or empty, since the page can lift every limit. */
  static register(options: RateLimitAdminOptions): DynamicModule {
    const { path, guards, imports } = within('RateLimitAdminModule', () =>
      parseAdminOptions(options),
    );
    const controller = createController(path, guards);
    return {
      module: RateLimitAdminModule,
      imports: [RateLimitOperatorModule, ...imports],
      controllers: [controller],
      providers: [
        guardCheck(guards),
        {
          // The path in this token also keeps Nest 10 from taking two registrations for one.
          provide: `RateLimitAdminRoutes:${path}`,
          useFactory: (runtime?: Runtime) =>
            matchTrailingSlash(controller, runtime?.host.adapterHost.httpAdapter),
          inject: [{ token: Runtime, optional: true }],
        },
      ],
    };
  }
}
