import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { Reservation } from '../../../src/core/settlement/reservation.js';
import { fakeClock, startContext } from '../../support/apps.js';
import { onBothStores } from '../../support/stores.js';

const slot = { name: 'slot', algorithm: 'concurrency', max: 1 } as const;
const tokens = { name: 'tokens', max: 1000, window: '1h', cost: 100 };
const calls = { name: 'calls', max: 10, window: '1h' };

onBothStores((store) => {
  const start = async () => (await startContext({ ...store(), clock: fakeClock() })).limiter;

  it.each([NaN, -1, 'many'])('frees the slot when settle is given %p', async (cost) => {
    const limiter = await start();
    const decision = await limiter.consume([slot, tokens]);
    await expect(decision.settle(cost as number)).rejects.toThrow('cost to settle');
    expect((await limiter.consume(slot)).allowed).toBe(true);
    await decision.settle(300);
    expect((await limiter.peek(tokens)).used).toBe(300);
    expect((await limiter.peek(slot)).remaining).toBe(0);
  });

  it('frees the slot and keeps the charge at the end of an `await using` block', async () => {
    const limiter = await start();
    async function work() {
      await using decision = await limiter.consume([slot, tokens]);
      throw new Error(`failed with ${decision.remaining} left`);
    }
    await expect(work()).rejects.toThrow('failed with 0 left');
    expect((await limiter.peek(slot)).remaining).toBe(1);
    expect((await limiter.peek(tokens)).used).toBe(100);
  });

  it('has answered every settlement when a flush resolves', async () => {
    const limiter = await start();
    const decision = await limiter.consume([slot, tokens]);
    let answered = false;
    void decision.settle(5).then(() => (answered = true));
    await limiter.flush();
    expect(answered).toBe(true);
  });

  it('makes one decision of several, whose first end counts', async () => {
    const limiter = await start();
    const parts = [await limiter.consume(calls), await limiter.consume([slot, tokens])];
    const whole = Reservation.combine(parts as Reservation[]);
    expect(whole).toMatchObject({ allowed: true, name: 'slot', remaining: 0 });
    expect(whole.limits.map(({ name }) => name)).toEqual(['calls', 'slot', 'tokens']);
    await whole.settle(700);
    await whole.refund();
    await parts[1].refund();
    const peeks = await Promise.all([calls, slot, tokens].map((limit) => limiter.peek(limit)));
    expect(peeks.map(({ used }) => used)).toEqual([1, 0, 700]);
    expect(Reservation.combine([])).toMatchObject({ allowed: true, max: Infinity, limits: [] });
  });

  it('leaves a charge open for a later end', async () => {
    const limiter = await start();
    const decision = (await limiter.consume([slot, tokens, calls])) as Reservation;
    await Reservation.end(decision, ({ quota }) => (quota.cost === 100 ? undefined : 1));
    expect((await limiter.peek(slot)).used).toBe(0);
    await decision.refund();
    expect([(await limiter.peek(tokens)).used, (await limiter.peek(calls)).used]).toEqual([0, 1]);
  });

  it('never takes an unlimited rule for the tightest', async () => {
    const limiter = await start();
    const decision = await limiter.consume([{ ...tokens, max: Infinity }, calls]);
    expect(decision).toMatchObject({ name: 'calls', remaining: 9, used: 1 });
    expect(decision.limits[0]).toMatchObject({ max: Infinity, remaining: Infinity, used: 0 });
  });

  describe.each(['sliding-window', 'token-bucket', 'fixed-window'] as const)('%s', (algorithm) => {
    it.each([undefined, '1h'])('gives a true retry time, with a block of %s', async (block) => {
      const limiter = await start();
      const login = { name: 'login', algorithm, max: 5, window: '15m', count: 'failures' } as const;
      const attempt = () => limiter.consume({ ...login, block });
      const running = await Promise.all([1, 2, 3, 4, 5].map(attempt));
      expect(await attempt()).toMatchObject({ reason: 'limit', retryAfterMs: 1000 });
      for (const failure of running.splice(1)) await failure.settle();
      expect((await attempt()).retryAfterMs).toBe(1000);
      await running[0].settle();
      const untilFree = algorithm === 'token-bucket' ? 180_000 : 900_000;
      expect((await attempt()).retryAfterMs).toBe(block ? 3_600_000 : untilFree);
    });
  });

  it('lets a call wait for a charge that may be given back', async () => {
    const limiter = await start();
    const limit = { name: 'login', max: 1, window: '15m', count: 'failures', wait: '5s' } as const;
    const first = await limiter.consume(limit);
    const second = limiter.consume(limit);
    await limiter.peek(limit);
    await first.refund();
    expect((await second).allowed).toBe(true);
  });
});

it('frees the slot of a decision that is garbage collected, and no other', async () => {
  const script = 'test/core/settlement/forgotten-slot.js';
  const { stdout } = await promisify(execFile)(process.execPath, ['--expose-gc', script]);
  expect(JSON.parse(stdout)).toEqual({ before: 1, after: 2, spent: 1 });
});
