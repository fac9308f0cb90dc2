// Three processes share limits and settle their calls while Redis suffers one fault after another.
import { setTimeout as sleep } from 'node:timers/promises';
import { freePort, HOST, until } from '../../scripts/redis-process.js';
import { startBuiltApp } from '../support/built-app.js';
import { startProxy } from '../support/proxy.js';
import { checkTotal, findUnderAdmissions, findViolations } from './checker.js';
import { Fleet, trueTime } from './fleet.js';

const LIMIT = { max: 50, windowMs: 1000 };
/** A refusal is repeated for under a second, but never past its retry time. */
const LATE_MS = 5;
const CALM_MS = 3000;
const RECOVERY_MS = 5000;
const MAX_HEAP_GROWTH = 2e6;

function faultsOf(server, proxy) {
  const { admin } = server;
  const stall = { cause: () => server.freeze(), end: () => server.thaw() };
  return {
    killed: { cause: () => server.kill(), end: () => server.restart(), losesData: true },
    'script flush': { cause: () => admin.script('FLUSH') },
    'lost reply': { cause: () => proxy.loseReplyTo('hot'), repliesWereLost: true },
    'short stall': { ...stall, ms: 300 },
    stall,
    'long stall': { ...stall, ms: 4000 },
    'out of memory': {
      cause: () => admin.config('SET', 'maxmemory', 1),
      end: () => admin.config('SET', 'maxmemory', 0),
    },
    'read-only replica': {
      cause: async () => admin.replicaof(HOST, await freePort()),
      end: () => admin.replicaof('NO', 'ONE'),
    },
    'dead sockets': { cause: proxy.partition, end: proxy.heal, repliesWereLost: true },
  };
}

/** Gives the time that each fault lasted, until all were back on Redis. */
async function inflict(faults, fleet) {
  const spans = [];
  for (const [name, { cause, end, ms = 1200, losesData }] of Object.entries(faults)) {
    fleet.tell({ account: name });
    await sleep(CALM_MS);
    const from = trueTime();
    await cause();
    await sleep(ms);
    await end?.();
    const endedAt = trueTime();
    await until(() => fleet.workers.every(({ usedRedisAt }) => usedRedisAt > endedAt), RECOVERY_MS);
    console.log(`${name}: all on Redis ${trueTime() - endedAt} ms after it ended`);
    spans.push({ from, to: trueTime(), losesData });
  }
  await sleep(CALM_MS);
  return spans;
}

async function checkAccounts(server, faults, calls) {
  const { app, limiter } = await startBuiltApp({ redis: server.url });
  const problems = [];
  for (const [name, fault] of Object.entries(faults).filter(([, { losesData }]) => !losesData)) {
    const { used } = await limiter.peek({ name: 'account', key: name, max: 1e9, window: '365d' });
    const own = calls.filter(({ account }) => account === name);
    const problem = own.length === 0 ? 'no call was settled' : checkTotal(own, used, fault);
    if (problem) problems.push(`${name}: ${problem}`);
  }
  await app.close();
  return problems;
}

function checkAdmissions(calls, spans) {
  const byRedis = calls.filter(({ allowed, degraded }) => allowed && !degraded);
  const { violations, fullSpans } = findViolations(
    byRedis,
    LIMIT,
    spans.filter(({ losesData }) => losesData),
  );
  // What an outage admitted is written back late, and counts for up to a window from then.
  const excused = spans.map(({ from, to }) => ({ from, to: to + LIMIT.windowMs }));
  const contested = calls.filter(({ key }) => key.startsWith('hot'));
  const { unexplained, checked } = findUnderAdmissions(
    contested,
    { ...LIMIT, lateMs: LATE_MS },
    excused,
  );
  const slowestMs = calls.reduce((most, call) => Math.max(most, call.answeredAt - call.askedAt), 0);
  console.log(
    `${calls.length} calls, the slowest in ${slowestMs} ms; ${fullSpans} spans at the limit and ` +
      `${violations.length} above it; ${unexplained.length} of ${checked} refusals unexplained`,
  );
  return [
    ...violations.slice(0, 10).map((span) => `above the limit: ${JSON.stringify(span)}`),
    ...unexplained.slice(0, 10).map((call) => `refused with room: ${JSON.stringify(call)}`),
    ...(fullSpans > 0 && checked > 0 ? [] : ['the load never reached the limit']),
  ];
}

function checkWorker({ kind, heapBefore, heapAfter, recovered }) {
  const megabytes = (bytes) => `${(bytes / 1e6).toFixed(1)} MB`;
  console.log(`${kind}: heap ${megabytes(heapBefore)} before, ${megabytes(heapAfter)} after`);
  return [
    ...(heapAfter - heapBefore > MAX_HEAP_GROWTH ? [`${kind}: the heap grew`] : []),
    ...(recovered ? [] : [`${kind}: did not end on Redis`]),
  ];
}

/** Resolves to what went wrong. */
export async function soakOutages(server) {
  const proxy = await startProxy(server.port);
  const [fleet, faults] = [new Fleet(), faultsOf(server, proxy)];
  try {
    const clients = ['owned', 'ioredis 5', 'ioredis 6'];
    await Promise.all(
      clients.map((client) => fleet.add({ url: proxy.url, client, load: 'mixed', ...LIMIT })),
    );
    const spans = await inflict(faults, fleet);
    await fleet.stop();
    return [
      ...checkAdmissions(
        fleet.calls.filter(({ key }) => key),
        spans,
      ),
      ...(await checkAccounts(server, faults, fleet.calls)),
      ...fleet.workers.flatMap(checkWorker),
    ];
  } finally {
    fleet.kill();
    await proxy.close();
  }
}
