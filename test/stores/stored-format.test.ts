// During a deploy, old and new instances share their counters. If this test fails, the stored format
// has changed: raise its version in src/redis/key-layout.ts instead of editing these bytes.
import { describeWithRedis, useRedis } from '../support/redis.js';
import { startLimiter } from './scenario.js';

const START = Date.UTC(2030, 0, 1);
/** As an integer and as a double. It is random when written. */
const GENERATION = /\b(40000001|41d0000000400000)\b/;
const login = { key: 'alice', max: 10, window: '1m', count: 'failures', block: '1h' };

// Each holds 4 units from START, 3 units of an open call from 3 s later, and a block until 5 s.
const FIXTURES = [
  {
    limit: { ...login, algorithm: 'sliding-window' },
    key: 'app:v1:{alice}:login:s60000',
    scores: [-START, -START - 3000],
    // Brief: time, units, used, max, generation, time - oldest, expiresAt - time.
    // Full: time, units, held, used, max, generation, oldest, expiresAt, pending, blockedUntil.
    records: [
      '01b8dac5b400 0004 0004 000a 40000001 00000000 000124f8',
      '01b8dac5bfb8 000000000003 000000000003 000000000007 00000000000a 40000001 01b8dac5b400 01b8dac6d8f8 000000000003 01b8dac5c788',
    ],
    eightUnitsAt5s: { resetMs: 55_000, retryAfterMs: 58_000 },
    remainingAt15s: 3,
  },
  {
    limit: { key: 'alice', max: 10, algorithm: 'concurrency' },
    key: 'app:v1:{alice}:login:c',
    scores: [-START, -START - 3000],
    records: [
      '01b8dac5b400 0004 0004 000a 40000001 00000000 0000493e',
      '01b8dac5bfb8 000000000003 000000000000 000000000007 00000000000a 40000001 01b8dac5b400 01b8dac5fd3e 000000000000 01b8dac5c788',
    ],
    eightUnitsAt5s: { resetMs: 0, retryAfterMs: 1000 },
    remainingAt15s: 7,
  },
  {
    limit: { ...login, algorithm: 'token-bucket' },
    key: 'app:v1:{alice}:login:t60000',
    // time, debt, refilled, rate, pending, max, blockedUntil, expiresAt, generation
    records: [
      '427b8dac5bfb8000 4117cdc000000000 40dd4c0000000000 4024000000000000 4008000000000000 4024000000000000 427b8dac5c788000 427b8dac692a8000 41d0000000400000',
    ],
    eightUnitsAt5s: { resetMs: 1000, retryAfterMs: 25_000 },
    remainingAt15s: 5,
  },
  {
    limit: { ...login, algorithm: 'fixed-window' },
    key: 'app:v1:{alice}:login:f60000',
    // endsAt, used, pending, max, blockedUntil, expiresAt, generation
    records: [
      '427b8dac69e60000 401c000000000000 4008000000000000 4024000000000000 427b8dac5c788000 427b8dac6d8f8000 41d0000000400000',
    ],
    eightUnitsAt5s: { resetMs: 55_000, retryAfterMs: 55_000 },
    remainingAt15s: 3,
  },
  {
    limit: {
      ...login,
      algorithm: 'fixed-window',
      window: undefined,
      period: { start: new Date(START), end: new Date(START + 60_000) },
    },
    key: 'app:v1:{alice}:login:p',
    // givenStart, startsAt, endsAt, usedInGiven, usedInRepeats, chargedAt, imported,
    // used, pending, max, blockedUntil, expiresAt, generation
    records: [
      '427b8dac5b400000 427b8dac5b400000 427b8dac69e60000 0000000000000000 0000000000000000 427b8dac5bfb8000 0000000000000000 401c000000000000 4008000000000000 4024000000000000 427b8dac5c788000 427b975456a48000 41d0000000400000',
    ],
    eightUnitsAt5s: { resetMs: 55_000, retryAfterMs: 55_000 },
    remainingAt15s: 3,
  },
];

describeWithRedis('stored format v1', () => {
  const redis = useRedis();
  beforeEach(() => redis.admin.flushall());

  describe.each(FIXTURES)('of $key', ({ key, scores, records, ...fixture }) => {
    const limit: any = { name: 'login', ...fixture.limit };
    const start = () => startLimiter({ redis: redis.url, prefix: 'app' });

    it('is read', async () => {
      for (const [i, record] of records.entries()) {
        const bytes = Buffer.from(record.replaceAll(' ', ''), 'hex');
        await (scores ? redis.admin.zadd(key, scores[i], bytes) : redis.admin.set(key, bytes));
      }
      const { limiter, clock } = await start();
      clock.advance(3000);
      expect(await limiter.consume(limit)).toMatchObject({ reason: 'blocked', retryAfterMs: 2000 });
      clock.advance(2000);
      expect(await limiter.consume({ ...limit, cost: 8 })).toMatchObject({
        reason: 'limit',
        remaining: 3,
        degraded: false,
        ...fixture.eightUnitsAt5s,
      });
      clock.advance(10_000);
      expect((await limiter.peek(limit)).remaining).toBe(fixture.remainingAt15s);
    });

    it('is written', async () => {
      const { limiter, clock } = await start();
      const first = await limiter.consume({ ...limit, cost: 4 });
      if (limit.count) await first.settle();
      clock.advance(3000);
      await Promise.all([limiter.consume({ ...limit, cost: 3 }), limiter.block(limit, '2s')]);
      const stored: Buffer[] = scores
        ? await redis.admin.zrevrangeBuffer(key, 0, -1)
        : [await redis.admin.getBuffer(key)];
      expect(stored).toHaveLength(records.length);
      for (const [i, record] of records.entries()) {
        const pattern = record.replace(GENERATION, (hex) => `.{${hex.length}}`).replaceAll(' ', '');
        expect(stored[i].toString('hex')).toMatch(new RegExp(`^${pattern}$`));
        if (scores) expect(Number(await redis.admin.zscore(key, stored[i]))).toBe(scores[i]);
      }
    });
  });

  it('reads a log of 1,000 entries, and shortens it at its next charge', async () => {
    const key = 'app:v1:{alice}:calls:s3600000';
    const members = Array.from({ length: 1000 }, (_, i) => {
      // Brief, with one unit every second.
      const member = Buffer.alloc(24);
      member.writeUIntBE(START + i * 1000, 0, 6);
      [1, i + 1, 1000].forEach((value, field) => member.writeUInt16BE(value, 6 + 2 * field));
      [7, i * 1000, 4_500_000].forEach((value, field) =>
        member.writeUInt32BE(value, 12 + 4 * field),
      );
      return [-START - i * 1000, member];
    });
    await redis.admin.zadd(key, ...members.flat());
    const { limiter, clock } = await startLimiter({ redis: redis.url, prefix: 'app' });
    const limit = { name: 'calls', key: 'alice', max: 1000, window: '1h' } as const;
    clock.advance(1_000_000);
    expect((await limiter.consume({ ...limit, cost: 500 })).retryAfterMs).toBe(3_099_000);
    clock.advance(2_700_000);
    expect(await limiter.consume(limit)).toMatchObject({ remaining: 100, degraded: false });
    expect(await redis.admin.zcard(key)).toBeLessThanOrEqual(128);
    clock.advance(899_000);
    expect((await limiter.peek(limit)).remaining).toBe(999);
  });
});
