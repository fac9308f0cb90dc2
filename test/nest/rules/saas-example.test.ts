import { randomUUID } from 'node:crypto';
import { NestFactory } from '@nestjs/core';
import { AppModule } from '../../../examples/saas/app.module.js';
import { afterTest, fakeClock, recordingLogger, statuses } from '../../support/apps.js';
import { onBothStores } from '../../support/stores.js';

const HOUR_S = 3600;

onBothStores((store) => {
  async function start() {
    // Acme's month ends 17 hours later, at midnight in Berlin.
    const clock = fakeClock(Date.parse('2030-02-14T07:00:00+01:00'));
    const logger = recordingLogger();
    const module = AppModule.on({ ...store(), clock, prefix: randomUUID() });
    const app = await NestFactory.create(module, { logger, forceCloseConnections: true });
    afterTest(() => app.close());
    await app.listen(0, '127.0.0.1');
    const url = await app.getUrl();
    const send = (org: string, path: string, init: RequestInit = {}) =>
      fetch(url + path, { ...init, headers: { 'x-api-key': `${org}-key` } });
    const usageOf = async (org: string) => (await send(org, '/usage')).json();
    const spend = (count: number) =>
      statuses(count, () => (clock.advance(1000), send('acme', '/forecast')));
    return { send, usageOf, spend, clock, logs: logger.lines };
  }

  test('the free plan runs out, says so twice, and starts afresh on the billing day', async () => {
    const { send, usageOf, spend, clock, logs } = await start();
    expect(await spend(11)).toEqual([...Array(10).fill(200), 429]);
    const resetsInSeconds = 17 * HOUR_S - 11;
    expect((await send('acme', '/forecast')).headers.get('retry-after')).toBe(`${resetsInSeconds}`);
    expect(await usageOf('acme')).toEqual({
      plan: 'free',
      quota: { used: 10, max: 10, resetsInSeconds },
    });
    expect(logs).toEqual([
      'acme has used 8 of its 10 calls this month.',
      'acme has used 10 of its 10 calls this month.',
    ]);
    clock.advance(resetsInSeconds * 1000);
    expect((await usageOf('acme')).quota).toEqual({
      used: 0,
      max: 10,
      resetsInSeconds: 28 * 24 * HOUR_S,
    });
    expect(await spend(1)).toEqual([200]);
  });

  test('an upgrade applies to the next call and keeps what was spent', async () => {
    const { send, usageOf, spend } = await start();
    await spend(11);
    await send('acme', '/plan', { method: 'PUT', body: new URLSearchParams({ plan: 'pro' }) });
    expect(await spend(1)).toEqual([200]);
    expect(await usageOf('acme')).toMatchObject({ plan: 'pro', quota: { used: 11, max: 50_000 } });
  });

  test('the top plan has no limit, and an unknown key no access', async () => {
    const { send, usageOf } = await start();
    expect(await statuses(12, () => send('globex', '/forecast'))).toEqual(Array(12).fill(200));
    expect(await usageOf('globex')).toEqual({ plan: 'enterprise', quota: null });
    expect((await send('nobody', '/forecast')).status).toBe(401);
  });
});
