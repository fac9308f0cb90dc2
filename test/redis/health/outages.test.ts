import { setTimeout as sleep } from 'node:timers/promises';
import { jest } from '@jest/globals';
import { Controller, Get } from '@nestjs/common';
import { Redis } from 'ioredis';
import { Redis as Redis6 } from 'ioredis6';
import { RateLimit, StoreUnavailableError } from 'nestjs-ratelimit';
import { fakeClock, startApp, statuses } from '../../support/apps.js';
import { describeWithRedis, freePort, HOST, until } from '../../support/redis.js';
import {
  borrow,
  CLIENTS,
  limit,
  proxyTo,
  SLACK_MS,
  startOn,
  startRedis,
  timed,
} from '../../support/faults.js';

const DOWN_AND_UP = ['store-down', 'store-up'];
const TIMEOUT_MS = 400;

/** One app for each kind of client, so that they all live through the same outage. */
async function startFleet(url: string, options = {}) {
  const apps = [];
  for (const [kind, client] of Object.entries(CLIENTS)) {
    apps.push({ kind, ...(await startOn(client(url), options)) });
  }
  return (check: (app: (typeof apps)[number]) => Promise<unknown>) =>
    Promise.all(
      apps.map((app) =>
        check(app).catch((error) => {
          error.message = `${app.kind}: ${error.message}`;
          throw error;
        }),
      ),
    );
}

describeWithRedis('an outage, with every kind of client', () => {
  const FAULTS: Record<string, (server: any, proxy: any) => Promise<() => unknown>> = {
    killed: async (server) => (await server.kill(), () => server.restart()),
    frozen: async (server) => (server.freeze(), () => server.thaw()),
    'cut off, leaving dead sockets': async (_, proxy) => (proxy.partition(), proxy.heal),
    'out of memory': async ({ admin }) => {
      await admin.config('SET', 'maxmemory', '1');
      return () => admin.config('SET', 'maxmemory', '0');
    },
    'a read-only replica': async ({ admin }) => {
      await admin.replicaof(HOST, await freePort());
      return () => admin.replicaof('NO', 'ONE');
    },
  };

  it.each(Object.keys(FAULTS))('answers in time and recovers when Redis is %s', async (fault) => {
    const server = await startRedis();
    const proxy = await proxyTo(server);
    const url = fault.startsWith('cut') ? proxy.url : server.url;
    const each = await startFleet(url, { timeout: TIMEOUT_MS });
    await each(async ({ limiter, outcomes }) => {
      expect(await outcomes(2, limit('spent', 2))).toEqual([true, true]);
      await limiter.block({ name: 'calls', key: 'blocked' }, '1h');
    });

    const repair = await FAULTS[fault](server, proxy);
    await each(async ({ limiter, outcomes }) => {
      const [first, firstMs] = await timed(() => limiter.consume(limit('new', 3)));
      expect(first).toMatchObject({ allowed: true, degraded: true });
      expect(firstMs).toBeLessThan(TIMEOUT_MS + SLACK_MS);
      const [rest, restMs] = await timed(() => outcomes(4, limit('new', 3)));
      expect(rest).toEqual([true, true, false, false]);
      expect(restMs).toBeLessThan(TIMEOUT_MS);
      await sleep(500);
      expect(await limiter.consume(limit('spent', 2))).toMatchObject({ reason: 'limit' });
      expect(await limiter.consume(limit('blocked'))).toMatchObject({ reason: 'blocked' });
    });

    await repair();
    const lines: string[][] = [];
    await each(async ({ limiter, recovery, outageTypes, logs }) => {
      await recovery();
      expect(await limiter.consume(limit('later'))).toMatchObject({
        degraded: false,
        remaining: 4,
      });
      // Each admitted call is charged once, except for one whose fate cannot be known.
      const { used } = await limiter.peek(limit('new', 3));
      expect(used).toBe(fault.startsWith('cut') ? 2 : 3);
      expect(outageTypes()).toEqual(DOWN_AND_UP);
      lines.push(logs);
    });
    // Nest has one logger for all the apps of a process.
    const topics = lines.flat().map((line) => /unavailable|is back/.exec(line)?.[0]);
    expect(topics.sort()).toEqual(
      ['is back', 'unavailable'].flatMap((topic) => lines.map(() => topic)),
    );
  });

  it('boots while Redis is down, and uses it once it is up', async () => {
    const server = await startRedis();
    await server.kill();
    const each = await startFleet(server.url);
    await each(async ({ outcomes }) =>
      expect(await outcomes(2, limit('a', 1))).toEqual([true, false]),
    );
    await server.restart();
    await each(async ({ recovery, outageTypes, outages }) => {
      await recovery();
      expect(outageTypes()).toEqual(DOWN_AND_UP);
      expect(outages[0].reason).toMatch(/ECONNREFUSED/);
    });
  });

  it('charges and refunds once when a reply is lost', async () => {
    const server = await startRedis();
    const proxy = await proxyTo(server);
    for (const [i, client] of Object.values(CLIENTS).entries()) {
      const { limiter, recovery } = await startOn(client(proxy.url), { clock: fakeClock() });
      const ten = limit('victim', 10, { name: 'fixed', algorithm: 'fixed-window' });
      const refundable = await limiter.consume(ten);
      const remaining = async () => {
        await recovery();
        return (await limiter.peek(ten)).remaining;
      };
      proxy.loseReplyTo('victim');
      expect((await limiter.consume(ten)).degraded).toBe(true);
      expect(await remaining()).toBe(8);
      proxy.loseReplyTo('victim');
      await refundable.refund();
      expect(await remaining()).toBe(9);
      expect(proxy.repliesLost).toBe(2 * (i + 1));
    }
  });

  it('charges once after SCRIPT FLUSH, without an outage', async () => {
    const server = await startRedis();
    const each = await startFleet(server.url);
    for (const remaining of [40, 30]) {
      await server.admin.script('FLUSH');
      await each(async ({ limiter, outages }) => {
        await Promise.all(Array.from({ length: 10 }, () => limiter.consume(limit('a', 50))));
        expect(await limiter.peek(limit('a', 50))).toMatchObject({ remaining, degraded: false });
        expect(outages).toEqual([]);
      });
    }
  });

  it('recovers from a long outage, however far the client has backed off', async () => {
    const server = await startRedis();
    const each = await startFleet(server.url, { timeout: TIMEOUT_MS });
    const sleeper = borrow(new Redis6(server.url, { db: 3, retryStrategy: () => 600_000 }));
    const slow = await startOn(sleeper, { timeout: TIMEOUT_MS });
    const quitter = await startOn({ host: HOST, port: server.port, retryStrategy: () => null });
    await server.kill();
    await each(({ limiter }) => limiter.consume(limit('a')));
    await Promise.all([slow, quitter].map(({ limiter }) => limiter.consume(limit('a'))));
    // By now the default delay of ioredis 6 is over 5 s.
    await sleep(7000);
    await server.restart();
    await Promise.all([each(({ recovery }) => recovery()), slow.recovery(), quitter.recovery()]);

    expect((await slow.limiter.consume(limit('a'))).degraded).toBe(false);
    expect(sleeper.status).toBe('reconnecting');
    expect(String(await server.admin.client('LIST')).match(/ db=3 /g)).toHaveLength(1);
    expect(slow.outageTypes()).toEqual(DOWN_AND_UP);
  });
});

