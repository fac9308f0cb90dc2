// One contender in a process of its own, calling its limiter for a round at a time.
import { createHistogram } from 'node:perf_hooks';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { health, setUp } from './contenders.js';

/** A prime, so that samples do not keep to one place in a batch. */
const CALLS_PER_SAMPLE = 61;
/** A call that takes less than this cannot have been to a Redis that is a millisecond away. */
const UNWAITED_MS = 0.5;

const settings = JSON.parse(process.argv[2]);
const { keyForm = 'user-%' } = settings;
const names = Array.from({ length: settings.keys }, (_, i) => keyForm.replace('%', i));
const keys = settings.zipf ? drawZipf(names, settings.zipf) : names;
const { call, allowed } = await setUp(settings);
let next = 0;

/** A long sequence in which the key of rank k has the weight 1 / k^exponent. It is seeded. */
function drawZipf(ranked, exponent) {
  let sum = 0;
  const bounds = ranked.map((_, i) => (sum += (i + 1) ** -exponent));
  let seed = 1;
  return Array.from({ length: 2 ** 19 }, () => {
    const point = ((seed = (seed * 48271) % 2147483647) / 2147483647) * sum;
    let [low, high] = [0, bounds.length - 1];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (bounds[middle] < point) low = middle + 1;
      else high = middle;
    }
    return ranked[low];
  });
}

/** Keeps `inFlight` calls going for `ms`, or until `limit` calls have begun. */
async function saturate(tally, ms, limit) {
  const start = performance.now();
  let running = true;
  async function keepCalling() {
    while (running && tally.calls < limit) {
      const sampledAt = ++tally.calls % CALLS_PER_SAMPLE === 0 ? performance.now() : 0;
      try {
        if (allowed(await call(keys[next++ % keys.length]))) tally.admitted++;
      } catch (refusal) {
        if (refusal instanceof Error) throw refusal;
      }
      if (sampledAt === 0) continue;
      const now = performance.now();
      tally.note(now - sampledAt);
      running = now - start < ms;
    }
  }
  await Promise.all(Array.from({ length: settings.inFlight }, keepCalling));
}

/** Begins `perSecond` calls a second, however long each takes. */
async function pace(tally, ms) {
  const start = performance.now();
  const calls = [];
  async function timedCall() {
    const askedAt = performance.now();
    if (allowed(await call(keys[next++ % keys.length]))) tally.admitted++;
    tally.note(performance.now() - askedAt);
  }
  for (let elapsed = 0; elapsed < ms; elapsed = performance.now() - start) {
    for (; tally.calls < (elapsed * settings.perSecond) / 1000; tally.calls++)
      calls.push(timedCall());
    await sleep(1);
  }
  await Promise.all(calls);
}

async function round(ms, limit = Infinity) {
  const latency = createHistogram();
  let unwaited = 0;
  const note = (tookMs) => {
    latency.record(Math.ceil(tookMs * 1000) + 1);
    if (tookMs < UNWAITED_MS) unwaited++;
  };
  const tally = { calls: 0, admitted: 0, note };
  health.outages = 0;
  const [start, cpu] = [performance.now(), process.cpuUsage()];
  await (settings.perSecond && limit === Infinity ? pace(tally, ms) : saturate(tally, ms, limit));
  const seconds = (performance.now() - start) / 1000;
  // Prefetched units go back within a second, which must not fall into a rival's round.
  const prefetches =
    !settings.peer && settings.url && settings.max >= 1000 && !settings.callsPerWindow;
  await (prefetches && settings.options?.prefetch !== false ? sleep(750) : nextTurn());
  const { user, system } = process.cpuUsage(cpu);
  const { calls, admitted } = tally;
  return {
    calls,
    rate: calls / seconds,
    p50Ms: latency.percentile(50) / 1000,
    p99Ms: latency.percentile(99) / 1000,
    unwaited: unwaited / latency.count,
    processUs: (user + system) / calls,
    heapMb: process.memoryUsage().heapUsed / 2 ** 20,
    valid: health.outages === 0 && admitted === (settings.flood ? 0 : calls),
  };
}

// A flood starts with every key spent, and a ticking log full.
const passes = settings.flood ? settings.max + 2 : (settings.callsPerWindow ?? 1);
await round(Infinity, passes * names.length);
process.on('message', async (ms) => process.send(await round(ms)));
process.send({});
