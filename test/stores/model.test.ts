import * as fc from 'fast-check';
import RedisMock from 'ioredis-mock';
import { describeWithRedis, useRedis } from '../support/redis.js';
import { Model } from './model.js';
import { ALGORITHMS, type Mix, Player, scenarios, seeded, startLimiter } from './scenario.js';

const MIXES: [string, Mix][] = [
  ...ALGORITHMS.map((algorithm): [string, Mix] => [algorithm, { algorithms: [algorithm] }]),
  ['all algorithms together', { algorithms: ALGORITHMS }],
  ['logs that grow', { algorithms: ['sliding-window'], scales: [1], brisk: true }],
];
const TIMEOUT_MS = 120_000;

/** Holds a store to the model, or else to the memory store. */
async function compare(options: object, mix: Mix, runs: number, reference: 'model' | 'memory') {
  const { limiter, clock } = await startLimiter(options);
  const memory = reference === 'memory' && (await startLimiter({}, clock)).limiter;
  const property = fc.asyncProperty(scenarios(mix), async (scenario) => {
    const player = new Player(scenario, clock, [memory || new Model(clock), limiter]);
    await player.play().finally(() => player.finish());
  });
  await fc.assert(property, seeded(runs));
}

describe('the memory store', () => {
  it.each(MIXES)('follows the model: %s', (_, mix) => compare({}, mix, 100, 'model'), TIMEOUT_MS);
});

describe('ioredis-mock', () => {
  it(
    'follows the model',
    () => compare({ redis: new RedisMock() }, { algorithms: ALGORITHMS }, 8, 'model'),
    TIMEOUT_MS,
  );
});

describeWithRedis('Redis', () => {
  const redis = useRedis();
  const WITHOUT_EXPIRY = `
    local keys, bare = redis.call('KEYS', '*}:*'), {}
    for _, key in ipairs(keys) do
      if redis.call('PTTL', key) < 0 then bare[#bare + 1] = key end
    end
    return { #keys, bare }`;

  async function compareOnRedis(mix: Mix, runs: number, reference: 'model' | 'memory') {
    await redis.admin.flushall();
    await compare({ redis: redis.url }, mix, runs, reference);
    const [keyCount, keysWithoutExpiry] = await redis.admin.eval(WITHOUT_EXPIRY, 0);
    expect(keyCount).toBeGreaterThan(0);
    expect(keysWithoutExpiry).toEqual([]);
  }

  it.each(MIXES)(
    'follows the model: %s',
    (_, mix) => compareOnRedis(mix, 100, 'model'),
    TIMEOUT_MS,
  );

  it.each<[string, Mix]>([
    ['max crosses 100', { algorithms: ['sliding-window'], scales: [1], crossing: true }],
    ['amounts are huge', { algorithms: ALGORITHMS, scales: [99_999_999_977] }],
  ])('answers as memory does when %s', (_, mix) => compareOnRedis(mix, 60, 'memory'), TIMEOUT_MS);
});
