import { randomUUID } from 'node:crypto';
import { Controller, Get, Inject, Injectable, Scope } from '@nestjs/common';
import { REQUEST } from '@nestjs/core';
import { EventPattern, MessagePattern } from '@nestjs/microservices';
import {
  fromProvider,
  fromRequest,
  fromUser,
  RateLimit,
  RateLimitException,
} from 'nestjs-ratelimit';
import { fakeClock, startApp, startContext, statuses } from '../../support/apps.js';
import { until } from '../../support/redis.js';
import { gate, onBothStores, onRedis } from '../../support/stores.js';

const once = { max: 1, window: '1m' };

@Injectable()
class Database {
  value: any;
  work = async () => {};
}

const stored = fromProvider(Database, async (database) => database.value);

function routes(rule: object) {
  @Controller()
  class Routes {
    constructor(private readonly database: Database) {}

    @Get()
    @RateLimit(rule as any)
    one() {
      return this.database.work();
    }
  }
  return { controllers: [Routes], providers: [Database] };
}

onBothStores((store) => {
  async function start(rule: object, value?: unknown) {
    const clock = fakeClock();
    const started = await startApp({
      ...routes({ name: 'plan', ...rule }),
      options: { ...store(), clock },
    });
    const database: Database = Object.assign(started.app.get(Database), { value });
    const run = (count: number) => statuses(count, () => started.get('/'));
    return { ...started, clock, database, run };
  }

  it('decides a list that is written in place, all or nothing', async () => {
    const { run, clock } = await start({
      limits: [
        { max: 1, window: '1s' },
        { max: 2, period: 'day' },
      ],
    });
    expect(await run(3)).toEqual([200, 429, 429]);
    clock.advance(1000);
    expect(await run(1)).toEqual([200]);
    clock.advance(1000);
    expect(await run(1)).toEqual([429]);
  });

  it.each<[string, unknown, number[]]>([
    ['nothing, for the limit of the rule', undefined, [200, 429, 429]],
    ['null, for the limit of the rule', null, [200, 429, 429]],
    ['an empty list, for no limit', [], [200, 200, 200]],
    ['Infinity, for no limit', { max: Infinity }, [200, 200, 200]],
    ['a max as text, with the window of the rule', { max: ' 2 ', window: null }, [200, 200, 429]],
    ['a cost', [{ max: 4, cost: 2 }], [200, 200, 429]],
  ])('takes %s', async (_name, value, expected) => {
    expect(await (await start({ ...once, limits: stored }, value)).run(3)).toEqual(expected);
  });

  it('takes max: Infinity in place and from a source', async () => {
    for (const max of [Infinity, stored]) {
      const { get } = await start({ max, window: '1m' }, Infinity);
      const { status, headers } = await get('/');
      expect([status, headers['x-ratelimit-limit']]).toEqual([200, undefined]);
    }
  });

  it('blocks for a limit that brings a block', async () => {
    const { run, clock } = await start({ limits: stored }, { max: 1, window: '1s', block: '1h' });
    expect(await run(2)).toEqual([200, 429]);
    clock.advance(60_000);
    expect(await run(1)).toEqual([429]);
  });

  it('queues for a limit that brings a wait', async () => {
    const { get, app } = await startApp({ ...routes({ limits: stored }), options: store() });
    app.get(Database).value = { max: 1, window: '100ms', wait: '5s' };
    const answers = await Promise.all([get('/'), get('/'), get('/')]);
    expect(answers.map(({ status }) => status)).toEqual([200, 200, 200]);
  });

  it.each<[string, unknown]>([
    ['after guards', stored],
    ['before guards', fromRequest(() => ({ algorithm: 'concurrency', max: 1 }))],
    ['in place', [{ algorithm: 'concurrency', max: 1 }]],
  ])('holds and frees the slot of a concurrency limit that is read %s', async (_name, limits) => {
    const { get, run, database } = await start({ limits }, { algorithm: 'concurrency', max: 1 });
    const work = gate();
    const entered = new Promise<void>(
      (resolve) => (database.work = () => (resolve(), work.pass())),
    );
    const first = get('/');
    await entered;
    expect(await run(1)).toEqual([429]);
    work.open();
    await first;
    expect(await run(2)).toEqual([200, 200]);
  });

  it("applies the rule's count and finalCost to each limit", async () => {
    const limits = [
      { max: 10, window: '1m' },
      { max: 20, period: 'day' },
    ];
    const { run, limiter, database } = await start({
      limits,
      count: 'successes',
      finalCost: Number,
    });
    database.work = async () => '7' as any;
    await run(1);
    database.work = () => Promise.reject(new Error('down'));
    await run(1);
    await limiter.flush();
    const decision = await limiter.peek({ name: 'plan', ip: '127.0.0.1' });
    expect(decision.limits.map(({ used }) => used)).toEqual([7, 7]);
  });

  it("covers all of a key's limits with one block or reset", async () => {
    const { run, limiter } = await start({ limits: stored }, [once, { max: 1, period: 'month' }]);
    const caller = { name: 'plan', ip: '127.0.0.1' };
    expect(await run(2)).toEqual([200, 429]);
    await limiter.reset(caller);
    expect(await run(1)).toEqual([200]);
    await limiter.reset(caller);
    await limiter.block(caller, '1h');
    expect(await run(1)).toEqual([429]);
  });

  it.each<[object, unknown, RegExp]>([
    [{ limits: stored }, undefined, /limits gave nothing/],
    [{ limits: stored }, 'gold', /limits\[0\] is "gold"/],
    [{ limits: stored }, [once, { max: -1, window: '1m' }], /limits\[1\]: max is -1/],
    [{ limits: stored }, { max: null, window: '1m' }, /max is null/],
    [{ limits: stored }, { max: 1, window: '1M' }, /window is "1M"/],
    [{ limits: stored }, { max: 1, period: 'day', timeZone: 'Berlin' }, /timeZone is "Berlin"/],
    [{ limits: stored }, { ...once, wait: '1s', block: '1h' }, /wait .* block/],
    [{ limits: stored }, Array(21).fill(once), /at most 20/],
    [{ ...once, max: stored }, NaN, /max is NaN/],
    [{ ...once, cost: stored }, -0.5, /cost is -0.5/],
    [{ ...once, key: stored }, { id: 1 }, /bad key/],
  ])(
    'answers bad data with a 500 that names the rule and the field (%#)',
    async (rule, value, field) => {
      const { status, body } = await (await start(rule, value)).get('/');
      expect([status, body.message]).toEqual([500, expect.stringMatching(/^Rate limit "plan": /)]);
      expect(body.message).toMatch(field);
    },
  );

  it('limits a provider method by its arguments and a provider', async () => {
    @Injectable()
    class Mailer {
      @RateLimit({ key: '#org.id', limits: '#org.limits' })
      async send(org: object) {}

      @RateLimit({
        limits: fromProvider(Database, (_database, _user, context) => context.getArgs()[0]),
      })
      async sendAll(limit: object) {}
    }
    const { app } = await startContext(store(), { providers: [Mailer, Database] });
    const mailer = app.get(Mailer);
    for (const call of [() => mailer.send({ id: 1, limits: [once] }), () => mailer.sendAll(once)]) {
      await call();
      await expect(call()).rejects.toThrow(RateLimitException);
    }
  });
});

