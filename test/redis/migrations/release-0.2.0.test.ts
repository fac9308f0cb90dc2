import { readFileSync } from 'node:fs';
import { Cluster } from 'ioredis';
import { afterTest, fakeClock, startContext } from '../../support/apps.js';
import { borrow } from '../../support/faults.js';
import { describeWithRedis, REDIS_SERVER, startCluster, useRedis } from '../../support/redis.js';
import { restore } from './snapshot.js';

const fixture = JSON.parse(readFileSync('test/redis/migrations/release-0.2.0.json', 'utf8'));
const DAY = 86_400_000;
const billed = { name: 'billed', key: 'acme' };

async function boot(client: any, redis = client) {
  const { policies, now, data } = fixture;
  const [prefix, clock, sent] = [await restore(client, data), fakeClock(now), []];
  const onEvent = (event: any) => event.type === 'threshold' && sent.push(event);
  const { limiter } = await startContext({
    redis,
    prefix,
    policies,
    clock,
    onEvent,
    timeout: '5s',
  });
  return { limiter, clock, prefix, sent };
}

async function expectSameAnswers({ limiter }) {
  for (const [target, limits] of fixture.answers) {
    const answer = JSON.parse(JSON.stringify((await limiter.peek(target)).limits));
    expect([target, answer]).toEqual([target, limits]);
  }
}

describeWithRedis('data that release 0.2.0 wrote', () => {
  const redis = useRedis();

  it('is answered as that release answered it', async () => {
    await expectSameAnswers(await boot(redis.admin));
  });

  it('is read on a Cluster', async () => {
    const cluster = await startCluster(REDIS_SERVER);
    afterTest(() => cluster.stop());
    await expectSameAnswers(await boot(borrow(new Cluster(cluster.seeds))));
  }, 60_000);

  it('is counted once, and sends no threshold event a second time', async () => {
    const { limiter, sent } = await boot(redis.admin);
    for (const name of Object.keys(fixture.policies)) {
      await limiter.charge({ name, key: 'acme' }, 1);
      const { limits } = await limiter.charge({ name, key: 'acme' }, 1);
      expect([name, limits.at(-1).used]).toEqual([name, 8]);
    }
    expect(sent).toEqual([]);
  });

  it('stays spent when its billing period is extended', async () => {
    const { limiter, clock } = await boot(redis.admin);
    await limiter.consume(billed);
    clock.advance(25 * DAY);
    const period = { ...fixture.policies.billed.period, end: '2030-02-07T00:00:00Z' };
    expect((await limiter.peek({ ...billed, max: 10, period })).used).toBe(7);
  });

  it('gains what its instances count during a deploy', async () => {
    const { limiter, prefix } = await boot(redis.admin);
    await limiter.consume(billed);
    for (const [key, { value }] of Object.entries<any>(fixture.later)) {
      await redis.admin.set(key.replace('old', prefix), Buffer.from(value, 'hex'));
    }
    expect((await limiter.consume(billed)).used).toBe(10);
  });

  it('does not come back after a reset', async () => {
    const { limiter } = await boot(redis.admin);
    for (const name of ['billed', 'plan']) {
      for (const key of ['acme', 'eve']) {
        await limiter.reset({ name, key });
        expect(await limiter.peek({ name, key })).toMatchObject({ allowed: true, used: 0 });
      }
    }
  });

  it('is joined by an index that its instances can still read', async () => {
    const { limiter, prefix } = await boot(redis.admin);
    await limiter.charge({ name: 'plan', key: 'acme' }, 1);
    await limiter.flush();
    const lists = await redis.admin.hvals(`${prefix}:v1:{acme}:plan:limits`);
    const idsOf = (list: string) => JSON.parse(list.replace(/^\d+ /, '')).map(({ id }) => id);
    expect(lists).toHaveLength(2);
    expect(idsOf(lists[0])).toEqual(idsOf(lists[1]));
  });
});
