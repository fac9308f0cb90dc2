// The children load the built package: run `npm run build` first, as `npm test` does.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { afterTest, startContext } from '../support/apps.js';
import { describeWithRedis, until, useRedis } from '../support/redis.js';
import { ALGORITHMS } from './scenario.js';

const INSTANCE = fileURLToPath(new URL('./instance.js', import.meta.url));
const LEASE_MS = 15_000;

describeWithRedis('separate processes', () => {
  const redis = useRedis();

  async function startInstance() {
    const child = fork(INSTANCE, [redis.url], { execArgv: [] });
    const exited = once(child, 'exit');
    const kill = () => (child.kill('SIGKILL'), exited);
    afterTest(kill);
    const died = exited.then(() => Promise.reject(new Error('The instance has exited.')));
    const answer = async () => (await Promise.race([once(child, 'message'), died]))[0];
    await answer();
    async function admitted(count: number, limit: object) {
      child.send({ count, limit });
      const decisions = await answer();
      expect(decisions.filter(({ degraded }) => degraded === false)).toHaveLength(count);
      return decisions.filter(({ allowed }) => allowed).length;
    }
    return { admitted, kill };
  }

  it('admit exactly max of 1,000 calls at once', async () => {
    const instances = await Promise.all([startInstance(), startInstance()]);
    for (const algorithm of ALGORITHMS) {
      const window = algorithm === 'concurrency' ? undefined : '36500d';
      const limit = { name: algorithm, key: 'merged', algorithm, max: 100, window };
      // Like calls are merged, but those with a shadow rule are decided one by one.
      const pair = [
        { ...limit, key: 'apart' },
        { name: 'shadow', key: algorithm, max: 1000, window: '1h', shadow: true },
      ];
      for (const limits of [limit, pair]) {
        const [a, b] = await Promise.all(instances.map(({ admitted }) => admitted(500, limits)));
        expect([algorithm, a + b]).toEqual([algorithm, 100]);
      }
    }
  }, 60_000);

  it('lose their slots when killed, while a live call keeps its own', async () => {
    const [live, doomed] = await Promise.all([startInstance(), startInstance()]);
    const { limiter } = await startContext({
      redis: redis.url,
      prefix: 'ratelimit',
      timeout: '20s',
    });
    const limit = { name: 'exports', key: 'acme', algorithm: 'concurrency', max: 3 } as const;
    // Taken first, so it would be the first to lapse.
    expect(await live.admitted(1, limit)).toBe(1);
    const askedAt = performance.now();
    expect(await doomed.admitted(5, limit)).toBe(2);
    await doomed.kill();
    await until(async () => (await limiter.peek(limit)).allowed, 2 * LEASE_MS);
    expect(performance.now() - askedAt).toBeGreaterThan(LEASE_MS - 100);
    expect(await live.admitted(5, limit)).toBe(2);
  }, 90_000);
});