describeWithRedis('whenRedisFails', () => {
  @Controller()
  class Routes {
    @Get('default') @RateLimit({ max: 1, window: '1h' }) byDefault() {}
    @Get('memory') @RateLimit({ max: 1, window: '1h', whenRedisFails: 'memory' }) memory() {}
    @Get('allow') @RateLimit({ max: 1, window: '1h', whenRedisFails: 'allow' }) allow() {}
    @Get('deny') @RateLimit({ max: 1, window: '1h', whenRedisFails: 'deny' }) deny() {}
  }
  const ANSWERS = { memory: [200, 429], allow: [200, 200], deny: [503, 503] };

  it.each([undefined, 'memory', 'allow', 'deny'] as const)(
    'is %s unless a rule has its own',
    async (mode) => {
      const server = await startRedis();
      const options = { redis: server.url, whenRedisFails: mode };
      const { get } = await startApp({ controllers: [Routes], options });
      await server.kill();
      expect(await statuses(2, () => get('/default'))).toEqual(ANSWERS[mode ?? 'memory']);
      for (const [own, answers] of Object.entries(ANSWERS)) {
        expect(await statuses(2, () => get(`/${own}`))).toEqual(answers);
      }
      expect((await get('/deny')).headers['retry-after']).toBe('1');
    },
  );

  it('spends nothing in memory when another rule of the call denies', async () => {
    const server = await startRedis();
    const { limiter } = await startOn(server.url);
    await server.kill();
    const strict = limit('a', 5, { name: 'strict', whenRedisFails: 'deny' });
    expect(await limiter.consume([limit('a'), strict])).toMatchObject({ reason: 'unavailable' });
    expect((await limiter.consume(limit('a'))).remaining).toBe(4);
  });
});

