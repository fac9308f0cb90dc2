import {
  type ArgumentsHost,
  Catch,
  type ExceptionFilter,
  Inject,
  type OnModuleInit,
  Optional,
} from '@nestjs/common';
import { AppHandle } from './wiring/app-handle.js';
import { RateLimitException, UndecidedException } from './transports/exceptions.js';
import { showDecision } from './transports/headers.js';
import { keepRefusalCodes } from './transports/graphql.js';
import { transportOfKind } from './transports/index.js';

/** Answers a refusal in the way of its transport. The app's own filters take precedence. */
@Catch(RateLimitException, UndecidedException)
export class RateLimitExceptionFilter implements ExceptionFilter, OnModuleInit {
  constructor(@Optional() @Inject(AppHandle) private readonly app?: AppHandle) {}

  onModuleInit(): void {
    const modules = this.app?.runtime?.host.modules;
    if (modules) keepRefusalCodes(modules);
  }

  catch(exception: RateLimitException | UndecidedException, host: ArgumentsHost): unknown {
    const transport = transportOfKind(host.getType());
    if (!transport) throw exception;
    const response = transport.response(host);
    // One that a provider or the app itself threw has not set its headers yet.
    if (response && exception instanceof RateLimitException) {
      showDecision(response, exception.decision, this.app?.runtime?.options.headers ?? 'false');
    }
    return transport.refuse(exception, host);
  }
}
