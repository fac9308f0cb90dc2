// All of this must compile under `strict`. It is never run.
import { applyDecorators, type ArgumentsHost, type ExecutionContext } from '@nestjs/common';
import { Cluster, Redis } from 'ioredis';
import {
  type Decision,
  fromProvider,
  fromRequest,
  fromUser,
  inNetworks,
  type PlanLimit,
  type PlanLimits,
  RateLimit,
  RateLimitDecision,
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

class PlansService {
  async limitsOf(org: string): Promise<PlanLimit[]> {
    return [
      { name: org, max: 10, window: '1s' },
      { max: 50_000, period: 'month', anchor: new Date(), notifyAt: [0.8, 1] },
    ];
  }

  inferred() {
    return [
      { max: 10, window: '1s' },
      { max: 1, period: 'month', timeZone: 'UTC' },
    ];
  }

  row(): { id: number; max: bigint; window: string | null; period: string | null } | undefined {
    return undefined;
  }

  maybe(): PlanLimits {
    return null;
  }
}

const daily = { max: 100, period: 'day', timeZone: 'Europe/Berlin' };
const list = [hourly, daily, bucket];
const planned = { key: '$user.org', limits: list };
const matched = { ...daily, match: { method: ['POST'], path: '/posts/*' } };
export const Planned = () =>
  RateLimit({ limits: fromProvider(PlansService, (plans) => plans.maybe()) });

export class WithPlans {
  @RateLimit({
    name: 'plan',
    key: '$user.org',
    limits: fromProvider(PlansService, (plans, user, context) =>
      plans.limitsOf(user.org + context.getType()),
    ),
  })
  @RateLimit({ limits: fromProvider(PlansService, (plans) => plans.inferred()), ...hourly })
  @RateLimit({
    limits: fromProvider(PlansService, (plans) => plans.row()),
    period: 'day',
    wait: '1s',
  })
  @RateLimit({
    limits: fromProvider('PLANS', (plans: PlansService) => plans.maybe()),
    timeZone: 'UTC',
  })
  @RateLimit({ limits: fromUser((user) => (user.pro ? [] : [{ max: 1, period: 'day' }])) })
  @RateLimit({ max: fromProvider(Symbol(), (plans, user) => plans.maxOf(user)), window: '1m' })
  @RateLimit(
    { limits: '$user.limits' },
    { limits: (dto: SendDto) => ({ max: dto.count }), window: '1m' },
  )
  @RateLimit({
    limits: [
      { max: 1, window: '1s' },
      { max: Infinity },
      { name: 'a', max: 9, period: 'month', notifyAt: [1] },
    ],
  })
  @RateLimit(
    { limits: { algorithm: 'concurrency', max: 1 } },
    { limits: [] },
    { limits: list },
    planned,
    daily,
  )
  @RateLimit({ limits: [hourly, daily, { ...bucket, name: 'b' }] })
  @RateLimit({ key: '$user.id', max: 100, period: 'day', timeZone: 'Europe/Berlin' })
  @RateLimit({ max: 100, period: { start: new Date(), end: '2031-01-01T00:00:00Z' } })
  @RateLimit({ key: '$body.email', max: 5, window: '15m', count: ({ status }) => status === 401 })
  @RateLimit({ key: '#dto.phone', normalize: (text) => text.trim(), secret: true, ...hourly })
  @RateLimit({ ...hourly, skip: inNetworks('10.0.0.0/8'), drop: true, prefetch: false })
  @RateLimit({
    ...hourly,
    headers: (decision, context) => ({ Left: decision.remaining, Type: context.getType() }),
    message: async (decision, context) => `${decision.name} ${context.getType()}`,
  })
  chat(dto: SendDto, @RateLimitDecision() decision: Decision) {}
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
  RateLimitModule.forRoot({
    global: [
      {
        name: 'writes',
        match: { method: ['POST', 'PUT'], path: '/posts/*' },
        max: 30,
        window: '1m',
      },
      { match: { except: [{ path: '/health' }] }, limits: [{ max: 1, period: 'day' }] },
    ],
    skip: inNetworks('10.0.0.0/8', ['2001:db8::/32']),
    clientAddress: '$headers.cf-connecting-ip',
    headers: (decision, context) => ({ 'Quota-Left': decision.remaining, Type: context.getType() }),
    message: async (decision, context) => ({ name: decision.name, type: context.getType() }),
    prefetch: false,
  }),
  RateLimitModule.forRoot({ global: [matched, planned], policies: { daily, planned } }),
  RateLimitModule.forRoot({ skip: (context) => context.getType() === 'rpc' }),
  RateLimitModule.forRoot({
    skip: fromUser((user) => user?.admin),
    clientAddress: fromRequest((request) => request.ips[0]),
  }),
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
  await limiter.consume(
    [
      { name, ...hourly },
      { name, key },
    ],
    { signal },
  );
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

export function inFilter(limiter: RateLimiter, host: ArgumentsHost): Promise<Decision> {
  return limiter.enforce({ name: 'unrouted', key: 'all', max: 5, window: '1m' }, host);
}
