import { setTimeout as sleep } from 'node:timers/promises';
import { jest } from '@jest/globals';
import { Cluster } from 'ioredis';
import { Cluster as Cluster6 } from 'ioredis6';
import { afterTest } from '../../support/apps.js';
import { describeWithRedis, HOST, REDIS_SERVER, startCluster, until } from '../../support/redis.js';
import { borrow, limit, SLACK_MS, startOn, timed, underLoad } from '../../support/faults.js';
import { openLayer } from '../open.js';

const VERSIONS = [
  ['ioredis 5', Cluster],
  ['ioredis 6', Cluster6],
] as const;
const HUGE = 1_000_000;
const times = <T>(count: number, call: (i: number) => T) =>
  Promise.all(Array.from({ length: count }, (_, i) => call(i)));

/** A key value that the master with this index held at the start. */
async function keyOn({ masters }: any, index: number) {
  for (let i = 0; ; i++) {
    const slot = await masters[0].admin.cluster('KEYSLOT', `k${i}`);
    if (Math.floor((slot * 3) / 16384) === index) return `k${i}`;
  }
}

describeWithRedis.each(VERSIONS)('Cluster with %s', (_, Client) => {
  let cluster: Awaited<ReturnType<typeof startCluster>>;
  let keys: string[];
  beforeAll(async () => {
    cluster = await startCluster(REDIS_SERVER);
    keys = await times(3, (i) => keyOn(cluster, i));
  });
  afterAll(() => cluster.stop());
  const start = (options = {}, clientOptions = {}) =>
    startOn(borrow(new Client(cluster.seeds, clientOptions)), options);

  it.each(['user', '{same}', '}{same}'])('spreads keys like %s1 over all shards', async (stem) => {
    const prefix = `spread${stem.length}`;
    const { limiter } = await start({ prefix });
    const decisions = await times(300, (i) => limiter.consume(limit(stem + i)));
    expect(decisions.filter(({ allowed, degraded }) => allowed && !degraded)).toHaveLength(300);
    for (const { admin } of cluster.masters) {
      expect((await admin.keys(`${prefix}:*:calls:*`)).length).toBeGreaterThan(60);
    }
  });

  it.each(['shop:', '{shop}:'])('works under the keyPrefix %s', async (keyPrefix) => {
    const { limiter, outages } = await start({}, { keyPrefix });
    const decisions = await times(3, () => limiter.consume(keys.map((key) => limit(key, 2))));
    expect(decisions.map(({ allowed }) => allowed)).toEqual([true, true, false]);
    expect(outages).toEqual([]);
  });

  it('never passes a limit across slots, and a refused call spends nothing', async () => {
    const apps = await times(2, () => start({ prefix: 'across' }));
    const [tight, loose] = [limit(keys[0], 10), limit(keys[1], 1000)];
    const decisions = await times(200, (i) => apps[i % 2].limiter.consume([tight, loose]));
    expect(decisions.filter(({ allowed }) => allowed)).toHaveLength(10);
    expect(decisions.filter(({ degraded }) => degraded)).toEqual([]);
    await until(async () => (await apps[0].limiter.peek(loose)).remaining === 990);
  });

  it('blocks across slots, but not for charges that were given back', async () => {
    const { limiter, outcomes } = await start();
    const guarded = limit(keys[0], 2, { name: 'guarded', block: '1d' });
    const [spent, loose] = [limit(keys[1], 1), limit(keys[2], 100)];
    await limiter.consume(spent);
    await times(10, () => limiter.consume([guarded, spent]));
    expect(await limiter.peek(guarded)).toMatchObject({ allowed: true, remaining: 2 });

    expect(await outcomes(2, [guarded, loose])).toEqual([true, true]);
    expect(await limiter.consume([guarded, spent])).toMatchObject({ reason: 'blocked' });
    expect(await limiter.consume([guarded, loose])).toMatchObject({ reason: 'blocked' });
    expect((await limiter.peek(loose)).remaining).toBe(98);
  });

  it('keeps counting for a frozen shard while the others answer', async () => {
    const { limiter, outcomes } = await start({ timeout: '300ms' });
    const { masters } = cluster;
    await limiter.consume(limit(keys[1]));
    await masters[1].freeze();
    afterTest(() => masters[1].thaw());
    await times(4, () => limiter.consume(limit(keys[1])));
    expect(await limiter.consume(limit(keys[2]))).toMatchObject({ degraded: false });
    expect(await outcomes(3, limit(keys[1]))).toEqual([true, false, false]);
  });

  it('charges once when a reply is lost', async () => {
    const client = borrow(new Client(cluster.seeds));
    const duplicate = jest.spyOn(client, 'duplicate');
    const { limiter } = await startOn(client, { prefix: 'lost', timeout: '5s' });
    const witness = await start({ prefix: 'lost' });
    const remaining = async () => (await witness.limiter.peek(limit(keys[0], 10))).remaining;
    await limiter.consume(limit(keys[0], 10));
    const { stream } = (duplicate.mock.results[0].value as Cluster)
      .nodes()
      .find(({ options }) => options.port === cluster.masters[0].port);
    stream.pause();
    const unanswered = limiter.consume(limit(keys[0], 10));
    await until(async () => (await remaining()) === 8);
    stream.destroy();
    expect(await unanswered).toMatchObject({ allowed: true, degraded: true });
    expect(await remaining()).toBe(8);
  });

  it('degrades only the keys of a shard that is down', async () => {
    const { limiter, recovery, outages } = await start({ timeout: 400 });
    const overridesSlot = await cluster.masters[0].admin.cluster('KEYSLOT', '=overrides');
    const index = (Math.floor((overridesSlot * 3) / 16384) + 1) % 3;
    const victim = cluster.masters[index];
    await times(3, (i) => limiter.consume(limit(keys[i])));
    victim.freeze();
    afterTest(() => victim.thaw());
    for (let round = 0; round < 2; round++) {
      const [decisions, ms] = await timed(() => times(3, (i) => limiter.consume(limit(keys[i]))));
      expect(decisions.map(({ degraded }) => degraded)).toEqual(keys.map((_, i) => i === index));
      expect(ms).toBeLessThan(400 + SLACK_MS);
    }
    for (let max = 1; max < 10; max++)
      await limiter.override({ name: 'calls', key: 'vip' }, { max, for: '1h' });
    victim.thaw();
    await recovery(keys[index]);
    const shard = `${HOST}:${victim.port}`;
    expect(outages).toMatchObject([
      { type: 'store-down', shard },
      { type: 'store-up', shard },
    ]);
  });

  it('scans and checks every master, and names the one that is full', async () => {
    const source = borrow(new Client(cluster.seeds, { keyPrefix: 'shop*:' }));
    const { context } = await openLayer(source);
    const names = keys.map((key) => context.layout.scratch(key));
    await times(3, (i) => cluster.masters[i].admin.set(names[i], 'x'));
    const found = [];
    for await (const page of context.scan('k*')) found.push(...page);
    expect(found.sort()).toEqual(names.sort());

    const { admin, port } = cluster.masters[2];
    await admin.config('SET', 'maxmemory', '1');
    afterTest(() => admin.config('SET', 'maxmemory', '0'));
    expect(await context.checkHealth()).toMatchObject([
      { shard: `${HOST}:${port}`, cause: 'full' },
    ]);
  });

  it('opens a connection again that a master has closed, without an outage', async () => {
    const { limiter, outages } = await start();
    await times(3, (i) => limiter.consume(limit(keys[i])));
    await cluster.masters[0].admin.client('KILL', 'TYPE', 'normal');
    await sleep(100);
    const decisions = await times(3, (i) => limiter.consume(limit(keys[i])));
    expect(decisions).toMatchObject(keys.map(() => ({ remaining: 3, degraded: false })));
    expect(outages).toEqual([]);
  });

  it('replaces a socket that has died silently', async () => {
    const client = borrow(new Client(cluster.seeds));
    const duplicate = jest.spyOn(client, 'duplicate');
    const { limiter, recovery } = await startOn(client, { timeout: 400 });
    await times(3, (i) => limiter.consume(limit(keys[i])));
    for (const node of (duplicate.mock.results[0].value as Cluster).nodes()) node.stream.pause();
    expect((await limiter.consume(limit(keys[0]))).degraded).toBe(true);
    await recovery(keys[0]);
    expect((await limiter.peek(limit(keys[0]))).remaining).toBe(3);
  });

  it('stops the boot if the client lacks a private name that we read', async () => {
    const client = borrow(new Client(cluster.seeds, { lazyConnect: true }));
    const changed = Object.assign(client.duplicate(), { slots: undefined });
    jest.spyOn(client, 'duplicate').mockReturnValue(changed);
    await expect(startOn(client)).rejects.toThrow(/no Cluster\.slots/);
  });

  it('names a wrong password and missing permissions, with advice that is enough', async () => {
    const permit = (rules: string) =>
      times(3, (i) =>
        cluster.masters[i].admin.call(
          'ACL',
          'SETUSER',
          'app',
          'reset',
          'on',
          '>secret-1',
          ...rules.split(' '),
        ),
      );
    const login = (password: string) =>
      start({ prefix: 'app' }, { redisOptions: { username: 'app', password } });
    await permit('~* +@all -evalsha');
    await expect(login('stale')).rejects.toThrow(/WRONGPASS.*password/);
    const { message } = await login('secret-1').catch((error) => error);
    await permit('~* +@all -cluster');
    await expect(login('secret-1')).rejects.toThrow(/NOPERM.*\+cluster\|slots/);
    await permit(/permissions "(.+)"/.exec(message)[1]);
    const { limiter } = await login('secret-1');
    expect(await limiter.consume(keys.map((key) => limit(key)))).toMatchObject({
      remaining: 4,
      degraded: false,
    });
  });

  /** Moves the slot of `key` a Redis key at a time, and calls `midway` after each. */
  async function migrate(key: string, from: any, to: any, midway: () => Promise<unknown>) {
    const slot = await from.admin.cluster('KEYSLOT', key);
    const [source, target] = [await from.admin.cluster('MYID'), await to.admin.cluster('MYID')];
    await to.admin.cluster('SETSLOT', slot, 'IMPORTING', source);
    await from.admin.cluster('SETSLOT', slot, 'MIGRATING', target);
    for (let name; ([name] = await from.admin.cluster('GETKEYSINSLOT', slot, 1)).length > 0;) {
      await from.admin.migrate(HOST, to.port, name, 0, 5000);
      await midway();
    }
    for (const { admin } of new Set([to, from, ...cluster.masters])) {
      await admin.cluster('SETSLOT', slot, 'NODE', target);
    }
  }

  it('counts every call once while a slot migrates under load', async () => {
    await times(3, (i) => cluster.masters[i].admin.flushall());
    const { limiter, outages } = await start({ timeout: '5s' });
    const rules = [limit(keys[0], HUGE), limit(keys[0], HUGE, { name: 'second' })];
    let [admitted, degraded] = [0, 0];
    const stop = underLoad(async () => {
      const decision = await limiter.consume(rules);
      admitted += Number(decision.allowed);
      degraded += Number(decision.degraded);
    });
    const progress = (from = admitted) => until(() => admitted > from + 50);
    const [a, b] = cluster.masters;
    for (const [from, to] of [
      [a, b],
      [b, a],
    ]) {
      await progress();
      await to.admin.script('FLUSH');
      await migrate(keys[0], from, to, () => sleep(100));
    }
    await progress();
    await stop();
    expect([degraded, outages]).toEqual([0, []]);
    for (const rule of rules) expect((await limiter.peek(rule)).remaining).toBe(HUGE - admitted);
  });

  it('does not take a slow migration for an outage of the shard', async () => {
    await times(3, (i) => cluster.masters[i].admin.flushall());
    const { limiter, outages, logs } = await start({ timeout: 400 });
    const rules = [limit(keys[1]), limit(keys[1], 5, { name: 'second' })];
    await limiter.consume(rules);
    const degraded: boolean[] = [];
    await migrate(keys[1], cluster.masters[1], cluster.masters[2], async () => {
      degraded.push((await limiter.consume(rules)).degraded);
    });
    expect(degraded).toEqual([true, false]);
    expect([outages, logs]).toEqual([[], [expect.stringMatching(/slow to migrate/)]]);
    // The call that was admitted meanwhile is charged too, once.
    await until(async () => (await limiter.peek(rules[0])).remaining === 2);
  });
});