onRedis((store) => {
  it('keeps one quota in a fleet, which an instance that never saw it can read and reset', async () => {
    const thresholds: number[] = [];
    const onEvent = (event) => event.type === 'threshold' && thresholds.push(event.threshold);
    const options = { ...store(), prefix: randomUUID(), clock: fakeClock(), onEvent };
    const startOne = () =>
      startApp({ ...routes({ name: 'plan', key: 'acme', limits: stored }), options });
    const [a, b, idle] = [await startOne(), await startOne(), await startOne()];
    for (const { app } of [a, b]) {
      app.get(Database).value = [
        { name: 'rate', max: 100, window: '1m' },
        { name: 'monthly', max: 10, period: 'month', timeZone: 'Asia/Kolkata', notifyAt: [0.8, 1] },
      ];
    }
    const answers = await Promise.all(Array.from({ length: 30 }, (_, i) => [a, b][i % 2].get('/')));
    expect(answers.filter(({ status }) => status === 200)).toHaveLength(10);
    expect(thresholds.sort()).toEqual([0.8, 1]);
    await Promise.all([a.limiter.flush(), b.limiter.flush()]);
    const acme = { name: 'plan', key: 'acme' };
    expect(await idle.limiter.peek(acme)).toMatchObject({
      name: 'monthly',
      used: 10,
      allowed: false,
    });
    await idle.limiter.reset(acme);
    expect((await idle.limiter.peek(acme)).limits.map(({ used }) => used)).not.toContain(10);
    options.clock.advance(2000);
    await until(async () => (await a.get('/')).status === 200);
  });
});

