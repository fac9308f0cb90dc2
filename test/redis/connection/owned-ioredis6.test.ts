import { jest } from '@jest/globals';
import * as ioredis6 from 'ioredis6';

// The app has installed ioredis 6, so the module opens its own client with that.
jest.unstable_mockModule('ioredis', () => ({ Redis: ioredis6.Redis }));
const { describeWithRedis, HOST } = await import('../../support/redis.js');
const { limit, proxyTo, startOn, startRedis } = await import('../../support/faults.js');

describeWithRedis('an owned client of ioredis 6', () => {
  it('outlives a lost reply, dead sockets and a restart', async () => {
    const server = await startRedis();
    const proxy = await proxyTo(server);
    const { limiter, recovery, outageTypes } = await startOn(proxy.url, { timeout: 400 });
    expect(await server.admin.hello()).toContain(3);
    const degraded = async () => (await limiter.consume(limit('victim'))).degraded;
    expect(await degraded()).toBe(false);
    proxy.loseReplyTo('victim');
    expect(await degraded()).toBe(true);
    await recovery();
    proxy.partition();
    expect(await degraded()).toBe(true);
    proxy.heal();
    await recovery();
    expect((await limiter.peek(limit('victim'))).remaining).toBe(3);
    await server.kill();
    expect(await degraded()).toBe(true);
    await server.restart();
    await recovery();
    expect(outageTypes()).toEqual(Array(3).fill(['store-down', 'store-up']).flat());
  });

  it('names a wrong password at boot', async () => {
    const { port } = await startRedis(['requirepass right-1']);
    await expect(startOn({ host: HOST, port, password: 'stale-2' })).rejects.toThrow(/WRONGPASS/);
  });
});
