// Usage across the failures of Redis: it arrives once, or its loss is told.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Cluster } from 'ioredis';
import { afterTest, fakeClock, startContext } from '../../support/apps.js';
import { borrow, proxyTo, startRedis } from '../../support/faults.js';
import { describeWithRedis, REDIS_SERVER, startCluster, until } from '../../support/redis.js';
import { onBothStores } from '../../support/stores.js';
import { times } from './support.js';

const DAY = 86_400_000;
const quota = { name: 'quota', key: 'acme', max: 100_000, period: 'year' } as const;
const policies: any = { plan: { key: '#p0', max: 5, window: '1m', limits: () => undefined } };
const org = { name: 'plan', key: 'acme' };
const plan = { ...org, limits: [{ name: 'yearly', max: 1000, period: 'year' }] };
const ownLimit = { ...org, limits: undefined };

async function start(redis: any, options = {}) {
  const losses: any[] = [];
  const onEvent = (event: any) => event.type === 'loss' && losses.push(event);
  const all = { redis, prefix: 'app', timeout: '500ms', policies, onEvent, ...options };
  const { limiter, app, logs } = await startContext(all);
  const usedOf = async (limit: any) => {
    const { degraded, used } = await limiter.peek(limit);
    return degraded ? undefined : used;
  };
  const lossLines = () => logs.filter((line) => line.startsWith('Usage was lost'));
  return { limiter, app, losses, lossLines, usedOf };
}

describeWithRedis('a busy quota', () => {
  it('bills each call once although replies are lost', async () => {
    const server = await startRedis();
    const proxy = await proxyTo(server);
    const { limiter, usedOf } = await start(proxy.url);
    const observer = await start(server.url);
    for (let round = 0; round < 173; round++) {
      if (round === 60 || round === 120) {
        await until(() => usedOf(quota));
        proxy.loseReplyTo('{acme}');
      }
      await times(18, () => limiter.consume(quota));
      // A process that is killed now must leave nothing behind.
      if (round === 59) expect(await observer.usedOf(quota)).toBe(1080);
    }
    await until(() => usedOf(quota));
    await limiter.flush();
    expect([proxy.repliesLost, await observer.usedOf(quota)]).toEqual([2, 3114]);
  });
});

onBothStores((store) => {
  const period = { start: '2030-01-01', end: '2030-02-01' };

  it.each([
    ['a month', { period: 'month' }, 31 * DAY + 13_000],
    ['a billing period', { period }, 45 * DAY],
    ['a window', { window: '10s' }, 1_800_000],
  ])('charges a key by name after %s has ended', async (_, span, pauseMs) => {
    const clock = fakeClock();
    const { limiter, usedOf } = await start(undefined, { ...store(), prefix: randomUUID(), clock });
    const limit = { ...org, limits: { max: 1000, ...span } };
    await limiter.consume(limit);
    clock.advance(pauseMs);
    // A sweep in real time forgets what has expired, each second.
    await sleep(1100);
    await limiter.charge([org], 500);
    expect([await usedOf(limit), await usedOf(ownLimit)]).toEqual([500, 0]);
  });
});

describeWithRedis('a charge by name', () => {
  it("finds the key's limits in Redis for a period after its end", async () => {
    const server = await startRedis();
    const { limiter } = await start(server.url);
    const { resetMs } = await limiter.consume(plan);
    await limiter.flush();
    expect(await server.admin.pttl('app:v1:{acme}:plan:limits')).toBeGreaterThan(
      resetMs + 365 * DAY,
    );
  });

  it('arrives although the app closes without awaiting it', async () => {
    const server = await startRedis();
    const [api, worker] = [await start(server.url), await start(server.url)];
    await api.limiter.consume(plan);
    await api.limiter.flush();
    void worker.limiter.charge(org, 500);
    await worker.app.close();
    expect(await api.usedOf(plan)).toBe(501);
  });

  it('from a worker waits for a stalled Redis to tell them', async () => {
    const server = await startRedis();
    const [api, worker] = [await start(server.url), await start(server.url)];
    await api.limiter.consume(plan);
    await api.limiter.flush();
    server.freeze();
    const decisions = await times(2, () => worker.limiter.charge(org, 250)).finally(() =>
      server.thaw(),
    );
    expect(decisions).toMatchObject([{ degraded: true }, { degraded: true }]);
    await until(async () => (await api.usedOf(plan)) === 501);
    await worker.app.close();
    expect([await api.usedOf(plan), await api.usedOf(ownLimit), worker.losses]).toEqual([
      501,
      0,
      [],
    ]);
  });

  it("finds them if the key's only call came during the outage", async () => {
    const server = await startRedis();
    const proxy = await proxyTo(server);
    const [api, worker] = [await start(proxy.url), await start(proxy.url)];
    proxy.partition();
    await api.limiter.peek(quota);
    await api.limiter.consume(plan);
    await worker.limiter.charge(org, 500);
    proxy.heal();
    await until(async () => (await api.usedOf(plan)) === 501, 20_000);
  });
});

