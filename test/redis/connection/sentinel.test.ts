import { Redis } from 'ioredis';
import { Redis as Redis6 } from 'ioredis6';
import { describeWithRedis, HOST, until } from '../../support/redis.js';
import { borrow, limit, startOn, startRedis } from '../../support/faults.js';

describeWithRedis('Sentinel', () => {
  it.each(['kill', 'freeze'] as const)(
    'moves to the new master after a %s',
    async (fault) => {
      const master = await startRedis(['repl-diskless-sync-delay 0']);
      const replica = await startRedis([`replicaof ${HOST} ${master.port}`]);
      await until(async () => (await replica.admin.info()).includes('master_link_status:up'));
      const sentinel = await startRedis(
        [
          `sentinel monitor main ${HOST} ${master.port} 1`,
          'sentinel down-after-milliseconds main 1500',
        ],
        ['--sentinel'],
      );
      await until(async () =>
        String(await sentinel.admin.call('SENTINEL', 'REPLICAS', 'main')).includes(
          'master-link-status,ok',
        ),
      );
      const options = { sentinels: [{ host: HOST, port: sentinel.port }], name: 'main' };
      const apps = [
        await startOn(options),
        await startOn(borrow(new Redis(options))),
        await startOn(borrow(new Redis6(options))),
      ];
      for (const { outcomes } of apps) await outcomes(3, limit('a'));
      await master.admin.set('replicated', 'yes');
      await until(() => replica.admin.get('replicated'));

      await master[fault]();
      const during = await Promise.all(apps.map(({ limiter }) => limiter.consume(limit('b'))));
      expect(during).toMatchObject(apps.map(() => ({ allowed: true, degraded: true })));
      await until(async () => {
        const [, port] = await sentinel.admin.call('SENTINEL', 'GET-MASTER-ADDR-BY-NAME', 'main');
        return Number(port) === replica.port;
      }, 20_000);
      await Promise.all(apps.map(({ recovery }) => recovery()));
      for (const { outcomes, outageTypes } of apps) {
        expect(await outcomes(3, limit('a'))).toEqual([true, true, false]);
        expect(outageTypes()).toEqual(['store-down', 'store-up']);
      }
    },
    45_000,
  );

  it('names a wrong password of the sentinels at boot', async () => {
    const { port } = await startRedis(['requirepass right-1'], ['--sentinel']);
    const options = {
      sentinels: [{ host: HOST, port }],
      name: 'main',
      sentinelPassword: 'stale-2',
    };
    await expect(startOn(options)).rejects.toThrow(/WRONGPASS/);
  });
});