describeWithRedis('a Cluster that loses a master under load', () => {
  it('follows the failover, and charges no call twice', async () => {
    const config = ['cluster-node-timeout 2000', 'cluster-require-full-coverage no'];
    const cluster = await startCluster(REDIS_SERVER, { replicas: true, config });
    afterTest(cluster.stop);
    const [lost, safe] = [await keyOn(cluster, 0), await keyOn(cluster, 1)];
    const [master, replica] = [cluster.nodes[0], cluster.nodes[3]];
    for (const { admin } of cluster.nodes) {
      await until(async () => String(await admin.cluster('NODES')).match(/slave/g)?.length === 3);
    }
    const apps = await times(2, async (i) => {
      const app = await startOn(borrow(new VERSIONS[i][1](cluster.seeds)));
      await app.limiter.consume(limit(lost, 2, { name: 'early' }));
      const counts = { [lost]: { calls: 0, degraded: 0 }, [safe]: { calls: 0, degraded: 0 } };
      const stop = underLoad(async (call) => {
        const key = call % 2 ? lost : safe;
        const { degraded } = await app.limiter.consume(limit(key, HUGE));
        counts[key].calls++;
        counts[key].degraded += Number(degraded);
      });
      return { ...app, counts, stop };
    });
    await until(async () => (await replica.admin.dbsize()) >= 4);
    await master.kill();
    await until(
      async () => (await replica.admin.info('replication')).includes('role:master'),
      30_000,
    );
    await times(2, (i) => apps[i].recovery(lost));

    for (const { limiter, counts, stop, outageTypes } of apps) {
      await stop();
      const charged = async (key: string) =>
        HUGE - (await limiter.peek(limit(key, HUGE))).remaining;
      expect(counts[safe]).toEqual({ calls: await charged(safe), degraded: 0 });
      expect(counts[lost].degraded).toBeGreaterThan(0);
      await limiter.flush();
      expect(await charged(lost)).toBeLessThanOrEqual(counts[lost].calls);
      expect(await charged(lost)).toBeGreaterThanOrEqual(counts[lost].degraded - 8);
      expect((await limiter.peek(limit(lost, 2, { name: 'early' }))).remaining).toBe(1);
      await until(() => outageTypes().length > 1, 5000);
      expect(outageTypes()).toEqual(['store-down', 'store-up']);
    }
  }, 60_000);
});

