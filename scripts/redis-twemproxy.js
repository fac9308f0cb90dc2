// Starts a real twemproxy in front of real Redis processes, on loopback.
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { freePort, HOST, RedisProcess, until } from './redis-process.js';

/** Gives the program, which Debian calls nutcracker, or undefined if it is not installed. */
export function findTwemproxy() {
  return ['nutcracker', '/usr/sbin/nutcracker'].find(
    (program) => spawnSync(program, ['--version'], { stdio: 'ignore' }).status === 0,
  );
}

function isListening(port) {
  const socket = connect(port, HOST);
  return once(socket, 'connect')
    .then(
      () => true,
      () => false,
    )
    .finally(() => socket.destroy());
}

export async function startTwemproxy(redisProgram, { shards = 2, hashTags = true, port } = {}) {
  const program = findTwemproxy();
  if (!program) throw new Error('twemproxy is not installed. Install the package nutcracker.');
  const nodes = [];
  while (nodes.length < shards) nodes.push(await RedisProcess.start(redisProgram));
  port ??= await freePort();
  const pool = {
    listen: `${HOST}:${port}`,
    redis: true,
    hash: 'fnv1a_64',
    distribution: 'modula',
    ...(hashTags && { hash_tag: '"{}"' }),
  };
  const lines = [
    'pool:',
    ...Object.entries(pool).map(([name, value]) => `  ${name}: ${value}`),
    '  servers:',
    ...nodes.map((node) => `    - ${HOST}:${node.port}:1`),
  ];
  const config = join(nodes[0].folder, 'twemproxy.yml');
  writeFileSync(config, `${lines.join('\n')}\n`);
  const statistics = ['--stats-addr', HOST, '--stats-port', String(await freePort())];
  const child = spawn(program, ['--conf-file', config, ...statistics], { stdio: 'ignore' });
  const exited = once(child, 'exit');
  const killChild = () => child.kill('SIGKILL');
  process.on('exit', killChild);
  await until(() => isListening(port));
  return {
    nodes,
    port,
    url: `redis://${HOST}:${port}`,
    async stop() {
      process.off('exit', killChild);
      killChild();
      await Promise.all([exited, ...nodes.map((node) => node.stop())]);
    },
  };
}
