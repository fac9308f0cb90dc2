import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import RedisMock from 'ioredis-mock';
import { MAX_BLOCKS, Overrides } from '../../../src/core/catalog/overrides.js';
import { describeWithRedis, until, useRedis } from '../../support/redis.js';
import { commandCount, openLayer } from '../open.js';

const HOUR = 3_600_000;

function sharesBlocks(source: () => unknown) {
  it('manual blocks reach running and new instances, and end or are lifted', async () => {
    const settings = { prefix: randomUUID(), timeoutMs: 5000 };
    const [a, b] = [await openLayer(source(), settings), await openLayer(source(), settings)];
    await a.overrideStore.writeBlock('log in', 'ann', HOUR);
    await a.overrideStore.writeBlock('log in', 'bob', HOUR);
    await a.overrideStore.writeBlock('log in', 'bob', 1);
    expect(a.overrides.blockedMs('log in', 'ann')).toBeGreaterThan(HOUR - 10_000);
    expect(a.overrides.blockedMs('log in', 'ann')).toBeLessThanOrEqual(HOUR);
    const late = await openLayer(source(), settings);
    for (const { overrides } of [a, b, late]) {
      await until(() => overrides.listBlocks().length === 1);
      expect(overrides.listBlocks()).toMatchObject([{ name: 'log in', key: 'ann' }]);
    }
    await b.overrideStore.writeBlock('log in', 'ann', null);
    expect(b.overrides.blockedMs('log in', 'ann')).toBe(0);
    await until(() => a.overrides.blockedMs('log in', 'ann') === 0);
  });
}

describe('on ioredis-mock', () => {
  const mock = new RedisMock();
  sharesBlocks(() => mock);
});

describe('in the process', () => {
  it('too many manual blocks push out those that end first', () => {
    const overrides = new Overrides(() => 0);
    for (let i = 1; i <= 3 * MAX_BLOCKS; i++)
      overrides.setBlock({ name: 'a', key: `${i}`, until: i });
    expect(overrides.listBlocks().length).toBeLessThan(1.3 * MAX_BLOCKS);
    expect(overrides.blockedMs('a', '1')).toBe(0);
    expect(overrides.blockedMs('a', `${2 * MAX_BLOCKS + 1}`)).toBe(2 * MAX_BLOCKS + 1);
  });
});

describeWithRedis('on Redis', () => {
  const redis = useRedis();
  const hash = 'app:v1:{=overrides}';
  const open = () => openLayer(redis.url, { timeoutMs: 5000 });
  const loads = () => commandCount(redis.admin, /^hscan/);
  const bytesSent = async () => Number(/net_output_bytes:(\d+)/.exec(await redis.admin.info())[1]);
  /** Writes as version 0.1.0 does. */
  const writeAsReleased = (fields: object) =>
    redis.admin.hset(hash, { ...fields, revision: randomUUID() });
  const many = (count: number, value: string) =>
    Object.fromEntries(
      Array.from({ length: count }, (_, i) => [`k${value[0]}-${i} search`, value]),
    );
  beforeEach(() => redis.admin.flushall());
  sharesBlocks(() => redis.url);

  it('a change spreads without anyone loading the others again', async () => {
    await writeAsReleased(many(2000, '7 0'));
    const [a, b] = [await open(), await open()];
    const before = await loads();
    await a.overrideStore.write('search', 'k7-0', null, Infinity);
    await Promise.all(
      Array.from({ length: 1200 }, (_, i) => a.overrideStore.write('other', `${i}`, i, HOUR)),
    );
    await until(() => b.overrides.list().length === 2000 - 1 + 1200);
    expect([b.overrides.maxFor('search', 'k7-0'), await loads()]).toEqual([undefined, before]);
  });

  it('ended entries are purged without being sent, and without a change', async () => {
    await writeAsReleased({ ...many(20_000, '5 1000'), ' search': '9 0' });
    const bytesBefore = await bytesSent();
    const { overrideStore, overrides } = await open();
    expect((await bytesSent()) - bytesBefore).toBeLessThan(30_000);
    expect([await redis.admin.hlen(hash), overrides.list().length]).toEqual([2, 1]);

    await overrideStore.writeBlock('search', 'a', 300);
    await overrideStore.write('search', 'a', 3, 300);
    const revision = await redis.admin.hget(hash, 'revision');
    await until(async () => (await redis.admin.keys('*overrides*')).length === 2);
    expect(await redis.admin.hgetall(hash)).toEqual({ revision, ' search': '9 0' });
  });

  it('instances of 0.1.0 and ours notice each other, whatever the order', async () => {
    const [a, b] = [await open(), await open()];
    await a.overrideStore.write('search', 'brief', 1, 400);
    await writeAsReleased({ 'old search': '2 0', 'brief search': '4 0' });
    const revision = await redis.admin.hget(hash, 'revision');
    await a.overrideStore.write('search', 'new', 3, Infinity);
    await sleep(700);
    for (const { overrides } of [a, b]) {
      await until(() => overrides.list().length === 3);
      expect(['old', 'new', 'brief'].map((key) => overrides.maxFor('search', key))).toEqual([
        2, 3, 4,
      ]);
    }
    expect(await redis.admin.hget(hash, 'revision')).not.toBe(revision);
    expect(await redis.admin.hmget(hash, 'new search', 'brief search')).toEqual(['3 0', '4 0']);
  });

  it('the log is bounded, and a reader that it has left behind loads all', async () => {
    const [a, behind] = [await open(), await open()];
    behind.overrideStore.stop();
    for (let round = 0; round < 11; round++) {
      await Promise.all(
        Array.from({ length: 1000 }, (_, i) =>
          a.overrideStore.write('search', `${i}`, round, HOUR),
        ),
      );
    }
    expect(await redis.admin.hlen(`${hash}:changes`)).toBe(10_000);
    Reflect.set(behind.overrideStore, 'stopped', false);
    await behind.overrideStore.refresh();
    await until(() => behind.overrides.maxFor('search', '999') === 10);
  });

  it('lifting a block that is not there writes nothing', async () => {
    await (await open()).overrideStore.writeBlock('search', 'a', null);
    expect(await redis.admin.keys('*overrides*')).toEqual([]);
  });
});
