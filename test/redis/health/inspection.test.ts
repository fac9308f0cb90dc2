import { createServer } from 'node:net';
import { once } from 'node:events';
import { Redis } from 'ioredis';
import { jest } from '@jest/globals';
import { afterTest } from '../../support/apps.js';
import { limit, proxyTo, startOn, startRedis } from '../../support/faults.js';
import { describeWithRedis, HOST } from '../../support/redis.js';

describeWithRedis('what the boot can see', () => {
  it.each([
    ['volatile-lru', '100mb', 1],
    ['allkeys-lfu', '100mb', 1],
    ['noeviction', '100mb', 0],
    ['volatile-lru', '0', 0],
  ])('%s with maxmemory %s gives %d warning', async (policy, memory, count) => {
    const server = await startRedis([`maxmemory-policy ${policy}`, `maxmemory ${memory}`]);
    const { logs } = await startOn(server.url);
    expect(logs).toEqual(Array(count).fill(expect.stringMatching(`${policy}.*evict.*noeviction`)));
  });

  it('a server that hides INFO is used all the same', async () => {
    const { limiter, logs } = await startOn((await startRedis(['rename-command INFO ""'])).url);
    expect([(await limiter.consume(limit('a'))).degraded, logs]).toEqual([false, []]);
  });

  it('a Lua whose struct has other sizes stops the boot', async () => {
    const proxy = await proxyTo(await startRedis());
    proxy.rewrite = (text: string) => text.replaceAll('I6', 'I4');
    await expect(startOn(proxy.url)).rejects.toThrow(/unsupported struct.*Use Redis or Valkey/);
  });

  it('our clients look up both address families, which ioredis 5.3 does not by default', async () => {
    const { url, port } = await startRedis();
    const defaults = Reflect.get(Redis, 'defaultOptions');
    const replaced = jest.replaceProperty(defaults, 'family', 4);
    const connect = jest.spyOn(Redis.prototype, 'connect');
    afterTest(() => (replaced.restore(), connect.mockRestore()));
    for (const redis of [url, { host: HOST, port }, `${url}?family=4`]) await startOn(redis);
    expect(connect.mock.contexts.map(({ options }: any) => options.family)).toEqual([0, 0, 4]);
  });
});

describe('a server whose replies have the wrong shape', () => {
  const REPLIES = [':1', '$-1', '+OK', '*0', '*2\r\n:1\r\n$1\r\nx', `$48\r\n${'x'.repeat(48)}`];

  it.each(REPLIES)('is an outage (%j)', async (reply) => {
    const server = createServer((socket) => {
      socket.on('error', () => {});
      socket.on('data', (chunk) => {
        const commands = chunk.toString('latin1').match(/\*\d+\r\n\$\d+\r\n/g) ?? [];
        socket.write(`${reply}\r\n`.repeat(commands.length));
      });
    });
    await once(server.listen(0, HOST), 'listening');
    afterTest(() => void server.close());
    const { limiter } = await startOn({ host: HOST, port: (server.address() as any).port });
    const decisions = await Promise.all(['a', 'a', 'b'].map((key) => limiter.consume(limit(key))));
    expect(decisions).toMatchObject(decisions.map(() => ({ allowed: true, degraded: true })));
  });
});
