// Prints the bytes of heap for a key with a period of its own, and what the first key has used.
import { heapBytes, startBuiltApp } from '../support/built-app.js';

const [kind, keys, redis] = process.argv.slice(2);
const DAY = 86_400_000;
const now = Date.UTC(2030, 0, 15);
const policies = { plan: { key: '#p0', limits: () => undefined } };
const { app, limiter } = await startBuiltApp({
  clock: () => now,
  policies,
  ...(redis && { redis }),
});

function hit(i) {
  const start = new Date(now - DAY - i * 1000);
  const end = new Date(start.getTime() + 30 * DAY);
  const span = kind === 'anchor' ? { period: 'month', anchor: start } : { period: { start, end } };
  return limiter.consume({ name: 'plan', key: `org${i}`, limits: { max: 1000 + i, ...span } });
}

// The caches of parsed plans are full after these.
const WARM_UP = 12_000;
for (let i = 0; i < WARM_UP; i++) await hit(i);
const before = heapBytes();
for (let i = WARM_UP; i < WARM_UP + Number(keys); i++) await hit(i);
const bytes = Math.round((heapBytes() - before) / Number(keys));
console.log(JSON.stringify({ bytes, used: (await hit(0)).used }));
await app.close();
