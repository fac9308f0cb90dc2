// One contender in a process of its own, calling its limiter for a round at a time.
import { createHistogram } from 'node:perf_hooks';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { health, setUp } from './contenders.js';

/** A prime, so that samples do not keep to one place in a batch. */
const CALLS_PER_SAMPLE = 61;

const settings = JSON.parse(process.argv[2]);
const keys = Array.from({ length: settings.keys }, (_, i) => `user-${i}`);
const { call, allowed } = await setUp(settings);
let next = 0;

/** Runs for `ms`, or until `limit` calls have begun. */
async function round(ms, limit = Infinity) {
  const latency = createHistogram();
  const start = performance.now();
  let [calls, admitted, running] = [0, 0, true];
  async function keepCalling() {
    while (running && calls < limit) {
      const sampledAt = ++calls % CALLS_PER_SAMPLE === 0 ? performance.now() : 0;
      try {
        if (allowed(await call(keys[next++ % keys.length]))) admitted++;
      } catch (refusal) {
        if (refusal instanceof Error) throw refusal;
      }
      if (sampledAt === 0) continue;
      const now = performance.now();
      latency.record(Math.ceil((now - sampledAt) * 1000) + 1);
      running = now - start < ms;
    }
  }
  health.outages = 0;
  await Promise.all(Array.from({ length: settings.inFlight }, keepCalling));
  const seconds = (performance.now() - start) / 1000;
  await nextTurn();
  return {
    calls,
    rate: calls / seconds,
    p99Ms: latency.percentile(99) / 1000,
    heapMb: process.memoryUsage().heapUsed / 2 ** 20,
    valid: health.outages === 0 && admitted === (settings.flood ? 0 : calls),
  };
}

// A flood starts with every key spent, and a ticking log full.
const passes = settings.flood ? settings.max + 2 : (settings.callsPerWindow ?? 1);
await round(Infinity, passes * keys.length);
process.on('message', async (ms) => process.send(await round(ms)));
process.send({});