describeWithRedis('a Cluster that is killed whole', () => {
  it('is used again when it is back, also by apps that booted meanwhile', async () => {
    const cluster = await startCluster(REDIS_SERVER);
    afterTest(cluster.stop);
    const keys = await times(3, (i) => keyOn(cluster, i));
    const boot = () => times(2, (i) => startOn(borrow(new VERSIONS[i][1](cluster.seeds))));
    const early = await boot();
    await times(3, (i) => cluster.nodes[i].kill());
    const apps = [...early, ...(await boot())];
    await times(4, async (i) => {
      const [decision, ms] = await timed(() =>
        apps[i].limiter.consume(keys.map((key) => limit(key))),
      );
      expect(decision).toMatchObject({ allowed: true, degraded: true });
      expect(ms).toBeLessThan(1000 + SLACK_MS);
    });
    await times(3, (i) => cluster.nodes[i].restart());
    for (const { admin } of cluster.nodes) {
      await until(async () => String(await admin.cluster('INFO')).includes('cluster_state:ok'));
    }
    await Promise.all(apps.flatMap(({ recovery }) => keys.map((key) => recovery(key))));
    for (const { limiter } of apps) {
      const { limits } = await limiter.consume(keys.map((key) => limit(key)));
      expect(limits).toMatchObject(keys.map(() => ({ remaining: 3, degraded: false })));
    }
  });
});
