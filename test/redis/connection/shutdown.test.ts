import { fork } from 'node:child_process';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { Redis } from 'ioredis';
import { afterTest } from '../../support/apps.js';
import { describeWithRedis, until } from '../../support/redis.js';
import { borrow, limit, startOn, startRedis } from '../../support/faults.js';

describeWithRedis('app.close()', () => {
  it('finishes calls under way, closes our client and leaves a borrowed one as it was', async () => {
    const server = await startRedis();
    const client = borrow(new Redis(server.url));
    await client.ping();
    const listeners = () => ['ready', 'error', 'end'].map((event) => client.listenerCount(event));
    const before = listeners();
    for (const redis of [server.url, client]) {
      const { app, limiter } = await startOn(redis);
      const last = limiter.consume(limit('a'));
      await app.close();
      expect((await last).degraded).toBe(false);
    }
    await until(async () => (await server.admin.info('clients')).includes('connected_clients:2'));
    expect(await client.ping()).toBe('PONG');
    expect(listeners()).toEqual(before);
  });

  it('lets the process exit, whether Redis is up, down or frozen', async () => {
    const runs = ['owned', 'borrowed'].flatMap((ownership) =>
      [undefined, 'kill', 'freeze'].map(async (fault) => {
        const server = await startRedis();
        const script = new URL('closing-app.js', import.meta.url).pathname;
        const child = fork(script, [server.url, ownership], { execArgv: [], silent: true });
        afterTest(() => child.kill('SIGKILL'));
        const output = Promise.all([text(child.stdout), text(child.stderr)]);
        await once(child, 'message');
        if (fault) await server[fault]();
        // Long enough for the search for a better connection to have begun.
        child.send(fault ? 2600 : 0);
        await until(() => child.exitCode !== null, 12_000);
        expect([child.exitCode, ...(await output)]).toEqual([0, 'true\n', '']);
      }),
    );
    await Promise.all(runs);
  }, 60_000);
});
