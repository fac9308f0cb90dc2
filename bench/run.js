// Usage: node bench/run.js [--rounds N] [--all] [--chart file.svg] [part of a workload's name …]
// Every contender keeps running in a process of its own, and they take turns for short rounds.
// A ratio is the median of the per-round ratios, which cancels the drift of the machine.
import { fork, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { cpus } from 'node:os';
import { parseArgs } from 'node:util';
import { HOST, RedisProcess, startCluster } from '../scripts/redis-process.js';
import { findRedisServer } from '../scripts/redis-servers.js';
import { drawChart } from './chart.js';
import { load } from './load.js';
import { WORKLOADS } from './workloads.js';

const [WARM_UP_MS, ROUND_MS] = [400, 130];
/** The machine's speed drifts within seconds, so rounds are many. Those of wrk take a second. */
const ROUNDS = { 'caller.js': 21, 'server.js': 11, 'boot.js': 11 };
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    rounds: { type: 'string' },
    all: { type: 'boolean' },
    chart: { type: 'string' },
  },
});
const redisServer = findRedisServer();
if (!redisServer) throw new Error('The benchmark needs redis-server or micromamba on PATH.');
const hasWrk = !spawnSync('wrk', ['-v']).error;

const bars = [];
const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];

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
  const server = await RedisProcess.start(redisServer);
  stops.push(() => server.stop());
  const { port } =
    store === 'delayed' ? await start('delay.js', { port: server.port }, stops) : server;
  return { servers: [server], address: { url: `redis://${HOST}:${port}` } };
}

async function cpuSeconds(servers) {
  const reports = await Promise.all(servers.map(({ admin }) => admin.info('cpu')));
  const times = [...reports.join('\n').matchAll(/^used_cpu_(?:sys|user):([\d.]+)/gm)];
  return times.reduce((sum, [, seconds]) => sum + Number(seconds), 0);
}

async function playRound({ process, settings }, servers, ms = ROUND_MS) {
  const cpuBefore = await cpuSeconds(servers);
  let round;
  if (process.port) {
    const { calls, seconds, refused, p99Ms } = await load(process.port, settings);
    const { outages, heapMb } = await process.ask('report');
    const valid = outages === 0 && refused === (settings.flood && !settings.bare ? calls : 0);
    round = { calls, rate: calls / seconds, p99Ms, heapMb, valid };
  } else round = await process.ask(ms);
  return { ...round, cpuUs: (((await cpuSeconds(servers)) - cpuBefore) * 1e6) / round.calls };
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
    for (const player of players) await playRound(player, servers, WARM_UP_MS);
    for (let round = 0; round < Number(values.rounds ?? ROUNDS[shared.program]); round++) {
      for (const player of round % 2 ? players.toReversed() : players) {
        player.rounds.push(await playRound(player, servers));
      }
    }
    return players;
  } finally {
    for (const stop of stops.reverse()) await stop();
  }
}

/** Only rounds in which both were answered by their store, with the right count, are compared. */
function ratio(a, b, field) {
  const valid = a.rounds.flatMap((round, i) =>
    round.valid && b.rounds[i].valid ? [[round, b.rounds[i]]] : [],
  );
  return valid.length > a.rounds.length / 2
    ? median(valid.map(([x, y]) => x[field] / y[field]))
    : NaN;
}

function report({ name, ours, rivals, also, must, cpu }, players) {
  const figure = ({ rounds }, field) =>
    median(rounds.filter(({ valid }) => valid).map((round) => round[field]));
  const best = players
    .filter((player) => player.name in rivals)
    .reduce((a, b) => ((figure(b, 'rate') ?? 0) > (figure(a, 'rate') ?? 0) ? b : a));
  const thrifty = players.filter((player) => player.settings.peer === cpu);
  console.log(`\n${name}, against ${best.name}`);
  for (const player of players) {
    const isOurs = player.name in ours;
    if (!isOurs && player !== best && !(player.name in also) && !values.all) continue;
    const times = ratio(player, best, 'rate');
    const target = isOurs ? (player.settings.must ?? must) : undefined;
    if (target)
      bars.push({
        label: name + (player.name === 'ours' ? '' : `, ${player.name}`),
        times,
        target,
      });
    const column = (field, digits, unit, scale = 1) =>
      `${((figure(player, field) ?? NaN) / scale).toFixed(digits).replace('NaN', '-')} ${unit}`.padStart(
        unit.length + 9,
      );
    const cpuShare =
      isOurs && cpu && Math.max(...thrifty.map((peer) => ratio(player, peer, 'cpuUs')));
    console.log(
      `  ${player.name.padEnd(34)}${column('rate', 1, 'k/s', 1000)}${times.toFixed(2).padStart(7)}x` +
        `${column('p99Ms', 2, 'ms p99')}${column('cpuUs', 1, 'µs Redis')}${column('heapMb', 0, 'MB')}` +
        (target ? `  ${times >= target ? 'reaches' : 'MISSES'} ${target}x` : '') +
        (cpuShare ? `; ${cpuShare.toFixed(2)} of the Redis CPU of ${cpu}` : ''),
    );
  }
}

const version = spawnSync(redisServer, ['--version'], { encoding: 'utf8' }).stdout.match(/v=\S+/);
console.log(`${cpus().length} x ${cpus()[0].model}, Node ${process.version}, Redis ${version}`);
for (const workload of WORKLOADS) {
  if (positionals.length > 0 && !positionals.some((part) => workload.name.includes(part))) continue;
  if (workload.settings.program === 'server.js' && !hasWrk) {
    console.log(`\n${workload.name}: skipped, since wrk is not on PATH.`);
  } else report(workload, await play(workload));
}
if (values.chart) writeFileSync(values.chart, drawChart(bars));
