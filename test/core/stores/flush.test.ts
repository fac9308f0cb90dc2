import { setTimeout as sleep } from 'node:timers/promises';
import { afterTest } from '../../support/apps.js';
import { limit, startOn, startRedis, timed } from '../../support/faults.js';
import { describeWithRedis } from '../../support/redis.js';
import { startSlowLink } from './support.js';

describeWithRedis('flush', () => {
  it('does not wait for later calls, though some are always in flight', async () => {
    const link = await startSlowLink((await startRedis()).port);
    const { limiter } = await startOn(link.url, { timeout: '5s' });
    link.delayMs = 100;
    let calls = 0;
    const load = setInterval(() => void limiter.consume(limit(`k${calls++}`)), 5);
    afterTest(() => clearInterval(load));
    await sleep(50);
    const flushed = limiter.flush().then(() => 'flushed');
    expect(await Promise.race([flushed, sleep(3000, 'waiting', { ref: false })])).toBe('flushed');
  });

  it('waits for a frozen Redis once, as does close', async () => {
    const server = await startRedis();
    const { app, limiter, outcomes } = await startOn(server.url, { timeout: '600ms' });
    await outcomes(20, limit('busy', 100_000));
    await server.freeze();
    afterTest(() => server.thaw());
    await outcomes(3, limit('quiet'));
    for (const finish of [() => limiter.flush(), () => app.close()]) {
      await sleep(50);
      expect((await timed(finish))[1]).toBeLessThan(1100);
    }
  });
});
