import { limit } from '../../support/faults.js';
import { describeWithRedis, useRedis } from '../../support/redis.js';
import { claimsOf, commandCount, openLayer } from '../open.js';

describeWithRedis('gathering', () => {
  const redis = useRedis();

  /** Gives the number of script calls that `work` causes. `decide` takes a key value. */
  async function scriptCalls(work: (decide: (key: unknown) => unknown) => Promise<unknown>) {
    const { store } = await openLayer(redis.url, { timeoutMs: 5000 });
    const [{ quota }] = await claimsOf(limit('any', 500));
    const before = await commandCount(redis.admin, /^eval/);
    await work((key) => store.decide([{ quota, key: String(key) }]));
    return (await commandCount(redis.admin, /^eval/)) - before;
  }
  const times = (count: number, call: (i: number) => unknown) =>
    Promise.all(Array.from({ length: count }, (_, i) => call(i)));

  it('sends a new burst in full batches', async () => {
    expect(await scriptCalls((decide) => times(64, decide))).toBe(2);
  });

  it('splits callers who ask again at once, so that Redis and the process overlap', async () => {
    const twice = (decide: any) => times(8, (i) => decide(i).then(() => decide(i)));
    expect(await scriptCalls(twice)).toBe(1 + 4);
  });

  it('merges like calls on one key all the same', async () => {
    const again = (decide: any) => times(8, (i) => decide(i).then(() => decide('busy')));
    expect(await scriptCalls(again)).toBe(1 + 1);
  });
});
