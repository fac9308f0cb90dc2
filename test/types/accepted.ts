// All of this must compile under `strict`. It is never run.
import { applyDecorators, type ExecutionContext } from '@nestjs/common';
import { Cluster, Redis } from 'ioredis';
import {
  fromRequest,
  fromUser,
  RateLimit,
  type RateLimiter,
  RateLimitModule,
  type RateLimitModuleOptions,
  type RateLimitRule,
  SkipRateLimit,
} from 'nestjs-ratelimit';
import policies from './policies.json';

interface SendDto {
  phone: string;
  count?: number;
}

const hourly = { max: 20, window: '1h' };
const bucket = { algorithm: 'token-bucket', max: 1, window: '1s', burst: 100 };
const frozen = { key: ['$ip', '$path'], count: 'failures', max: 5, window: '1m' } as const;
const typed: RateLimitRule = { key: (dto: SendDto) => dto.phone, ...hourly };
const several: RateLimitRule[] = [hourly, typed];
const mixed: readonly (RateLimitRule | string)[] = ['search', typed];

const Composed = (max: number) => applyDecorators(RateLimit({ max, window: '1m' }, 'search'));
const Passed = (...rules: RateLimitRule[]) => applyDecorators(RateLimit(...rules), SkipRateLimit());
// With `declaration`, the types of these need a public name.
export const Hourly = () => RateLimit({ key: fromUser((user) => user.id), ...hourly });
export const byTenant = fromUser((user) => user.tenant);

const forMethods: MethodDecorator = RateLimit({ key: (dto: SendDto) => dto.phone, ...hourly });
const forClasses: ClassDecorator = RateLimit(hourly);

@RateLimit({ max: 100, window: '1m' })
@RateLimit('search', { key: (dto: SendDto) => dto.phone, ...hourly })
@SkipRateLimit('api')
@Composed(1)
@forClasses
export class Decorated {
  @RateLimit({ max: 100, window: '1m' })
  @RateLimit({ key: '#dto.phone', max: 1, window: '1m' })
  @RateLimit({ key: (dto: SendDto) => dto.phone, max: 1, window: '1m' })
  @RateLimit({ key: 'everyone', max: 10, window: '10s' })
  @RateLimit({ algorithm: 'token-bucket', key: '$path', max: 1, window: '1s', burst: 100 })
  @RateLimit(
    { key: '#dto.phone', max: 1, window: '1m' },
    { key: '#dto.phone', max: 5, window: '1d' },
    { max: 20, window: '1h' },
  )
  @RateLimit({ key: ['$body.email', '$ip'], max: 5, window: '15m', count: 'failures', block: '1h' })
  @RateLimit({
    name: 'tokens',
    key: '$user.id',
    max: fromUser((user) => user.quota),
    window: '1d',
    cost: 1000,
    finalCost: (reply) => reply.tokens,
  })
  @RateLimit({ algorithm: 'concurrency', key: '$user.tenant', max: 2 })
  @RateLimit({ key: 'partner', max: 10, window: '1s', wait: '5s' })
  @RateLimit('search')
  @SkipRateLimit()
  everyForm(dto: SendDto) {}

  @RateLimit({ key: (request) => request.key, max: 1, window: '1m' })
  @RateLimit({ key: ({ key }) => key, cost: (request, n) => n, max: 1, window: '1m' })
  @RateLimit({ key: [(request) => request.key, '$ip'], skip: async (_, n) => n > 1, ...hourly })
  @RateLimit({ key: (request) => request.key, ...bucket }, 'search', hourly)
  unannotated(request: { key: string }, n: number) {}

  @RateLimit(
    { key: () => 'all', ...hourly },
    { key: (dto: SendDto) => dto.phone, cost: (dto: SendDto) => dto.count, ...hourly },
    { key: (_dto: SendDto, id: number) => id, skip: (dto: { phone: string }) => !dto, ...hourly },
  )
  arities(dto: SendDto, id: number) {}

  @RateLimit({ key: (id?: string) => id, ...hourly })
  optional(id?: string) {}

  @RateLimit({ key: (id: string, page: number) => id + page, ...hourly })
  defaulted(id: string, page = 1) {}

