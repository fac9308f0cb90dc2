// Three processes share one limit while Redis suffers one fault after another. Exits with 1 if
// Redis ever admitted too much, a process did not recover, or a heap grew.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { freePort, HOST, RedisProcess, until } from '../../scripts/redis-process.js';
import { findRedisServer } from '../../scripts/redis-servers.js';
import { startProxy } from '../support/proxy.js';
import { findViolations } from './checker.js';

const LIMIT = { max: 50, windowMs: 1000 };
const FAULT_MS = 1200;
const CALM_MS = 2200;
const RECOVERY_MS = 5000;
const MAX_HEAP_GROWTH = 2e6;

const program = findRedisServer();
if (!program) throw new Error('The soak run needs Redis: install redis-server or micromamba.');
const server = await RedisProcess.start(program);
const proxy = await startProxy(server.port);
const { admin } = server;
/** When Redis lost its data. Calls that it did not decide are left out by their `degraded` flag. */
const dataLosses = [];

/** How to cause each fault, and how to end it. */
const FAULTS = {
  'SCRIPT FLUSH': [() => admin.script('FLUSH')],
  'lost reply': [() => proxy.loseReplyTo('hot')],
  frozen: [() => server.freeze(), () => server.thaw()],
  'out of memory': [
    () => admin.config('SET', 'maxmemory', 1),
    () => admin.config('SET', 'maxmemory', 0),
  ],
  'read-only replica': [
    async () => admin.replicaof(HOST, await freePort()),
    () => admin.replicaof('NO', 'ONE'),
  ],
  'dead sockets': [proxy.partition, proxy.heal],
  killed: [
    async () => {
      const from = Date.now();
      await server.kill();
      dataLosses.push({ from, to: Date.now() });
    },
    () => server.restart(),
  ],
};

const admissions = [];
const totals = { calls: 0, degraded: 0, slowestMs: 0 };
const workers = ['owned', 'ioredis 5', 'ioredis 6'].map((client) => {
  const setup = JSON.stringify({ url: proxy.url, client, ...LIMIT });
  const child = fork(new URL('worker.js', import.meta.url), [setup], { execArgv: ['--expose-gc'] });
  const worker = { child, closed: once(child, 'close'), usedRedisAt: 0 };
  child.on('message', (message) => {
    if (!Array.isArray(message)) return void Object.assign(worker, message);
    for (const call of message) {
      totals.calls++;
      totals.slowestMs = Math.max(totals.slowestMs, call.answeredAt - call.askedAt);
      if (call.degraded) totals.degraded++;
      else if (call.allowed) {
        admissions.push(call);
        worker.usedRedisAt = call.askedAt;
      }
    }
  });
  return worker;
});

try {
  await until(() => workers.every(({ ready }) => ready), 60_000);
  for (const [name, [cause, end]] of Object.entries(FAULTS)) {
    await sleep(CALM_MS);
    await cause();
    await sleep(FAULT_MS);
    await end?.();
    const endedAt = Date.now();
    await until(() => workers.every(({ usedRedisAt }) => usedRedisAt > endedAt), RECOVERY_MS);
    console.log(`${name}: all on Redis ${Date.now() - endedAt} ms after it ended`);
  }
  await sleep(CALM_MS);
  for (const { child } of workers) child.send('stop');
  await Promise.all(workers.map(({ closed }) => closed));
} finally {
  for (const { child } of workers) child.kill('SIGKILL');
  await Promise.all([proxy.close(), server.stop()]);
}

const { violations, fullSpans } = findViolations(admissions, LIMIT, dataLosses);
console.log(
  `${totals.calls} calls, ${totals.degraded} decided in memory, ${admissions.length} admitted by ` +
    `Redis; the slowest took ${totals.slowestMs} ms`,
);
console.log(`${fullSpans} spans at the limit, ${violations.length} above it`);
const problems = violations.slice(0, 20).map((span) => `above the limit: ${JSON.stringify(span)}`);
if (fullSpans === 0) problems.push('the load never reached the limit');
const megabytes = (bytes) => `${(bytes / 1e6).toFixed(1)} MB`;
for (const { kind, heapBefore, heapAfter, recovered } of workers) {
  console.log(`${kind}: heap ${megabytes(heapBefore)} before, ${megabytes(heapAfter)} after`);
  if (heapAfter - heapBefore > MAX_HEAP_GROWTH) problems.push(`${kind}: the heap grew`);
  if (!recovered) problems.push(`${kind}: did not end on Redis`);
}
console.log(problems.join('\n') || 'Passed.');
process.exitCode = problems.length > 0 ? 1 : 0;
