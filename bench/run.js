// Usage: node bench/run.js [--rounds N] [--all]  [start of a workload's name …]
// Every contender keeps running in a process of its own, and they take turns for short rounds.
import { fork, spawnSync } from 'node:child_process';
import { once } from 'node:events';

import { cpus } from 'node:os';
import { parseArgs } from 'node:util';
import { HOST, RedisProcess, startCluster } from '../scripts/redis-process.js';
import { findRedisServer } from '../scripts/redis-servers.js';

import { load } from './load.js';
import { report } from './report.js';
import { WORKLOADS } from './workloads.js';

const WARM_UP_MS = 400;
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    rounds: { type: 'string' },
    all: { type: 'boolean' },
  },
});
const redisServer = findRedisServer();
if (!redisServer) throw new Error('The benchmark needs redis-server or micromamba on PATH.');
const hasWrk = !spawnSync('wrk', ['-v']).error;

async function start(program, settings, stops) {
  const child = fork(new URL(program, import.meta.url), [JSON.stringify(settings)]);
  stops.push(() => child.kill('SIGKILL'));
  const died = once(child, 'exit').then(() => Promise.reject(new Error(`${program} ended`)));
  died.catch(() => {});
  const reply = async () => (await Promise.race([once(child, 'message'), died]))[0];
  return { ...(await reply()), ask: (message) => (child.send(message), reply()) };
}

async function startStore(store, stops) {
  if (store === 'memory') return { servers: [], address: {} };
  if (store === 'cluster') {
    const { masters, seeds, stop } = await startCluster(redisServer);
    stops.push(stop);
    return { servers: masters, address: { seeds } };
  }
  const server =
    store === 'one-node cluster'
      ? (await startCluster(redisServer, { shards: 1 })).nodes[0]
      : await RedisProcess.start(redisServer);
  stops.push(() => server.stop());
  const { port } =
    store === 'delayed' ? await start('delay.js', { port: server.port }, stops) : server;
  return { servers: [server], address: { url: `redis://${HOST}:${port}` } };
}

/** The microseconds that these servers have spent so far: in all, and in scripts. */
async function redisTimes(servers) {
  const sections = servers.flatMap(({ admin }) => [admin.info('cpu'), admin.info('commandstats')]);
  const text = (await Promise.all(sections)).join('\n');
  const sum = (pattern) =>
    [...text.matchAll(pattern)].reduce((total, [, number]) => total + Number(number), 0);
  return {
    all: 1e6 * sum(/^used_cpu_(?:sys|user):([\d.]+)/gm),
    scripts: sum(/^cmdstat_eval(?:sha)?:calls=\d+,usec=(\d+)/gm),
  };
}

async function playRound({ process, settings }, servers, ms = settings.roundMs) {
  const before = await redisTimes(servers);
  let round;
  if (process.port) {
    await process.ask('report');
    const { calls, seconds, refused, p99Ms } = await load(process.port, settings);
    const { outages, heapMb, cpuUs } = await process.ask('report');
    const valid = outages === 0 && refused === (settings.flood && !settings.bare ? calls : 0);
    round = { calls, rate: calls / seconds, p99Ms, heapMb, processUs: cpuUs / calls, valid };
  } else round = await process.ask(ms);
  const after = await redisTimes(servers);
  const perCall = (field) => (after[field] - before[field]) / round.calls;
  return { ...round, redisUs: perCall('all'), scriptUs: perCall('scripts') };
}

async function play({ settings: shared, ours, rivals, also }) {
  const stops = [];
  try {
    const { servers, address } = await startStore(shared.store, stops);
    const players = [];
    for (const [name, own] of Object.entries({ ...ours, ...rivals, ...also })) {
      const settings = { ...shared, ...own, ...address, id: `p${players.length}` };
      players.push({
        name,
        settings,
        process: await start(settings.program, settings, stops),
        rounds: [],
      });
    }
    for (const player of players) await playRound(player, servers, shared.warmUpMs ?? WARM_UP_MS);
    for (let round = 0; round < Number(values.rounds ?? shared.rounds); round++) {
      for (const player of round % 2 ? players.toReversed() : players) {
        player.rounds.push(await playRound(player, servers));
      }
    }
    return players;
  } finally {
    for (const stop of stops.reverse()) await stop();
  }
}

const version = spawnSync(redisServer, ['--version'], { encoding: 'utf8' }).stdout.match(/v=\S+/);
console.log(`${cpus().length} x ${cpus()[0].model}, Node ${process.version}, Redis ${version}`);
for (const workload of WORKLOADS) {
  if (positionals.length > 0 && !positionals.some((part) => workload.name.startsWith(part)))
    continue;
  if (workload.settings.program === 'server.js' && !hasWrk) {
    console.log(`\n${workload.name}: skipped, since wrk is not on PATH.`);
  } else report(workload, await play(workload), values.all);
}
