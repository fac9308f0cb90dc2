// One app under load. It keeps no record of its own, so that its heap shows only leaks.
// Its setup names the server (`url`, `client`), the `load` and its limit (`max`, `windowMs`).
// Messages change the setup: `account`, `paused`, `skewMs` and `stopped`.
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { getHeapCodeStatistics } from 'node:v8';
import { Redis } from 'ioredis';
import { Redis as Redis6 } from 'ioredis6';
import { heapBytes, startBuiltApp } from '../support/built-app.js';
import { trueTime } from './fleet.js';

const CALLS_PER_ROUND = 20;
const HOT_KEYS = 8;
const RESERVED = 10;

const setup = JSON.parse(process.argv[2]);
process.on('message', (changes) => Object.assign(setup, changes));
const realNow = Date.now;
Date.now = () => realNow() + (setup.skewMs ?? 0);
const Client = { 'ioredis 5': Redis, 'ioredis 6': Redis6 }[setup.client];
const client = Client && new Client(setup.url).on('error', () => {});
const { app, limiter } = await startBuiltApp({ redis: client ?? setup.url });
let count = 0;

async function call(key) {
  const askedAt = trueTime();
  const asked = limiter.consume({
    name: 'soak',
    key,
    max: setup.max,
    window: `${setup.windowMs}ms`,
  });
  const atOnce = (await Promise.race([asked, nextTurn()])) !== undefined;
  const { allowed, degraded } = await asked;
  return { key, askedAt, answeredAt: trueTime(), allowed, degraded, atOnce };
}

/** Reserves units, and corrects them a moment later. Each account has one long window. */
async function settlingCall(account) {
  const final = count++ % (2 * RESERVED);
  const limit = { name: 'account', key: account, max: 1e9, window: '365d', cost: RESERVED };
  const decision = await limiter.consume(limit);
  await sleep(5);
  await decision.settle(final);
  return { account, reserved: RESERVED, final };
}

const LOADS = {
  /** Half of the calls fight over a few keys, and half bring a key never seen before. */
  mixed: () => call(count++ % 2 ? `hot${(count >> 1) % HOT_KEYS}` : `${process.pid}-${count}`),
  busy: () => (count++, call('hot')),
};

async function load(running) {
  while (running()) {
    if (!setup.paused) {
      const calls = Array.from({ length: CALLS_PER_ROUND }, LOADS[setup.load]);
      if (setup.account) calls.push(settlingCall(setup.account), settlingCall(setup.account));
      process.send(await Promise.all(calls));
    }
    await sleep(5);
  }
}

/** Compiled code is left out, since the paths of an outage are first compiled during the run. */
async function restingHeap() {
  await sleep(setup.windowMs + 3000);
  const bytes = heapBytes();
  const code = getHeapCodeStatistics();
  return bytes - code.code_and_metadata_size - code.bytecode_and_metadata_size;
}

await load(() => count < 3000);
const heapBefore = await restingHeap();
process.send({ ready: true });
await load(() => !setup.stopped);
await limiter.flush();
const heapAfter = await restingHeap();
const { degraded } = await call('last');
await app.close();
client?.disconnect();
process.send({ kind: setup.client, heapBefore, heapAfter, recovered: !degraded }, () =>
  process.disconnect(),
);
