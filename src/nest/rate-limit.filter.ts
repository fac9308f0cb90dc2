import {
  type ArgumentsHost,
  Catch,
  type ExceptionFilter,
  Inject,
  type OnModuleInit,
  Optional,
} from '@nestjs/common';
import { HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import { checkAdapter } from './internals/adapters.js';
import { RateLimitException, type Refusal, UndecidedException } from './transports/exceptions.js';
import { keepRefusalCodes } from './transports/graphql.js';
import { transportOf } from './transports/index.js';

/**
 * Answers a refusal in the way of its transport. The app's own filters take precedence, and get the
 * same headers, since `Responder` sets those before any filter runs.
 */
@Catch(RateLimitException, UndecidedException)
export class RateLimitExceptionFilter implements ExceptionFilter, OnModuleInit {
  constructor(
    @Optional() @Inject(ModulesContainer) private readonly modules?: ModulesContainer,
    @Optional() @Inject(HttpAdapterHost) private readonly adapterHost?: HttpAdapterHost,
  ) {}

  /** Runs once the app has its HTTP adapter, and before GraphQL starts. */
  onModuleInit(): void {
    if (!this.modules || !this.adapterHost) return;
    checkAdapter(this.modules, this.adapterHost);
    keepRefusalCodes(this.modules);
  }

  catch(exception: Refusal, host: ArgumentsHost): unknown {
    const transport = transportOf(host);
    if (!transport) throw exception;
    return transport.refuse(exception, host);
  }
}
