import { randomUUID } from 'node:crypto';
import RedisMock from 'ioredis-mock';
import { StoreUnavailableError } from 'nestjs-ratelimit';
import { Runtime } from '../../../src/nest/runtime.js';
import { afterTest, fakeClock, startContext } from '../../support/apps.js';
import {
  describeWithRedis,
  REDIS_SERVER,
  RedisProcess,
  until,
  useRedis,
} from '../../support/redis.js';

const HOUR = 3_600_000;
const policies: any = {
  search: { key: '$user.id', max: 2, window: '1h' },
  fixed: { key: '$user.id', max: 2, window: '1h', algorithm: 'fixed-window' },
  bucket: { key: '$user.id', max: 2, window: '1h', algorithm: 'token-bucket' },
  slots: { key: '$user.id', max: 2, algorithm: 'concurrency' },
  'an "odd" name, ü': { key: '$headers.x-api-key', max: 2, window: '1h' },
  queue: { key: 'partner', max: 1, window: '10s', wait: '25s' },
};

const maxOf = async (limiter, key = 'a') => (await limiter.peek({ name: 'search', key })).max;

/** How many of ten calls pass. */
async function admitted(limiter, name = 'search', key = 'a') {
  let count = 0;
  for (let i = 0; i < 10; i++) count += Number((await limiter.consume({ name, key })).allowed);
  return count;
}

function inOneApp(store: () => object) {
  const start = (more = {}) => startContext({ ...store(), policies, clock: fakeClock(), ...more });

  test.each(Object.keys(policies).slice(0, 5))('%s keeps what was spent', async (name) => {
    const { limiter } = await start();
    expect(await admitted(limiter, name)).toBe(2);
    await limiter.override({ name }, { max: 5 });
    expect(await admitted(limiter, name)).toBe(3);
    await limiter.override({ name, key: 'a' }, { max: 6 });
    expect(await admitted(limiter, name)).toBe(1);
    await limiter.override({ name, key: 'a' }, { max: 3 });
    expect(await admitted(limiter, name)).toBe(0);
    expect(await admitted(limiter, name, 'b')).toBe(5);
  });

  test("a key's own comes first, and each ends on time or when removed", async () => {
    const clock = fakeClock();
    const { limiter } = await start({ clock });
    await limiter.override({ name: 'search' }, { max: 100 });
    await limiter.override({ name: 'search', key: 'customer-7' }, { max: 500, for: '1d' });
    clock.advance(24 * HOUR - 1);
    expect([await maxOf(limiter, 'customer-7'), await maxOf(limiter)]).toEqual([500, 100]);
    clock.advance(1);
    expect(await maxOf(limiter, 'customer-7')).toBe(100);
    await limiter.override({ name: 'search' }, null);
    expect(await maxOf(limiter, 'customer-7')).toBe(2);
  });

  test("removing the rule's leaves a key's own", async () => {
    const { limiter } = await start();
    await limiter.override({ name: 'search' }, { max: 100 });
    await limiter.override({ name: 'search', key: 'customer-7' }, { max: 500, for: '1d' });
    await limiter.override({ name: 'search' }, null);
    expect([await maxOf(limiter, 'customer-7'), await maxOf(limiter)]).toEqual([500, 2]);
  });

  test('outranks the max of a call, closes with 0, and names addresses', async () => {
    const { limiter } = await start();
    await limiter.override({ name: 'search', ip: '::ffff:192.0.2.4' }, { max: 0 });
    const decide = (ip) => limiter.consume({ name: 'search', ip, max: 50 });
    expect(await decide('192.0.2.4')).toMatchObject({ allowed: false, reason: 'never-fits' });
    expect(await decide('192.0.2.5')).toMatchObject({ allowed: true, max: 50 });
  });

  test('lets a waiting call through', async () => {
    let depth = 0;
    const { limiter } = await start({ onEvent: (event) => (depth = event.depth ?? depth) });
    await limiter.consume({ name: 'queue' });
    const waiting = limiter.consume({ name: 'queue' });
    await until(() => depth === 1);
    await limiter.override({ name: 'queue' }, { max: 2 });
    expect(await waiting).toMatchObject({ allowed: true, max: 2 });
  });
}

function acrossApps(store: () => object) {
  const fleet = () => ({ ...store(), policies, prefix: randomUUID() });
  inOneApp(store);

  test('reaches an instance that was refusing the key, and so does its removal', async () => {
    const options = fleet();
    const [a, b] = [await startContext(options), await startContext(options)];
    expect(await admitted(b.limiter)).toBe(2);
    await a.limiter.override({ name: 'search', key: 'a' }, { max: 3 });
    await until(async () => (await b.limiter.consume({ name: 'search', key: 'a' })).allowed);
    expect(await admitted(b.limiter)).toBe(0);
    await b.limiter.override({ name: 'search', key: 'a' }, null);
    await until(async () => (await maxOf(a.limiter)) === 2);
  });

  test('lets a call through that waits on another instance', async () => {
    const options = fleet();
    const [a, b] = [await startContext(options), await startContext(options)];
    await b.limiter.consume({ name: 'queue' });
    const waiting = b.limiter.consume({ name: 'queue' });
    await a.limiter.override({ name: 'queue' }, { max: 2 });
    const changedAt = performance.now();
    expect(await waiting).toMatchObject({ allowed: true, max: 2 });
    expect(performance.now() - changedAt).toBeLessThan(5000);
  });

  test('is in force from the first call after a restart, for the time it has left', async () => {
    const options = { ...fleet(), clock: fakeClock() };
    const name = 'an "odd" name, ü';
    const before = await startContext(options);
    await before.limiter.override({ name, key: 'a b' }, { max: 4 });
    await before.limiter.override({ name: 'search' }, { max: 7, for: '2h' });
    await before.app.close();
    options.clock.advance(HOUR);
    const { limiter } = await startContext(options);
    expect([await admitted(limiter, name, 'a b'), await maxOf(limiter)]).toEqual([4, 7]);
    options.clock.advance(HOUR);
    expect(await maxOf(limiter)).toBe(2);
  });
}

