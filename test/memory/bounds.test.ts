import { createHook } from 'node:async_hooks';
import { fakeClock, startContext } from '../support/apps.js';
import { limit } from '../support/faults.js';

const ALGORITHMS = ['sliding-window', 'token-bucket', 'fixed-window'];

describe.each(ALGORITHMS)('a full memory store (%s)', (algorithm) => {
  async function start(maxMemoryKeys = 100) {
    const clock = fakeClock();
    const { limiter } = await startContext({ maxMemoryKeys, clock });
    const rule = (key: string) => limit(key, 3, { algorithm });
    async function hit(key: string, count = 1) {
      while (--count > 0) await limiter.consume(rule(key));
      return limiter.consume(rule(key));
    }
    async function flood(count: number, hitsEach = 1) {
      for (let i = 0; i < count; i++) await hit(`flood${i}`, hitsEach);
    }
    return { limiter, clock, hit, flood, peek: (key: string) => limiter.peek(rule(key)) };
  }

  it('holds no more than maxMemoryKeys', async () => {
    const { flood, peek } = await start();
    await flood(1000);
    let known = 0;
    for (let i = 0; i < 1000; i++) known += 3 - (await peek(`flood${i}`)).remaining;
    expect(known).toBeLessThanOrEqual(100);
    expect(known).toBeGreaterThan(90);
  });

  it('forgets idle keys before busy, exhausted and refused ones', async () => {
    const { hit, flood, peek } = await start();
    const keys = ['idle', 'busy', 'exhausted', 'refused'];
    for (const [i, key] of keys.entries()) await hit(key, i + 1);
    const remaining = () => Promise.all(keys.map(async (key) => (await peek(key)).remaining));
    await flood(1000);
    expect(await remaining()).toEqual([3, 1, 0, 0]);
  });

  it('never unlocks a blocked key, even in a flood of refused ones', async () => {
    const { limiter, hit, flood } = await start();
    await hit('blocked');
    await limiter.block({ name: 'calls', key: 'blocked' }, '1d');
    await flood(1000, 4);
    expect((await hit('blocked')).reason).toBe('blocked');
  });

  it('refuses new keys while it holds only blocked ones', async () => {
    const { limiter, clock, hit } = await start(10);
    for (let i = 0; i < 10; i++) {
      await hit(`k${i}`);
      await limiter.block({ name: 'calls', key: `k${i}` }, '1m');
    }
    expect((await hit('new')).reason).toBe('unavailable');
    expect((await hit('k0')).reason).toBe('blocked');
    clock.advance(60_000);
    expect((await hit('new')).allowed).toBe(true);
  });

  it('has one timer for all keys', async () => {
    const { flood } = await start(5000);
    let timers = 0;
    const hook = createHook({ init: (_, type) => void (timers += Number(type === 'Timeout')) });
    hook.enable();
    await flood(1000);
    hook.disable();
    expect(timers).toBe(1);
  });
});
