// Starts real brokers on loopback, each with its own folder and ports.
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { freePort, HOST, until } from '../../../support/redis.js';

const RABBITMQ = process.env.TEST_RABBITMQ_SERVER;
const PATH = [...(RABBITMQ ? [dirname(RABBITMQ)] : []), process.env.PATH, '/usr/sbin'].join(
  delimiter,
);

function find(program: string) {
  // One on the PATH may be older than 4, or start the machine's own node.
  if (program === 'rabbitmq-server') return RABBITMQ;
  return PATH.split(delimiter)
    .map((folder) => join(folder, program))
    .find(existsSync);
}

/** `describe`, unless this machine lacks the program. In CI the suite then fails. */
export function describeWith(program: string) {
  return find(program) || process.env.CI === 'true' ? describe : describe.skip;
}

function run(program: string, args: string[], env = {}, stderr: 'ignore' | 'pipe' = 'ignore') {
  const path = find(program);
  if (!path) throw new Error(`${program} is not installed.`);
  return spawn(path, args, {
    env: { ...process.env, PATH, ...env },
    stdio: ['ignore', 'ignore', stderr],
    detached: true,
  });
}

/** Ends a program together with the processes that it has started. */
async function stop(child: ChildProcess | undefined) {
  if (!child || child.exitCode !== null) return;
  process.kill(-child.pid, 'SIGKILL');
  await once(child, 'exit');
}

function listens(port: number) {
  return new Promise((resolve) => {
    const socket = connect(port, HOST, () => resolve(!!socket.destroy()));
    socket.on('error', () => resolve(false));
  });
}

/** One NATS server for the enclosing suite. */
export function useNats() {
  const nats = { url: '' };
  let server: ChildProcess;
  beforeAll(async () => {
    const port = await freePort();
    server = run('nats-server', ['-a', HOST, '-p', `${port}`]);
    nats.url = `nats://${HOST}:${port}`;
    await until(() => listens(port));
  });
  afterAll(() => stop(server));
  return nats;
}

/** librdkafka's mock cluster for the enclosing suite. It lives in a kcat that reads an idle topic. */
export function useKafka() {
  const kafka = { brokers: [] as string[] };
  let kcat: ChildProcess;
  beforeAll(async () => {
    // The mock cluster replaces the address that -b gives.
    const args = ['-C', '-t', 'idle', '-b', `${HOST}:1`, '-X', 'test.mock.num.brokers=1'];
    kcat = run('kcat', args, {}, 'pipe');
    let log = '';
    kcat.stderr.on('data', (chunk) => (log += chunk));
    kafka.brokers.push(await until(() => /replaced with (\S+)\n/.exec(log)?.[1]));
  });
  afterAll(() => stop(kcat));
  return kafka;
}

/** One RabbitMQ node for the enclosing suite, with an Erlang port mapper of its own. */
export function useRabbitMq() {
  const rabbit = { url: '' };
  let folder: string, mapper: ChildProcess, server: ChildProcess;
  beforeAll(async () => {
    folder = mkdtempSync(join(tmpdir(), 'ratelimit-rabbitmq-'));
    const [port, mapperPort, nodePort] = [await freePort(), await freePort(), await freePort()];
    writeFileSync(join(folder, 'plugins'), '[].');
    writeFileSync(join(folder, 'env.conf'), '');
    writeFileSync(
      join(folder, 'rabbitmq.conf'),
      `listeners.tcp.1 = ${HOST}:${port}\ndistribution.listener.interface = ${HOST}\n`,
    );
    // By default, RabbitMQ looks for consumers that have timed out only once a minute.
    writeFileSync(join(folder, 'advanced.config'), '[{rabbit, [{channel_tick_interval, 200}]}].');
    mapper = run('epmd', ['-address', HOST, '-port', `${mapperPort}`]);
    await until(() => listens(mapperPort));
    server = run('rabbitmq-server', [], {
      HOME: folder,
      ERL_EPMD_PORT: mapperPort,
      ERL_EPMD_ADDRESS: HOST,
      RABBITMQ_NODENAME: `ratelimit${port}@localhost`,
      RABBITMQ_DIST_PORT: nodePort,
      RABBITMQ_CONF_ENV_FILE: join(folder, 'env.conf'),
      RABBITMQ_CONFIG_FILE: join(folder, 'rabbitmq.conf'),
      RABBITMQ_ADVANCED_CONFIG_FILE: join(folder, 'advanced.config'),
      RABBITMQ_ENABLED_PLUGINS_FILE: join(folder, 'plugins'),
      RABBITMQ_MNESIA_BASE: folder,
      RABBITMQ_LOG_BASE: folder,
      RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: '+S 1 +sbwt none +sbwtdcpu none +sbwtdio none',
    });
    rabbit.url = `amqp://${HOST}:${port}`;
    await until(() => listens(port), 110_000);
  }, 120_000);
  afterAll(async () => {
    await stop(server);
    await stop(mapper);
    rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
  });
  return rabbit;
}
