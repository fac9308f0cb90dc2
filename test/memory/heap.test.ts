import { execFile } from 'node:child_process';
import { promisify } from 'node:util';

const ALGORITHMS = ['sliding-window', 'token-bucket', 'fixed-window'];

it('keeps a key with one hit in 200 bytes of heap, and frees it once it has expired', async () => {
  const script = new URL('heap-per-key.js', import.meta.url).pathname;
  const run = (algorithm: string) =>
    promisify(execFile)(process.execPath, ['--expose-gc', script, algorithm]);
  for (const { stdout } of await Promise.all(ALGORITHMS.map(run))) {
    const { held, freedByExpiry } = JSON.parse(stdout);
    expect(held).toBeGreaterThan(50);
    expect(held).toBeLessThanOrEqual(200);
    expect(freedByExpiry).toBeGreaterThan(held - 5);
  }
}, 60_000);

it('keeps a full key of 1,000 an hour in 6 kB of heap', async () => {
  const script = new URL('full-log.js', import.meta.url).pathname;
  const { stdout } = await promisify(execFile)(process.execPath, ['--expose-gc', script]);
  expect(Number(stdout)).toBeGreaterThan(2000);
  expect(Number(stdout)).toBeLessThanOrEqual(6000);
}, 60_000);

it.each([
  ['billing period', 'in memory', []],
  ['anchor', 'in an outage', ['redis://127.0.0.1:1']],
])(
  'keeps a key with its own %s in 1,100 bytes of heap %s',
  async (kind, _, redis) => {
    const script = new URL('own-periods.js', import.meta.url).pathname;
    const args = ['--expose-gc', script, kind, '20000', ...redis];
    const { bytes, used } = JSON.parse((await promisify(execFile)(process.execPath, args)).stdout);
    expect([bytes > 200, used]).toEqual([true, 2]);
    expect(bytes).toBeLessThanOrEqual(1100);
  },
  60_000,
);
