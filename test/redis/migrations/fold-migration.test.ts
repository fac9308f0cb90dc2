import { readFileSync } from 'node:fs';
import { Cluster } from 'ioredis';
import type { RateLimiter } from 'nestjs-ratelimit';
import { Overview } from '../../../src/admin/operator/overview.js';
import { ShownKeys } from '../../../src/admin/operator/shown-keys.js';
import { Runtime } from '../../../src/nest/runtime.js';
import { startSlowLink } from '../../core/stores/support.js';
import { afterTest, fakeClock, startContext } from '../../support/apps.js';
import { borrow, proxyTo, startRedis } from '../../support/faults.js';
import {
  describeWithRedis,
  REDIS_SERVER,
  startCluster,
  until,
  useRedis,
} from '../../support/redis.js';
import { restore as restoreData } from './snapshot.js';

const fixture = JSON.parse(readFileSync('test/redis/migrations/release-0.1.0.json', 'utf8'));
const COUNTED = ['sliding', 'large', 'bucket', 'fixed'];
const [ANN, PHONE] = ['ann@example.com', '+12025550100'];
const byHand = { name: 'by hand', max: 10, window: '1h' };

const restore = (client: any) => restoreData(client, fixture.data);

function boot(redis: any, prefix: string, more = {}) {
  const { policies, now } = fixture;
  return startContext({ redis, prefix, policies, clock: fakeClock(now), timeout: '5s', ...more });
}

async function usedBy(limiter: RateLimiter, key: string): Promise<number[]> {
  const decisions = await Promise.all(COUNTED.map((name) => limiter.peek({ name, key })));
  return decisions.map(({ used }) => used);
}

async function expectCarriedOver(limiter: RateLimiter): Promise<void> {
  expect(await usedBy(limiter, ANN)).toEqual([6, 6, 6, 6]);
  expect(await usedBy(limiter, PHONE)).toEqual([6, 6, 6, 6]);
  expect((await limiter.peek({ ...byHand, key: ANN })).used).toBe(6);
  expect((await limiter.peek({ name: 'slots', key: ANN })).used).toBe(1);
  for (const name of [...COUNTED, 'slots']) {
    const blocked = { reason: 'blocked', retryAfterMs: 86_400_000 };
    expect(await limiter.peek({ name, key: 'eve@example.com' })).toMatchObject(blocked);
  }
  const login = await limiter.peek({ name: 'login', key: 'zoe@example.com', ip: '192.0.2.1' });
  expect(login).toMatchObject({ reason: 'blocked', retryAfterMs: 7_200_000 });
  expect((await limiter.peek({ name: 'sliding', key: 'vip@example.com' })).max).toBe(50);
  expect((await limiter.peek({ name: 'sliding', key: 'BAN@example.com' })).max).toBe(0);
  expect((await limiter.peek({ ...byHand, key: '+4930901820' })).max).toBe(7);
}

