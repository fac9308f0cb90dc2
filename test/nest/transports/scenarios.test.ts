import {
  type CanActivate,
  Inject,
  Injectable,
  ParseIntPipe,
  Scope,
  UseGuards,
  UsePipes,
  ValidationPipe,
} from '@nestjs/common';
import { Transport } from '@nestjs/microservices';
import { RateLimit, RateLimiter, SkipRateLimit } from 'nestjs-ratelimit';
import { concat, NEVER, of } from 'rxjs';
import { fakeClock } from '../../support/apps.js';
import { describeWithRedis, HOST, until, useRedis } from '../../support/redis.js';
import { gate } from '../../support/stores.js';
import { HTTP_KITS, type Kit, messageKit, OTHER_KITS } from './kits.js';

const OK = { value: { text: 'ok' } };
const ok = () => ({ text: 'ok' });

function scenarios(kit: Kit, storeOptions: () => object) {
  const { Host, Handler, Input } = kit;
  const refused = (retryAfter: number) => ({ error: kit.refusal(retryAfter) });

  async function start(host, setup = {}) {
    const clock = fakeClock();
    const queue = { depth: 0 };
    const onEvent = (event) => event.type === 'queue' && (queue.depth = event.depth);
    const options = { clock, onEvent, ...storeOptions() };
    return { ...(await kit.start(host, { ...setup, options })), clock, queue };
  }

  /** Takes any token but 'wrong' for the user's id. */
  function authGuard() {
    const guard = {
      checked: 0,
      async canActivate(context) {
        guard.checked++;
        const { token } = kit.inputOf(context);
        kit.userHolder(context).user = { id: token };
        return token !== 'wrong';
      },
    };
    return guard satisfies CanActivate;
  }

  test('the default key refuses in the native shape, logs nothing, and recovers', async () => {
    @Host()
    class Handlers {
      @Handler() @RateLimit({ max: 2, window: '1m' }) one() {
        return ok();
      }
      @Handler() two() {
        return ok();
      }
    }
    const { call, clock, logs } = await start(Handlers);
    const logged = logs.length;
    expect([await call('one'), await call('one')]).toEqual([OK, OK]);
    clock.advance(48_000);
    expect(await call('one')).toMatchObject(refused(12));
    expect(await call('two')).toEqual(OK);
    clock.advance(12_000);
    expect(await call('one')).toEqual(OK);
    expect(logs.slice(logged)).toEqual([]);
  });

  test('an argument key is read after pipes, and the handler gets only its arguments', async () => {
    @Host()
    class Handlers {
      @Handler()
      @RateLimit({ key: '#id', max: 1, window: '1m' })
      one(@Input('id', ParseIntPipe) id: number) {
        // eslint-disable-next-line prefer-rest-params
        return { text: JSON.stringify([...arguments]) };
      }
    }
    const { call } = await start(Handlers);
    expect(await call('one', { id: '007' })).toEqual({ value: { text: '[7]' } });
    expect(await call('one', { id: '7' })).toMatchObject(refused(60));
    expect(await call('one', { id: '8' })).toEqual({ value: { text: '[8]' } });
  });

  test('pipes for all arguments see only those that the handler declares', async () => {
    const textOnly = { transform: (value) => value.trim() };
    @Host()
    class Handlers {
      @Handler()
      @UsePipes(textOnly)
      @RateLimit({ key: '#id', max: 1, window: '1m' })
      one(@Input('id') id: string) {
        return ok();
      }
    }
    const strict = new ValidationPipe({ transform: true, validateCustomDecorators: true });
    const { call } = await start(Handlers, { configure: (app) => app.useGlobalPipes(strict) });
    expect(await call('one', { id: ' a ' })).toEqual(OK);
    expect(await call('one', { id: 'a' })).toMatchObject(refused(60));
  });

  test('a $body key is one budget for all connections that send it', async () => {
    @Host()
    class Handlers {
      @Handler() @RateLimit({ key: '$body.id', max: 1, window: '1m' }) one() {
        return ok();
      }
    }
    const { call } = await start(Handlers);
    expect(await call('one', { id: 'ann' })).toEqual(OK);
    expect(await call('one', { id: ' ANN' })).toMatchObject(refused(60));
    expect(await call('one', { id: 'bob' })).toEqual(OK);
  });

  test('a $user key is read after guards', async () => {
    @Host()
    @UseGuards(authGuard())
    class Handlers {
      @Handler() @RateLimit({ key: '$user.id', max: 1, window: '1m' }) one() {
        return ok();
      }
    }
    const { call } = await start(Handlers);
    expect(await call('one', { token: 'ann' })).toEqual(OK);
    expect(await call('one', { token: 'ann' })).toMatchObject(refused(60));
    expect(await call('one', { token: 'bob' })).toEqual(OK);
  });

  test('a class rule covers each handler that does not skip it', async () => {
    @Host()
    @RateLimit({ max: 1, window: '1m' })
    class Handlers {
      @Handler() one() {
        return ok();
      }
      @Handler() two() {
        return ok();
      }
      @Handler() @SkipRateLimit() three() {
        return ok();
      }
    }
    const { call } = await start(Handlers);
    for (const name of ['one', 'two', 'three', 'three']) expect(await call(name)).toEqual(OK);
    for (const name of ['one', 'two']) expect(await call(name)).toMatchObject(refused(60));
  });

  test('several rules are all or nothing', async () => {
    @Host()
    class Handlers {
      @Handler()
      @RateLimit({ key: '#id', max: 1, window: '1m' }, { max: 2, window: '1h' })
      one(@Input('id') id: string) {
        return ok();
      }
    }
    const { call } = await start(Handlers);
    expect(await call('one', { id: 'a' })).toEqual(OK);
    expect(await call('one', { id: 'a' })).toMatchObject(refused(60));
    expect(await call('one', { id: 'b' })).toEqual(OK);
    expect(await call('one', { id: 'c' })).toMatchObject(refused(3600));
  });

  test.each(['class', 'global'])('calls that a %s guard rejects are counted', async (level) => {
    const guard = authGuard();
    @Host()
    @UseGuards(...(level === 'class' ? [guard] : []))
    class Handlers {
      @Handler() @RateLimit({ max: 2, window: '1m' }) one() {
        return ok();
      }
    }
    const providers = level === 'global' ? [{ provide: 'APP_GUARD', useValue: guard }] : [];
    const { call } = await start(Handlers, { providers });
    for (let i = 0; i < 2; i++) await call('one', { token: 'wrong' });
    expect(await call('one', { token: 'ann' })).toMatchObject(refused(60));
    expect(guard.checked).toBe(2);
  });

  test.each([
    ['the handler throws', { id: 'wrong', token: 'ann' }],
    ['a guard rejects', { token: 'wrong' }],
  ])('failures alone count and lead to a block when %s', async (_how, wrong) => {
    @Host()
    class Handlers {
      @Handler()
      @UseGuards(authGuard())
      @RateLimit({ max: 2, window: '1m', count: 'failures', block: '1h' })
      one(@Input('id') id: string) {
        if (id === 'wrong') throw new Error('Wrong password.');
        return ok();
      }
    }
    const { call, clock } = await start(Handlers);
    for (let i = 0; i < 3; i++) expect(await call('one', { token: 'ann' })).toEqual(OK);
    for (let i = 0; i < 2; i++) expect(await call('one', wrong)).toHaveProperty('error');
    expect(await call('one', { token: 'ann' })).toMatchObject(refused(3600));
    clock.advance(600_000);
    expect(await call('one', { token: 'ann' })).toMatchObject(refused(3000));
    clock.advance(3_000_000);
    expect(await call('one', { token: 'ann' })).toEqual(OK);
  });

  test('finalCost corrects the charge, down and up', async () => {
    @Host()
    class Handlers {
      @Handler()
      @RateLimit({ max: 100, window: '1m', cost: 60, finalCost: (reply) => reply.tokens })
      async one(@Input('id', ParseIntPipe) tokens: number) {
        return { text: 'ok', tokens };
      }
    }
    const { call } = await start(Handlers);
    for (const id of ['10', '10', '80']) expect(await call('one', { id })).toMatchObject(OK);
    expect(await call('one', { id: '1' })).toMatchObject(refused(60));
  });

  test('a slot is held while the handler runs, even if the caller hangs up', async () => {
    const work = gate();
    @Host()
    class Handlers {
      @Handler()
      @RateLimit({ algorithm: 'concurrency', max: 2 })
      one() {
        return work.pass().then(ok);
      }
    }
    const { call } = await start(Handlers);
    const leaver = new AbortController();
    call('one', {}, leaver.signal).catch(() => {});
    const stayer = call('one');
    await until(() => work.entered === 2);
    leaver.abort();
    for (let i = 0; i < 2; i++) expect(await call('one')).toHaveProperty('error');
    expect(work.entered).toBe(2);
    work.open();
    expect(await stayer).toEqual(OK);
    for (let i = 0; i < 3; i++) expect(await call('one')).toEqual(OK);
  });

  async function startQueue() {
    const served: string[] = [];
    @Host()
    class Handlers {
      @Handler()
      @RateLimit({ max: 1, window: '10s', wait: '1m' })
      one(@Input('id') id: string) {
        served.push(id);
        return ok();
      }
    }
    const app = await start(Handlers);
    await app.call('one', { id: 'first' });
    return { ...app, served };
  }

  test('a call that may wait is served when there is room', async () => {
    const { call, clock, queue, served } = await startQueue();
    const waiter = call('one', { id: 'waiter' });
    await until(() => queue.depth === 1);
    expect(served).toEqual(['first']);
    clock.advance(10_000);
    expect(await waiter).toEqual(OK);
  });

  // A broker does not say when a sender has gone.
  if (kit.name !== 'redis') {
    test('a caller that hangs up leaves the queue and spends nothing', async () => {
      const { call, clock, queue, served, logs } = await startQueue();
      const [leaver, logged] = [new AbortController(), logs.length];
      call('one', { id: 'leaver' }, leaver.signal).catch(() => {});
      await until(() => queue.depth === 1);
      leaver.abort();
      await until(() => queue.depth === 0);
      clock.advance(10_000);
      expect(await call('one', { id: 'next' })).toEqual(OK);
      expect(served).toEqual(['first', 'next']);
      expect(logs.slice(logged)).toEqual([]);
    });
  }

  test('a list as key is a bad request, before guards and after pipes', async () => {
    @Host()
    class Handlers {
      @Handler() @RateLimit({ key: '$body.tags', max: 9, window: '1m' }) one() {
        return ok();
      }
      @Handler() @RateLimit({ key: '#tags', max: 9, window: '1m' }) two(@Input('tags') tags) {
        return ok();
      }
    }
    const { call } = await start(Handlers);
    for (const name of ['one', 'two']) {
      expect(await call(name, { tags: ['a', 'x'] })).toMatchObject({ error: kit.badRequest });
    }
  });

  test("a provider's refusal passes through a handler without rules", async () => {
    @Injectable()
    class Partner {
      @RateLimit({ max: 1, window: '1m' }) async ask() {
        return ok();
      }
    }
    @Host()
    class Handlers {
      @Inject(Partner) partner: Partner;
      @Handler() one() {
        return this.partner.ask();
      }
    }
    const { call } = await start(Handlers, { providers: [Partner] });
    expect(await call('one')).toEqual(OK);
    expect(await call('one')).toMatchObject(refused(60));
  });

  test("a guard of the app's own refuses through enforce, with an async message", async () => {
    const message = async (_decision, context) => `No more for ${kit.inputOf(context).id}.`;
    @Injectable()
    class OwnGuard {
      @Inject(RateLimiter) limiter: RateLimiter;
      async canActivate(context) {
        const limit = { name: 'own', key: kit.inputOf(context).id, max: 1, window: '1m', message };
        return (await this.limiter.enforce(limit, context)).allowed;
      }
    }
    @Host()
    class Handlers {
      @Handler() @UseGuards(OwnGuard) one() {
        return ok();
      }
    }
    const { call } = await start(Handlers);
    expect(await call('one', { id: 'ann' })).toEqual(OK);
    expect(JSON.stringify(await call('one', { id: 'ann' }))).toContain('No more for ann.');
    expect(await call('one', { id: 'bob' })).toEqual(OK);
  });

  if (['socket.io', 'ws', 'tcp'].includes(kit.name)) {
    test('a reply that never ends frees its slot when the caller hangs up', async () => {
      @Host()
      class Handlers {
        @Handler() @RateLimit({ algorithm: 'concurrency', max: 1 }) one() {
          return concat(of(ok()), NEVER);
        }
      }
      const { call } = await start(Handlers);
      const leaver = new AbortController();
      expect(await call('one', {}, leaver.signal)).toEqual(OK);
      expect(await call('one')).toHaveProperty('error');
      leaver.abort();
      await until(async () => (await call('one')).value);
    });
  }

  test('a block starts after a failure whose caller has hung up', async () => {
    const work = gate();
    @Host()
    class Handlers {
      @Handler()
      @RateLimit({ max: 1, window: '1m', count: 'failures', block: '1h' })
      one() {
        return work.pass().then(() => new Promise((_, reject) => reject(new Error('Wrong.'))));
      }
    }
    const { call } = await start(Handlers);
    const leaver = new AbortController();
    call('one', {}, leaver.signal).catch(() => {});
    await until(() => work.entered === 1);
    leaver.abort();
    work.open();
    await until(async () => /"3600"|:3600\b/.test(JSON.stringify(await call('one'))));
    expect(await call('one')).toMatchObject(refused(3600));
  });

  test('a request-scoped class is limited at each point', async () => {
    @Injectable({ scope: Scope.REQUEST })
    class PerRequest {}
    @Host()
    @UseGuards(authGuard())
    class Handlers {
      @Inject(PerRequest) dependency: PerRequest;
      @Handler()
      @RateLimit({ max: 4, window: '1d' })
      @RateLimit({ key: '$user.id', max: 1, window: '1h' })
      @RateLimit({ key: '#id', max: 1, window: '1m' })
      one(@Input('id') id: string) {
        return ok();
      }
    }
    const { call } = await start(Handlers, { providers: [PerRequest] });
    expect(await call('one', { token: 'ann', id: 'a' })).toEqual(OK);
    expect(await call('one', { token: 'bob', id: 'a' })).toMatchObject(refused(60));
    expect(await call('one', { token: 'ann', id: 'b' })).toMatchObject(refused(3600));
    expect(await call('one', { token: 'cat', id: 'c' })).toEqual(OK);
    expect(await call('one', { token: 'dan', id: 'd' })).toMatchObject(refused(86_400));
  });
}

const KITS = [...HTTP_KITS, ...OTHER_KITS];

describe.each(KITS)('$name, counting in memory', (kit) => scenarios(kit, () => ({})));

describeWithRedis('with a Redis server', () => {
  const redis = useRedis();
  const broker = messageKit('redis', () => ({
    transport: Transport.REDIS,
    options: { host: HOST, port: redis.server.port },
  }));
  describe.each([...KITS, broker])('$name, counting in Redis', (kit) =>
    scenarios(kit, () => ({ redis: redis.url, timeout: '10s' })),
  );
});
