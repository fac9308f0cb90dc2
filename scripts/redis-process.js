// Starts real Redis processes on loopback, for tests, the soak run and benchmarks.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';

export const HOST = '127.0.0.1';
const SLOTS = 16384;

/**
 * The system hands out no port of this range by itself, and each jest worker has its own part of it.
 * So nobody takes a port between its choice and its use, or while its server restarts.
 */
const PORTS_PER_WORKER = 170;
const FIRST_PORT = 30_000 + (Number(process.env.JEST_WORKER_ID ?? 0) % 16) * PORTS_PER_WORKER;
let portsTried = Math.floor(Math.random() * PORTS_PER_WORKER);

export async function freePort() {
  for (let tries = 0; tries < PORTS_PER_WORKER; tries++) {
    const port = FIRST_PORT + (portsTried++ % PORTS_PER_WORKER);
    const server = createServer().listen(port, HOST);
    const isFree = await once(server, 'listening').then(Boolean, () => false);
    if (isFree) return once(server.close(), 'close').then(() => port);
  }
  throw new Error(`No free port from ${FIRST_PORT} on.`);
}

/** Resolves with the first truthy result of `check`, or fails after `ms`. */
export async function until(check, ms = 10_000) {
  for (const deadline = performance.now() + ms; performance.now() < deadline; await sleep(20)) {
    const result = await check();
    if (result) return result;
  }
  throw new Error(`Not within ${ms} ms: ${check}`);
}

export class RedisProcess {
  /** `config` holds lines of redis.conf; `flags` go on the command line, as `--sentinel` must. */
  static async start(program, { config = [], flags = [], port } = {}) {
    const server = new RedisProcess();
    server.port = port ?? (await freePort());
    server.url = `redis://${HOST}:${server.port}`;
    server.folder = mkdtempSync(join(tmpdir(), 'ratelimit-redis-'));
    server.command = [program, [join(server.folder, 'redis.conf'), ...flags]];
    const storage = flags.includes('--sentinel') ? [] : ['save ""'];
    const lines = [`bind ${HOST}`, `port ${server.port}`, `dir ${server.folder}`, ...storage];
    writeFileSync(server.command[1][0], [...lines, ...config, ''].join('\n'));
    await server.restart();
    // A client for looking at and steering the server.
    server.admin = new Redis(server.url, { lazyConnect: true, retryStrategy: () => 50 });
    server.admin.on('error', () => {});
    return server;
  }

  /** Starts it again after `kill`, on the same port. */
  async restart() {
    const child = (this.child = spawn(...this.command, { stdio: ['ignore', 'pipe', 'inherit'] }));
    const killChild = () => child.kill('SIGKILL');
    process.on('exit', killChild);
    let log = '';
    await new Promise((resolve, reject) => {
      child.on('error', reject).on('exit', () => {
        process.off('exit', killChild);
        reject(new Error(`Redis did not start:\n${log}`));
      });
      child.stdout.on('data', (chunk) => {
        log = (log + chunk).slice(-4000);
        if (/Ready to accept connections|Sentinel ID/i.test(log)) resolve();
      });
    });
  }

  freeze() {
    this.child.kill('SIGSTOP');
  }

  thaw() {
    this.child.kill('SIGCONT');
  }

  async kill() {
    if (this.child.exitCode !== null || this.child.signalCode !== null) return;
    this.child.kill('SIGKILL');
    await once(this.child, 'exit');
  }

  async stop() {
    this.admin.disconnect();
    await this.kill();
    rmSync(this.folder, { recursive: true, force: true });
  }
}

/** Starts a Cluster whose masters share the slots evenly, with one replica each if asked. */
export async function startCluster(program, { shards = 3, replicas = false, config = [] } = {}) {
  const nodes = [];
  while (nodes.length < (replicas ? 2 * shards : shards)) {
    // The cluster bus listens 10,000 ports higher, and both must be free.
    const port = 10_000 + Math.floor(Math.random() * 10_000);
    const lines = ['cluster-enabled yes', 'repl-diskless-sync-delay 0', ...config];
    await RedisProcess.start(program, { port, config: lines }).then(
      (node) => nodes.push(node),
      (error) => {
        if (!/in use/i.test(error.message)) throw error;
      },
    );
  }
  const masters = nodes.slice(0, shards);
  for (const [i, { admin }] of masters.entries()) {
    const slots = Array.from({ length: SLOTS }, (_, slot) => slot);
    await admin.cluster(
      'ADDSLOTS',
      ...slots.filter((slot) => Math.floor((slot * shards) / SLOTS) === i),
    );
    await admin.cluster('SET-CONFIG-EPOCH', i + 1);
  }
  for (const { port } of nodes.slice(1)) await nodes[0].admin.cluster('MEET', HOST, port);
  for (const { admin } of nodes) {
    const formed = new RegExp(`cluster_state:ok[^]*cluster_known_nodes:${nodes.length}`);
    await until(async () => formed.test(await admin.cluster('INFO')), 20_000);
  }
  for (const [i, { admin }] of nodes.slice(shards).entries()) {
    const master = await masters[i].admin.cluster('MYID');
    await until(() => admin.cluster('REPLICATE', master).catch(() => false));
    await until(async () => (await admin.info('replication')).includes('master_link_status:up'));
  }
  return {
    nodes,
    masters,
    url: nodes[0].url,
    seeds: nodes.map(({ port }) => ({ host: HOST, port })),
    stop: () => Promise.all(nodes.map((node) => node.stop())),
  };
}