  @RateLimit({ key: (...ids: string[]) => ids.join(), ...hourly })
  variadic(...ids: string[]) {}

  @RateLimit({ key: (dto: SendDto) => dto.phone, ...hourly })
  protected async generic<T extends SendDto>(dto: T) {}

  @RateLimit({
    key: fromRequest((request, context) => request.hostname ?? context.getClass().name),
    max: fromUser(async (user: { quota: number } | undefined) => user?.quota ?? 10),
    skip: fromUser((user, context: ExecutionContext) => user?.admin),
    message: (decision) => ({ wait: decision.retryAfterMs }),
    window: 60_000,
  })
  readers() {}

  @RateLimit(hourly, bucket, frozen, typed)
  @RateLimit(...several)
  @RateLimit('search', ...mixed)
  @RateLimit({ ...bucket, name: 'spread' })
  @RateLimit(policies.upload, policies.login, policies.export)
  @Composed(1)
  @Passed(hourly)
  @forMethods
  held(dto: SendDto) {}

  @RateLimit({ max: process.env.MAX, window: process.env.WINDOW, block: process.env.BLOCK })
  @RateLimit({ max: process.env.MAX ?? 100, window: process.env.WINDOW ?? '1m' })
  fromEnvironment() {}
}

class Settings {
  url = 'redis://localhost';

  createRateLimitOptions(): RateLimitModuleOptions {
    return { redis: this.url };
  }
}

export const modules = [
  RateLimitModule.forRoot(),
  RateLimitModule.forRoot({
    redis: 'redis://localhost',
    prefix: 'myapp',
    policies: { search: { key: '$user.id', max: 30, window: '1m' } },
    global: [{ name: 'api', max: 300, window: '1m' }, 'search'],
    headers: 'x-ratelimit',
    whenRedisFails: 'memory',
    timeout: '250ms',
    clock: () => 0,
    onEvent: (event) => event.type === 'decision' && event.decision.allowed,
    enabled: true,
    message: 'Slow down.',
    ipv6Prefix: 64,
  }),
  RateLimitModule.forRoot({ redis: process.env.REDIS_URL, enabled: process.env.LIMITS }),
  RateLimitModule.forRoot({ redis: { host: 'localhost', port: 6379 }, headers: false }),
  RateLimitModule.forRoot({ redis: new Redis() }),
  RateLimitModule.forRoot({ redis: new Cluster([]) }),
  RateLimitModule.forRoot({ policies, global: ['search', bucket], onEvent: (event) => event.type }),
  RateLimitModule.forRoot({ policies: JSON.parse('{}') }),
  RateLimitModule.forRoot({ policies: { own: { key: (dto) => dto.phone, ...hourly } } }),
  RateLimitModule.forRoot({ global: [{ max: process.env.MAX, window: process.env.WINDOW }] }),
  RateLimitModule.forRootAsync({ useClass: Settings }),
  RateLimitModule.forRootAsync({ useFactory: () => ({ policies }) }),
  RateLimitModule.forRootAsync({
    imports: [],
    inject: [Settings],
    useFactory: async (settings: Settings) => ({
      redis: settings.url,
      headers: 'ietf',
      global: [{ algorithm: 'token-bucket', key: (dto) => dto.phone, max: 1, window: '1s' }],
      onEvent: (event) => event.type,
    }),
  }),
];

export async function byHand(limiter: RateLimiter, name: string, key: string, signal: AbortSignal) {
  const decision = await limiter.consume({ name: 'sms', key, max: 5, window: '1d' });
  await limiter.consume([hourly, { name, key }], { signal });
  await limiter.consume({ name: 'search', key });
  await decision.settle(812);
  await decision.refund();
  await limiter.peek({ name, key });
  await limiter.reset({ name, ip: '192.0.2.1' });
  await limiter.block({ name, key }, '1h');
  await limiter.override({ name, key }, { max: 500, for: '1d' });
  await limiter.override({ name }, null);
  const { allowed, max, remaining, resetMs, retryAfterMs, reason, degraded, limits } = decision;
  return { allowed, max, remaining, resetMs, retryAfterMs, reason, degraded, limits };
}