it("gives a user without limits the rule's own", async () => {
  const signIn = {
    canActivate: (context) => !!(context.switchToHttp().getRequest().user = { id: 1 }),
  };
  const { get } = await startApp({
    ...routes({ ...once, limits: '$user.plan.limits' }),
    configure: (app) => app.useGlobalGuards(signIn),
  });
  expect(await statuses(2, () => get('/'))).toEqual([200, 429]);
});

it('reads key, max, cost and skip from a request-scoped provider behind a text token', async () => {
  @Injectable({ scope: Scope.REQUEST })
  class Tenant {
    constructor(@Inject(REQUEST) readonly request) {}
  }
  const header = (name: string) => fromProvider('TENANT', ({ request }) => request.headers[name]);
  const skip = fromProvider('TENANT', ({ request }) => request.headers.org === 'staff');
  const { controllers } = routes({
    key: header('org'),
    max: header('max'),
    cost: header('cost'),
    skip,
    window: '1m',
  });
  const { get } = await startApp({
    controllers,
    providers: [Database, { provide: 'TENANT', useClass: Tenant }],
  });
  const orgs = ['a', 'a', 'b', 'staff', 'staff'];
  expect(await statuses(5, (i) => get('/', { org: orgs[i], max: '3', cost: '2' }))).toEqual([
    200, 429, 200, 200, 200,
  ]);
});

it('keeps the generated names of 0.1.0, and names the new kinds of rule', async () => {
  const nameOf = async (rule: object) => {
    const names: string[] = [];
    const onEvent = (event) => event.type === 'decision' && names.push(event.rules[0]);
    await (await startApp({ ...routes(rule), options: { onEvent } })).get('/');
    return names[0];
  };
  expect(await nameOf({ ...once, cost: 1, count: 'failures' })).toBe(
    'Routes.one/ip/1m/failures/cost',
  );
  expect(await nameOf({ ...once, key: ['$path', 'v2'], algorithm: 'fixed-window' })).toBe(
    'Routes.one/path+v2/1m/fixed-window',
  );
  expect(await nameOf({ ...once, key: 'partner' })).toBe('partner/1m');
  expect(await nameOf({ ...once, key: fromUser(() => 1) })).toBe('Routes.one/user-mQqUZc/1m');
  expect(await nameOf({ max: 1, period: 'day', count: () => true })).toBe(
    'Routes.one/ip/day/count',
  );
  expect(await nameOf({ limits: [once] })).toBe('Routes.one/ip/limits');
});

