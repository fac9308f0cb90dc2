import { jest } from '@jest/globals';
import {
  ServiceUnavailableException,
  UnauthorizedException,
  UseGuards,
  UseInterceptors,
  UsePipes,
} from '@nestjs/common';
import { RpcException } from '@nestjs/microservices';
import { RateLimit, RateLimitDecision, RateLimiter, SkipRateLimit } from 'nestjs-ratelimit';
import { of, timer, map } from 'rxjs';
import { afterTest, fakeClock } from '../../support/apps.js';
import { until } from '../../support/redis.js';
import { HTTP_KITS, OTHER_KITS } from '../transports/kits.js';

const OK = { value: { text: 'ok' } };
const ok = () => ({ text: 'ok' });
const MINUTE = { max: 1, window: '1m' };

describe.each([...HTTP_KITS, ...OTHER_KITS])('on $name', (kit) => {
  const { Host, Handler, Input } = kit;
  const REFUSED = { error: kit.refusal(60) };
  const auth = {
    canActivate(context) {
      const { token } = kit.inputOf(context);
      kit.userHolder(context).user = { id: token };
      return token !== 'wrong';
    },
  };

  async function start(host, options = {}) {
    let limiter: RateLimiter;
    const providers = [
      { provide: 'probe', inject: [RateLimiter], useFactory: (it) => (limiter = it) },
    ];
    const app = await kit.start(host, { providers, options: { clock: fakeClock(), ...options } });
    const used = async (name: string) => (await limiter.peek({ name, key: 'all' })).used;
    return { ...app, limiter, used };
  }

  test('every kind of rule asks RateLimiter.consume, and obeys a bare answer', async () => {
    @Host()
    class Handlers {
      @Handler()
      @UseGuards(auth)
      @RateLimit({ name: 'request', ...MINUTE, count: 'failures' })
      @RateLimit({ name: 'user', key: '$user.id', algorithm: 'concurrency', max: 1 })
      @RateLimit({ name: 'argument', key: '#id', ...MINUTE, finalCost: () => 5 })
      async one(@Input('id') id, @RateLimitDecision() decision) {
        await decision.settle(1);
        return ok();
      }
    }
    const { call, limiter } = await start(Handlers);
    const consume = jest.spyOn(limiter, 'consume');
    const input = { id: 'a', token: 'ann' };
    expect([await call('one', input), await call('one', input)]).toMatchObject([OK, REFUSED]);
    const asked = consume.mock.calls.slice(0, 3).map(([[{ name, key }]]: any) => [name, key]);
    expect(asked).toEqual([
      ['request', expect.any(String)],
      ['user', 'ann'],
      ['argument', 'a'],
    ]);

    consume.mockResolvedValue({ allowed: true } as never);
    expect(await call('one', input)).toEqual(OK);
    consume.mockResolvedValue({ allowed: false } as never);
    const { error } = await call('one', { id: 'fresh', token: 'bob' });
    expect(JSON.stringify(error)).toContain('Too many requests');
  });

  test('a class interceptor that answers from a cache hides no $user rule, and keeps no slot', async () => {
    @Host()
    @UseGuards(auth)
    @UseInterceptors({ intercept: () => of(ok()) })
    class Handlers {
      @Handler()
      @RateLimit({ key: '$user.id', max: 2, window: '1m' })
      @RateLimit({ name: 'slot', key: 'all', algorithm: 'concurrency', max: 1 })
      one() {}
    }
    const { call, used } = await start(Handlers);
    const ask = () => call('one', { token: 'ann' });
    expect([await ask(), await ask(), await ask()]).toMatchObject([OK, OK, REFUSED]);
    expect(await used('slot')).toBe(0);
  });

  test('count as a function sees the status, the result and the error', async () => {
    const seen = [];
    const errors = { denied: new UnauthorizedException(), down: new ServiceUnavailableException() };
    const count = async (outcome) => (seen.push(outcome), outcome.status === 401);
    @Host()
    class Handlers {
      @Handler()
      @UseGuards(auth)
      @RateLimit({ name: 'login', key: 'all', max: 9, window: '1m', count })
      one(@Input('id') id) {
        if (errors[id]) throw errors[id];
        return ok();
      }
    }
    const { call, used, limiter } = await start(Handlers);
    for (const input of [{ id: 'a' }, { id: 'denied' }, { id: 'down' }, { token: 'wrong' }]) {
      await call('one', input);
    }
    await limiter.flush();
    expect(seen).toEqual([
      { status: HTTP_KITS.includes(kit) ? 201 : 200, result: ok(), error: undefined },
      { status: 401, result: undefined, error: errors.denied },
      { status: 503, result: undefined, error: errors.down },
      { status: 403, result: undefined, error: expect.any(Error) },
    ]);
    expect(await used('login')).toBe(1);
  });

  test('@RateLimitDecision() has all rules, passes no pipe, and settles after the answer', async () => {
    let given;
    @Host()
    class Handlers {
      @Handler()
      @UsePipes({ transform: (value) => JSON.parse(JSON.stringify(value)) })
      @RateLimit({ name: 'calls', key: 'all', max: 5, window: '1m' })
      @RateLimit(
        { name: 'tokens', key: () => 'all', max: 1000, window: '1m', cost: 100 },
        { name: 'slot', key: 'all', algorithm: 'concurrency', max: 9 },
      )
      one(@RateLimitDecision() decision, @Input('id') id) {
        given = decision;
        return { text: id };
      }
    }
    const { call, used } = await start(Handlers);
    expect(await call('one', { id: 'ok' })).toEqual(OK);
    expect(given).toMatchObject({ allowed: true, name: 'calls', remaining: 4 });
    expect(given.limits.map(({ name }) => name)).toEqual(['calls', 'tokens', 'slot']);
    await until(async () => (await used('slot')) === 0);
    await given.settle(700);
    expect([await used('calls'), await used('tokens')]).toEqual([1, 700]);
  });

  test.each([true, false])(
    'without a rule that applies, the decision is unlimited (enabled: %s)',
    async (enabled) => {
      const given = [];
      @Host()
      class Handlers {
        @Handler() @RateLimit({ ...MINUTE, skip: () => true }) one(@RateLimitDecision() decision) {
          return (given.push(decision), ok());
        }
        @Handler() @SkipRateLimit() two(@RateLimitDecision() decision) {
          return (given.push(decision), ok());
        }
      }
      const { call } = await start(Handlers, { enabled });
      expect([await call('one'), await call('two')]).toEqual([OK, OK]);
      const unlimited = { allowed: true, remaining: Infinity, limits: [] };
      expect(given).toMatchObject([unlimited, unlimited]);
      await given[0].settle(5);
    },
  );

  test('a concurrency limit that comes with the call is freed at its end', async () => {
    const limits = [{ algorithm: 'concurrency', max: 1 }];
    @Host()
    class Handlers {
      @Handler() @RateLimit({ name: 'plan', key: 'all', limits: () => limits } as any) one() {
        return ok();
      }
    }
    const { call } = await start(Handlers);
    expect([await call('one'), await call('one'), await call('one')]).toEqual([OK, OK, OK]);
  });

  test('a caller that leaves an endless Observable frees its slot', async () => {
    let values = 0;
    let isOver = false;
    afterTest(() => (isOver = true));
    @Host()
    class Handlers {
      @Handler() @RateLimit({ name: 'slot', key: 'all', algorithm: 'concurrency', max: 1 }) one() {
        return timer(0, 10).pipe(
          map(() => {
            if (isOver) throw new RpcException('over');
            return (values++, ok());
          }),
        );
      }
    }
    const { call, used } = await start(Handlers);
    const client = new AbortController();
    const reply = call('one', {}, client.signal).catch(() => {});
    await until(() => values > 0);
    client.abort();
    void reply;
    await until(async () => (await used('slot')) === 0);
    expect(await used('slot')).toBe(0);
  });
});