describeWithRedis('what is not an outage', () => {
  it('a key of the wrong type, for the others in its batch', async () => {
    const server = await startRedis();
    const { limiter, outages, logs } = await startOn(server.url, { prefix: 'app' });
    await server.admin.lpush('app:v1:{bad}:calls:s3600000', 'foreign');
    const decisions = await Promise.all(
      ['a', 'bad', 'b'].map((key) => limiter.consume(limit(key))),
    );
    expect(decisions.map(({ degraded }) => degraded)).toEqual([false, true, false]);
    expect((await limiter.peek(limit('b'))).remaining).toBe(4);
    expect([outages, logs]).toEqual([[], [expect.stringMatching(/"calls".*WRONGTYPE/)]]);
    await limiter.reset({ name: 'calls', key: 'bad' });
    expect((await limiter.consume(limit('bad'))).degraded).toBe(false);
  });

  it('an event loop that is blocked for longer than the timeout', async () => {
    const { limiter, outages } = await startOn((await startRedis()).url, { timeout: TIMEOUT_MS });
    const block = () =>
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2 * TIMEOUT_MS);
    const unsent = limiter.consume(limit('a'));
    block();
    expect((await unsent).degraded).toBe(false);
    const sent = limiter.consume(limit('a'));
    await new Promise(setImmediate);
    block();
    expect(await sent).toMatchObject({ degraded: false, remaining: 3 });
    expect(outages).toEqual([]);
  });

  it('a burst of 100,000 calls', async () => {
    const { limiter, outages } = await startOn((await startRedis()).url, { timeout: undefined });
    const decisions = await Promise.all(
      Array.from({ length: 100_000 }, (_, i) => limiter.consume(limit(`k${i % 40_000}`, 2))),
    );
    expect(outages).toEqual([]);
    expect(decisions.filter(({ allowed }) => allowed).length).toBe(80_000);
  }, 60_000);
});

describeWithRedis('across an outage', () => {
  it('overrides hold, changes are turned down, and later ones arrive', async () => {
    const server = await startRedis();
    const options = {
      prefix: 'app',
      timeout: TIMEOUT_MS,
      policies: { plan: { max: 1, window: '1h' as const } },
    };
    const [one, two] = [await startOn(server.url, options), await startOn(server.url, options)];
    const vip = { name: 'plan', key: 'vip' };
    await one.limiter.override(vip, { max: 3 });
    await until(async () => (await two.limiter.peek(vip)).max === 3);
    server.freeze();
    expect(await two.outcomes(4, vip)).toEqual([true, true, true, false]);
    await expect(two.limiter.override(vip, { max: 4 })).rejects.toThrow(StoreUnavailableError);
    await expect(two.limiter.reset(vip)).rejects.toThrow(StoreUnavailableError);
    expect((await two.limiter.peek(vip)).max).toBe(3);
    server.thaw();
    await two.recovery();
    await one.limiter.override(vip, { max: 9 });
    await until(async () => (await two.limiter.peek(vip)).max === 9, 1000 + SLACK_MS);
  });

  it('slots taken before and during it count in Redis afterwards, and are freed once', async () => {
    const server = await startRedis();
    const clock = fakeClock();
    const { limiter, recovery } = await startOn(server.url, { clock });
    const slot = { name: 'jobs', key: 'a', algorithm: 'concurrency' as const, max: 3 };
    const before = await limiter.consume(slot);
    await server.kill();
    const during = await limiter.consume(slot);
    expect(during).toMatchObject({ allowed: true, degraded: true });
    await server.restart();
    await recovery();
    clock.advance(16_000);
    const free = async () => (await limiter.peek(slot)).remaining;
    expect(await free()).toBe(1);
    await during.settle();
    expect(await free()).toBe(2);
    await before.settle();
    expect(await free()).toBe(3);
  });

  it('a charge made in memory is refunded there, not in Redis', async () => {
    const server = await startRedis();
    const { limiter, recovery } = await startOn(server.url);
    await server.kill();
    const during = await limiter.consume(limit('a'));
    await server.restart();
    await recovery();
    await limiter.consume(limit('a'));
    await during.refund();
    expect((await limiter.peek(limit('a'))).remaining).toBe(4);
    await server.kill();
    expect(await limiter.peek(limit('a'))).toMatchObject({ remaining: 5, degraded: true });
  });

  it('commands do not pile up while Redis is frozen', async () => {
    const server = await startRedis();
    const client = borrow(new Redis(server.url));
    const duplicate = jest.spyOn(client, 'duplicate');
    const { limiter } = await startOn(client, { timeout: 50 });
    const copy: any = duplicate.mock.results[0].value;
    server.freeze();
    await limiter.consume(limit('a'));
    await sleep(800);
    const waiting = copy.commandQueue.length;
    expect(waiting).toBeGreaterThan(0);
    await sleep(1200);
    expect(copy.commandQueue.length).toBe(waiting);
  });
});