describe('in memory', () => {
  inOneApp(() => ({}));

  test.each<[any, any, RegExp]>([
    [{ name: 'nope' }, { max: 1 }, /No rule is named "nope"/],
    [{ name: 'search' }, { max: -1 }, /whole number from 0/],
    [{ name: 'search' }, undefined, /Give an object/],
    [{ name: 'search' }, { max: 1, for: 60 }, /Write '60s'/],
    [{ name: 'search' }, { max: 1, window: '1m' }, /The options are max, for/],
    [{ name: 'search', key: undefined }, { max: 1 }, /got no key/],
  ])('refuses %j with %j', async (target, override, message) => {
    const { limiter } = await startContext({ policies });
    await expect(limiter.override(target, override)).rejects.toThrow(message);
    expect(await maxOf(limiter)).toBe(2);
  });
});

describe('on ioredis-mock', () => {
  const redis = new RedisMock();
  acrossApps(() => ({ redis, timeout: '10s' }));
});

describeWithRedis('on Redis', () => {
  const redis = useRedis();
  const store = () => ({ redis: redis.url, timeout: '10s' });
  acrossApps(store);

  test('with 10,000, a change arrives within a second and a decision is one round trip', async () => {
    const options = { ...store(), policies, prefix: randomUUID() };
    const [a, b] = [await startContext(options), await startContext(options)];
    for (let from = 0; from < 10_000; from += 1000) {
      const keys = Array.from({ length: 1000 }, (_, i) => from + i);
      await Promise.all(
        keys.map((key) => a.limiter.override({ name: 'search', key }, { max: key })),
      );
    }
    await until(() => b.app.get(Runtime).overrides.list().length === 10_000);
    const delays = [];
    for (let max = 11; max <= 15; max++) {
      await a.limiter.override({ name: 'search' }, { max });
      const changedAt = performance.now();
      await until(async () => (await maxOf(b.limiter)) === max);
      delays.push(performance.now() - changedAt);
    }
    // The median, since a loaded machine can stall any one of them.
    expect(delays.sort((x, y) => x - y)[2]).toBeLessThan(1000);

    await a.app.close();
    await b.limiter.consume({ name: 'search', key: 'loads the script' });
    // Connected before the watch begins, so that its handshake is not seen.
    await redis.admin.ping();
    const monitor = await redis.admin.monitor();
    afterTest(() => monitor.disconnect());
    const sent = [];
    monitor.on('monitor', (_, [command, , field], source) => {
      if (source !== 'lua' && field !== 'revision') sent.push(command.toLowerCase());
    });
    for (let key = 9900; key < 10_000; key++) {
      expect((await b.limiter.consume({ name: 'search', key })).max).toBe(key);
    }
    await redis.admin.echo('end');
    await until(() => sent.includes('echo'));
    expect(sent).toEqual([...Array(100).fill('evalsha'), 'echo']);
  }, 60_000);

  test('writes that race from two instances end the same on both', async () => {
    const options = { ...store(), policies, prefix: randomUUID() };
    const apps = [await startContext(options), await startContext(options)];
    for (let max = 0; max < 50; max++) {
      await Promise.all(
        apps.map(({ limiter }, i) => limiter.override({ name: 'search' }, { max: 100 * i + max })),
      );
    }
    const stored = await maxOf((await startContext(options)).limiter);
    expect([49, 149]).toContain(stored);
    for (const { limiter } of apps) await until(async () => (await maxOf(limiter)) === stored);
  });

  test('drops ended ones from Redis, and ignores a field it cannot read', async () => {
    const options = { ...store(), policies, prefix: randomUUID(), clock: fakeClock() };
    const hash = `${options.prefix}:v1:{=overrides}`;
    const { limiter } = await startContext(options);
    await limiter.override({ name: 'search', key: 'b' }, { max: 9, for: '1h' });
    await redis.admin.hset(hash, 'a search', 'many 0');
    options.clock.advance(HOUR);
    expect(await maxOf((await startContext(options)).limiter)).toBe(2);
    await until(async () => !(await redis.admin.hexists(hash, 'b search')));
  });

  test('the last known hold during an outage, in which none can be set', async () => {
    const server = await RedisProcess.start(REDIS_SERVER, {
      config: ['appendonly yes', 'appendfsync always'],
    });
    afterTest(() => server.stop());
    const options = { redis: server.url, policies, prefix: 'outage', timeout: '1s' };
    const [a, b] = [await startContext(options), await startContext(options)];
    await a.limiter.override({ name: 'search' }, { max: 4 });
    await until(async () => (await maxOf(b.limiter)) === 4);
    await server.kill();
    await expect(a.limiter.override({ name: 'search' }, { max: 9 })).rejects.toThrow(
      StoreUnavailableError,
    );
    const bootedWithout = await startContext(options);
    expect([await admitted(a.limiter), await admitted(b.limiter)]).toEqual([4, 4]);
    await server.restart();
    await until(async () => (await maxOf(bootedWithout.limiter)) === 4);
  });
});
