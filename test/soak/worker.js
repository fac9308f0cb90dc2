// One app under steady load. It keeps no record of its own, so that its heap shows only leaks.
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { Redis as Redis6 } from 'ioredis6';
import { heapBytes, startBuiltApp } from '../support/built-app.js';

const CALLS_PER_ROUND = 20;
const ROUND_MS = 10;
const HOT_KEYS = 8;

const { url, client: kind, max, windowMs } = JSON.parse(process.argv[2]);
const Client = { 'ioredis 5': Redis, 'ioredis 6': Redis6 }[kind];
const client = Client && new Client(url).on('error', () => {});
const { app, limiter } = await startBuiltApp({ redis: client ?? url });
let calls = 0;

/** Half of the calls fight over a few keys, and half bring a key never seen before. */
async function call() {
  const key = calls++ % 2 ? `hot${(calls >> 1) % HOT_KEYS}` : `${process.pid}-${calls}`;
  const askedAt = Date.now();
  const { allowed, degraded } = await limiter.consume({ name: 'soak', key, max, window: windowMs });
  return { key, askedAt, answeredAt: Date.now(), allowed, degraded };
}

async function load(running) {
  while (running()) {
    process.send(await Promise.all(Array.from({ length: CALLS_PER_ROUND }, call)));
    await sleep(ROUND_MS);
  }
}

async function restingHeap() {
  await sleep(windowMs + 2000);
  return heapBytes();
}

await load(() => calls < 3000);
const heapBefore = await restingHeap();
let stopped = false;
void once(process, 'message').then(() => (stopped = true));
process.send({ ready: true });
await load(() => !stopped);
const heapAfter = await restingHeap();
const { degraded } = await call();
await app.close();
client?.disconnect();
process.send({ kind, heapBefore, heapAfter, recovered: !degraded }, () => process.disconnect());