describeWithRedis('data that release 0.1.0 wrote', () => {
  const redis = useRedis();

  it('is answered as that release answered it, where keys do not fold', async () => {
    const { limiter } = await boot(redis.url, await restore(redis.admin));
    for (const [limit, answer] of fixture.answers) {
      expect([limit, await limiter.peek(limit)]).toMatchObject([limit, answer]);
    }
    const folded = { key: ANN };
    expect((await limiter.peek({ name: 'exact', ...folded })).used).toBe(0);
    expect((await limiter.peek({ name: 'header', ...folded })).used).toBe(0);
  });

  it('carries counts, blocks and overrides over to the folded key', async () => {
    const { limiter, logs } = await boot(redis.url, await restore(redis.admin));
    await expectCarriedOver(limiter);
    expect(logs).toEqual([]);
  });

  it('keeps the times of charges and the end of an override', async () => {
    const clock = fakeClock(fixture.now);
    const { limiter } = await boot(redis.url, await restore(redis.admin), { clock });
    expect((await limiter.peek({ name: 'sliding', key: PHONE })).resetMs).toBe(3_570_000);
    clock.advance(86_400_000);
    expect((await limiter.peek({ name: 'sliding', key: 'vip@example.com' })).max).toBe(10);
  });

  it('follows the normalize and secret that a rule has gained', async () => {
    const normalize = (text: string) => text.replace(/\D/g, '');
    const sliding = { ...fixture.policies.sliding, normalize, secret: true };
    const { limiter } = await boot(redis.url, await restore(redis.admin), {
      policies: { sliding },
    });
    expect((await limiter.peek({ name: 'sliding', key: '1-202-555-0100' })).used).toBe(6);
  });

  it('is carried once when several instances boot together', async () => {
    const prefix = await restore(redis.admin);
    const apps = await Promise.all([1, 2, 3].map(() => boot(redis.url, prefix)));
    await until(() => redis.admin.hexists(`${prefix}:v1:{=migrations}`, 'fold-counters'));
    for (const { app } of apps) await app.close();
    await expectCarriedOver((await boot(redis.url, prefix)).limiter);
  });

  it('is not scanned or carried again by a later boot', async () => {
    const prefix = await restore(redis.admin);
    const first = await boot(redis.url, prefix);
    await first.limiter.reset({ name: 'sliding', key: ANN });
    await first.limiter.override({ name: 'sliding', key: 'Vip@Example.com' }, null);
    await redis.admin.config('RESETSTAT');
    const { limiter } = await boot(redis.url, prefix);
    expect(await redis.admin.info('commandstats')).not.toContain('cmdstat_scan');
    expect(await usedBy(limiter, ANN)).toEqual([0, 6, 6, 6]);
    expect((await limiter.peek({ name: 'sliding', key: 'vip@example.com' })).max).toBe(10);
  });

  it('is carried once, wherever a process is cut off', async () => {
    const cuts = [':migrated', 'peek', 'charge ', 'block 8'].flatMap((text) =>
      [1, 2].map((count) => ({ text, count })),
    );
    const prefixes = await Promise.all(
      cuts.map(async ({ text, count }) => {
        const [prefix, proxy] = [await restore(redis.admin), await proxyTo(redis.server)];
        // This request is the last that Redis gets.
        proxy.rewrite = (request: string) => {
          const isArgument = new RegExp(`(\\d\\r\\n|}:[^\\r]*)${text}[ \\d]*\\r\\n`).test(request);
          if (isArgument && --count === 0) proxy.partition();
          return request;
        };
        const { app } = await boot(proxy.url, prefix, { timeout: '1s' });
        const isDone = () => redis.admin.hexists(`${prefix}:v1:{=migrations}`, 'fold-counters');
        await until(async () => count <= 0 || (await isDone()));
        await app.close();
        return { prefix, wasCut: !(await isDone()) };
      }),
    );
    expect(prefixes.filter(({ wasCut }) => wasCut).length).toBeGreaterThanOrEqual(4);
    for (const { prefix } of prefixes) {
      const { limiter } = await boot(redis.url, prefix);
      await until(() => redis.admin.hexists(`${prefix}:v1:{=migrations}`, 'fold-counters'));
      await expectCarriedOver(limiter);
    }
  });

  it('is carried by processes that each live for only a part of the scan', async () => {
    const server = await startRedis();
    const prefix = await restore(server.admin);
    await server.admin.eval("for i = 1, 100000 do redis.call('SET', 'other' .. i, '') end", 0);
    // The 100 pages of the scan then take two seconds, of which a boot waits one.
    const link = Object.assign(await startSlowLink(server.port), { delayMs: 20 });
    let boots = 0;
    while (!(await server.admin.hexists(`${prefix}:v1:{=migrations}`, 'fold-counters'))) {
      expect(++boots).toBeLessThan(15);
      await (await boot(link.url, prefix)).app.close();
    }
    expect(boots).toBeGreaterThan(1);
    await expectCarriedOver((await boot(server.url, prefix)).limiter);
  }, 60_000);

  it('keeps its overrides for the instances that still run, but off the page', async () => {
    const prefix = await restore(redis.admin);
    const { app } = await boot(redis.url, prefix);
    const stored = await redis.admin.hgetall(`${prefix}:v1:{=overrides}`);
    expect(stored['Ban@Example.com sliding']).toBe('0 0');
    const overview = new Overview(app.get(Runtime), undefined, new ShownKeys(undefined));
    const listed = overview.inventory().overrides.filter(({ name }) => name === 'sliding');
    expect(listed.map(({ max }) => max)).toEqual([0, 50]);
  });

  it('is carried when a Redis that was down at boot returns', async () => {
    const prefix = await restore(redis.admin);
    redis.server.freeze();
    const { limiter } = await boot(redis.url, prefix, { timeout: '500ms' }).finally(() =>
      redis.server.thaw(),
    );
    await until(() => redis.admin.hexists(`${prefix}:v1:{=migrations}`, 'fold-counters'));
    await expectCarriedOver(limiter);
  });

  it('is carried across the slots of a Cluster', async () => {
    const cluster = await startCluster(REDIS_SERVER);
    afterTest(() => cluster.stop());
    const client = borrow(new Cluster(cluster.seeds));
    const prefix = await restore(client);
    const { limiter } = await boot(client, prefix);
    await until(() => client.hexists(`${prefix}:v1:{=migrations}`, 'fold-counters'));
    await expectCarriedOver(limiter);
  }, 60_000);
});
