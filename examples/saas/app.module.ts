import { type DynamicModule, Logger, Module } from '@nestjs/common';
import {
  type RateLimitEvent,
  RateLimitModule,
  type RateLimitModuleOptions,
} from 'nestjs-ratelimit';
import { ApiController } from './api.controller.js';
import { OrgsService } from './orgs.service.js';

const logger = new Logger('Billing');

/** One instance of the fleet gets each threshold event, so this is the place to send an email. */
function onEvent(event: RateLimitEvent): void {
  if (event.type !== 'threshold') return;
  logger.warn(`${event.key} has used ${event.used} of its ${event.max} calls this month.`);
}

@Module({ controllers: [ApiController], providers: [OrgsService] })
export class AppModule {
  /** `store` says where the counters are kept. Without `redis`, that is in memory. */
  static on(store: RateLimitModuleOptions): DynamicModule {
    const limits = RateLimitModule.forRoot({ prefix: 'saas', headers: 'both', onEvent, ...store });
    return { module: AppModule, imports: [limits] };
  }
}
