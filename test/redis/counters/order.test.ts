// The operations of one turn run in the order asked, whatever makes Redis put some of them off.
import { Cluster } from 'ioredis';
import { afterTest, startContext } from '../../support/apps.js';
import { describeWithRedis, REDIS_SERVER, startCluster, useRedis } from '../../support/redis.js';

const slots = (key: string) =>
  ({ name: 'exports', key, algorithm: 'concurrency', max: 1 }) as const;
const calls = (key: string) => ({ name: 'calls', key, max: 1, window: '1h' }) as const;
const ADMITTED = { allowed: true, degraded: false };
const REFUSED = { allowed: false, degraded: false };

describeWithRedis('while Redis has only the script that decides', () => {
  const redis = useRedis();

  it.each([0, 31, 40, 100])(
    'a refund comes before a take that is %d calls later',
    async (between) => {
      const options = { redis: redis.url, timeout: '20s' } as const;
      const [{ limiter }, other] = [await startContext(options), await startContext(options)];
      await (await limiter.consume(calls('warm'))).refund();
      const first = await limiter.consume(calls('alice'));
      await redis.admin.script('FLUSH');
      await other.limiter.consume(calls('warm'));
      const refund = first.refund();
      const others = Array.from({ length: between }, (_, i) => limiter.consume(calls(`key${i}`)));
      const [second] = await Promise.all([limiter.consume(calls('alice')), refund, ...others]);
      expect(second).toMatchObject(ADMITTED);
    },
  );
});

describeWithRedis('while a slot migrates', () => {
  let cluster: Awaited<ReturnType<typeof startCluster>>;
  beforeAll(async () => void (cluster = await startCluster(REDIS_SERVER)), 60_000);
  afterAll(() => cluster.stop());

  async function start() {
    const client = new Cluster(cluster.seeds);
    afterTest(() => client.disconnect());
    return startContext({ redis: client, timeout: '20s' });
  }

  /** Leaves the slot of the key value half moved: its keys stay, and new ones go to the target. */
  async function beginMigration(key: string) {
    const slot = await cluster.masters[0].admin.cluster('KEYSLOT', key);
    const counts = await Promise.all(
      cluster.masters.map(({ admin }) => admin.cluster('COUNTKEYSINSLOT', slot)),
    );
    const owner = counts.findIndex((count) => count > 0);
    const [from, to] = [owner, (owner + 1) % 3].map((i) => cluster.masters[i].admin);
    await to.cluster('SETSLOT', slot, 'IMPORTING', await from.cluster('MYID'));
    await from.cluster('SETSLOT', slot, 'MIGRATING', await to.cluster('MYID'));
  }

  it('a release and a take leave one holder', async () => {
    const { limiter, logs } = await start();
    const first = await limiter.consume(slots('alice'));
    await beginMigration('alice');
    const [, second] = await Promise.all([first.settle(), limiter.consume(slots('alice'))]);
    expect([second, await limiter.consume(slots('alice'))]).toMatchObject([ADMITTED, REFUSED]);
    expect(logs).toEqual([]);
  });

  it('a reset resolves, also twice and with a call after it', async () => {
    const { limiter, logs } = await start();
    const limit = calls('bob');
    await limiter.consume(limit);
    await beginMigration('bob');
    await Promise.all([limiter.reset(limit), limiter.reset(limit)]);
    const decisions = [await limiter.consume(limit), await limiter.consume(limit)];
    expect(decisions).toMatchObject([ADMITTED, REFUSED]);
    expect(logs).toEqual([]);
  });
});
