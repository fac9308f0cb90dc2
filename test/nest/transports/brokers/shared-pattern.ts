// Handlers that share a pattern, for the suites of the brokers that put events back.
import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Inject, Scope } from '@nestjs/common';
import { Ctx, EventPattern, Payload } from '@nestjs/microservices';
import { RateLimit, RateLimiter, RateLimitException } from 'nestjs-ratelimit';
import { defer } from 'rxjs';

const RULE = { name: 'shared', max: 100, window: '1m' } as const;

/** Where the one refusing handler is refused. An override of `shared` pauses it. */
export const REFUSERS = ['guard', 'arguments', 'handler'] as const;

/** Hides a method's name, as many decorators do. */
const Wrapped: MethodDecorator = (_target, _name, descriptor: PropertyDescriptor) => {
  const method = descriptor.value;
  descriptor.value = function (...args) {
    return method.apply(this, args);
  };
};

export function sharedPattern(
  pattern: string,
  refuser: (typeof REFUSERS)[number],
  done?: (context: any) => void,
) {
  const runs: string[] = [];
  const rule = { ...RULE, wait: '1s', ...(refuser === 'arguments' && { key: '#p0.to' }) } as const;

  @Controller()
  class Limited {
    constructor(@Inject(RateLimiter) private readonly limiter: RateLimiter) {}

    @EventPattern(pattern)
    @(refuser === 'handler' ? () => {} : RateLimit(rule))
    async limited(@Payload() _payload, @Ctx() context) {
      const decision = refuser === 'handler' && (await this.limiter.consume({ ...RULE, key: 'a' }));
      if (decision && !decision.allowed) throw new RateLimitException(decision);
      runs.push('limited');
      done?.(context);
    }
  }

  @Controller()
  class Others {
    @EventPattern(pattern)
    @Wrapped
    plain({ id }) {
      runs.push(`plain ${id}`);
    }

    @EventPattern(pattern)
    stream() {
      return defer(() => sleep(50).then(() => runs.push('stream')));
    }

    /** A second charge would be refused. */
    @EventPattern(pattern)
    @RateLimit({ max: 1, window: '1m', wait: '1s' })
    charged() {
      runs.push('charged');
    }
  }

  /** Has the class and method name of another handler. */
  const Namesake = (() => {
    @Controller({ scope: Scope.REQUEST })
    class Others {
      @EventPattern(pattern)
      plain() {
        runs.push('namesake');
      }
    }
    return Others;
  })();

  return {
    setup: { controllers: [Others, Limited, Namesake] },
    runs,
    pause: async (limiter: RateLimiter) => {
      if (refuser === 'handler') await limiter.peek({ ...RULE, key: 'a' });
      await limiter.override({ name: 'shared' }, { max: 0 });
    },
    resume: (limiter: RateLimiter) => limiter.override({ name: 'shared' }, null),
  };
}

export const EACH_ONCE = ['charged', 'limited', 'namesake', 'plain 0', 'stream'];
