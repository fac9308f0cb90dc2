export type { Decision, LimitStatus, RefusalReason } from './core/model/decision.js';
export type { Duration } from './core/input/duration.js';
export { RateLimitConfigError, StoreUnavailableError } from './core/input/errors.js';
export type { RateLimitEvent } from './core/model/events.js';
export type { CallOutcome, PlanLimit, PlanLimits } from './core/model/settings.js';

export * from './nest/decorators.js';
export { RateLimitException } from './nest/transports/exceptions.js';
export type { RateLimitModuleOptions } from './nest/module-options.js';
export { RateLimitExceptionFilter } from './nest/rate-limit.filter.js';
export { RateLimitGuard } from './nest/rate-limit.guard.js';
export { RateLimitInterceptor } from './nest/rate-limit.interceptor.js';
export * from './nest/rate-limit.module.js';
export { type Limit, RateLimiter } from './nest/rate-limiter.js';
export {
  type ContextReader,
  fromProvider,
  fromRequest,
  fromUser,
  inNetworks,
} from './nest/rules/readers.js';
export type { RateLimitDecorator, RateLimitRule } from './nest/rules/rule-options.js';