describe('the boot stops', () => {
  it.each([
    'window',
    'burst',
    'period',
    'timeZone',
    'anchor',
    'shadow',
    'block',
    'wait',
    'algorithm',
  ])('for a source as %s, and points to limits', async (option) => {
    for (const source of [stored, '$user.plan', () => 1]) {
      await expect(startContext({}, routes({ ...once, [option]: source }))).rejects.toThrow(
        new RegExp(`Routes.one: ${option} cannot be a source.*limits: fromUser`),
      );
    }
  });

  it.each<[object, RegExp]>([
    [{ limits: fromProvider(class Plans {}, () => []) }, /Routes\.one: fromProvider needs Plans/],
    [{ limits: fromProvider(undefined, () => []) }, /token of fromProvider is undefined/],
    [{ limits: fromProvider(Database, 'limitsOf' as any) }, /fromProvider takes a function/],
    [{ limits: 'gold' }, /limits is "gold"/],
    [{ limits: null }, /limits is null/],
    [{ limits: [{ ...once, colour: 'red' }] }, /limits\[0\]: unknown option "colour"/],
    [{ limits: [once, { max: 1 }] }, /limits\[1\]: window is undefined/],
    [{ limits: [{ window: '1m' }] }, /limits\[0\]: max is undefined/],
    [{ limits: [{ ...once, max: stored }] }, /limits\[0\]: max cannot be a source/],
    [{ ...once, period: 'day' }, /period takes the place of window/],
  ])('for rule %#', async (rule, message) => {
    await expect(startContext({}, routes(rule))).rejects.toThrow(message);
  });

  it('for an unknown provider or a bad list in a policy that nothing uses', async () => {
    const unknown = { policies: { plan: { limits: fromProvider('PLANS', () => []) } } };
    await expect(startContext(unknown)).rejects.toThrow(
      /Policy "plan": fromProvider needs "PLANS"/,
    );
    const bad = { policies: { plan: { limits: [{ max: 1 }] } } };
    await expect(startContext(bad)).rejects.toThrow(/Policy "plan": limits\[0\]/);
  });
});

describe('a rule on an event handler', () => {
  const policies = { losing: once, dropping: { ...once, drop: true } };

  function boot(onClass: any[], onEvent: any[], onMessage: any[] = []) {
    const limit = (rules: any[]): any => (rules.length > 0 ? RateLimit(...rules) : () => {});
    @Controller()
    @limit(onClass)
    class Consumer {
      @EventPattern('created')
      @limit(onEvent)
      created() {}

      @MessagePattern('ask')
      @limit(onMessage)
      ask() {}
    }
    return startContext({ policies }, { controllers: [Consumer], providers: [Database] });
  }

  it.each<any>([
    [once],
    [{ ...once, drop: false }],
    [{ algorithm: 'concurrency', max: 1 }],
    ['losing'],
    [{ limits: stored }],
    [
      {
        limits: [
          { ...once, wait: '1s' },
          { max: 1, window: '1h' },
        ],
      },
    ],
    [{ shadow: true, limits: [{ ...once, shadow: false }] }],
  ])('stops the boot with both remedies (%#)', async (rule) => {
    const remedies = /^Consumer\.created: .*wait: '1m'.*drop: true/;
    await expect(boot([], [{ ...once, wait: '1s' }, rule])).rejects.toThrow(remedies);
    await expect(boot([rule], [])).rejects.toThrow(remedies);
  });

  it.each<any>([
    [{ ...once, wait: '1s' }],
    [{ ...once, drop: true }],
    [{ ...once, shadow: true }],
    [{ ...once, max: Infinity }],
    ['dropping'],
    [{ limits: stored, wait: '1s' }],
    [
      {
        limits: [
          { ...once, wait: '1s' },
          { max: 1, window: '1h', shadow: true },
        ],
      },
    ],
  ])('boots if it cannot lose an event unawares (%#)', async (rule) => {
    await expect(boot([], [rule])).resolves.toBeDefined();
    await expect(boot([rule], [])).resolves.toBeDefined();
  });

  it('is the only place for drop, though a policy may have it anywhere', async () => {
    const message = /drop applies only to an event handler/;
    await expect(boot([], [], [policies.dropping])).rejects.toThrow(message);
    await expect(startContext({}, routes(policies.dropping))).rejects.toThrow(message);
    await expect(startContext({ global: [policies.dropping] })).rejects.toThrow(message);
    await expect(boot([], [], ['dropping'])).resolves.toBeDefined();
  });
});