describeWithRedis('a downgraded bucket', () => {
  it('waits no longer in an outage', async () => {
    const server = await startRedis();
    const { limiter } = await start(server.url, { clock: fakeClock() });
    const bucket = { name: 'api', key: 'acme', algorithm: 'token-bucket', window: '1m' } as const;
    await limiter.consume({ ...bucket, max: 6000, cost: 6000 });
    await limiter.consume({ ...bucket, max: 10 });
    await server.kill();
    const decision = await limiter.peek({ ...bucket, max: 10 });
    expect(decision).toMatchObject({ degraded: true, retryAfterMs: 60_000 });
  });
});

describeWithRedis('a loss', () => {
  it.each(['kill', 'freeze'])('is told at a close after a %s of Redis', async (fault) => {
    const server = await startRedis();
    const { limiter, app, losses, lossLines } = await start(server.url);
    const earlier = await limiter.consume(quota);
    await server[fault]();
    for (let call = 0; call < 5; call++) await limiter.consume({ ...quota, cost: 3 });
    await (await limiter.consume(quota)).refund();
    await earlier.refund();
    await limiter.charge(org, 100);
    await app.close();
    // The first call after a kill may go out before the process knows of it.
    const total = (field: string) => losses.reduce((sum, loss) => sum + loss[field], 0);
    expect(['count', 'units', 'refunds'].map(total)).toEqual([6, 115, 1]);
    expect(losses.map(({ cause }) => cause)).toContain('shutdown');
    expect(lossLines().join()).toMatch(/[56] charge\(s\) of 11[25] unit\(s\) and 1 refund/);
  });

  it('is told when an outage outgrows the memory, and the rest arrives', async () => {
    const server = await startRedis();
    const { limiter, app, losses, usedOf } = await start(server.url, { maxMemoryKeys: 1000 });
    await server.admin.config('SET', 'maxmemory', 1);
    for (let i = 0; i < 1500; i++) await limiter.consume({ ...quota, key: `org${i}` });
    await server.admin.config('SET', 'maxmemory', 0);
    await until(async () => (await usedOf(quota)) === 0);
    await app.close();
    const stored = (await server.admin.keys('*:quota:*')).length;
    expect(new Set(losses.map(({ cause }) => cause))).toEqual(new Set(['overflow']));
    expect(losses.reduce((sum, { count }) => sum + count, stored)).toBe(1500);
  });

  it.each<[string, (server: any) => Promise<unknown>]>([
    ['a restart', (server) => server.kill().then(() => server.restart())],
    ['FLUSHALL', (server) => server.admin.flushall()],
  ])('is told once by each process after %s', async (_, wipe) => {
    const server = await startRedis();
    const fleet = [await start(server.url), await start(server.url)];
    await times(7, () => fleet[0].limiter.consume({ ...quota, cost: 2 }));
    await wipe(server);
    for (const { losses, usedOf } of fleet)
      await until(async () => (await usedOf(quota), losses.length));
    for (const { app } of fleet) await app.close();
    expect(fleet[0].losses).toEqual([
      { type: 'loss', cause: 'data-gone', count: 7, units: 14, refunds: 0 },
    ]);
    // Nest has one logger, which is that of the last app.
    expect(fleet[1].lossLines()).toContainEqual(expect.stringMatching(/7 charge.*lost its data/));
    expect(fleet[1].losses).toMatchObject([{ cause: 'data-gone', count: 0 }]);
  });

  it('is told for any shard of a Cluster', async () => {
    const cluster = await startCluster(REDIS_SERVER);
    afterTest(() => cluster.stop());
    const { losses, usedOf } = await start(borrow(new Cluster(cluster.seeds)), { timeout: '5s' });
    for (const [i, { admin }] of cluster.masters.entries()) {
      await admin.flushall();
      await until(async () => (await usedOf(quota), losses.length === i + 1));
    }
    expect(losses.map(({ cause }) => cause)).toEqual(Array(3).fill('data-gone'));
  }, 60_000);

  it('is not told if Redis comes back with its data', async () => {
    const server = await startRedis(['appendonly yes', 'appendfsync always']);
    const { limiter, app, losses, usedOf } = await start(server.url);
    await limiter.consume(quota);
    await server.kill();
    await limiter.peek(quota);
    await limiter.consume(quota);
    await server.restart();
    await until(async () => (await usedOf(quota)) === 2);
    await app.close();
    expect(losses).toEqual([]);
  });
});
