// Finds the Redis servers that tests and benchmarks start, and installs those that are missing.
import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

/** Each is a conda-forge package, whose program has the same name. */
const VERSIONS = {
  'redis-6.2': 'redis-server=6.2',
  'redis-7': 'redis-server=7',
  'redis-8': 'redis-server=8',
  'valkey-9': 'valkey-server=9',
};

function succeeds(command, ...args) {
  return spawnSync(command, args, { stdio: 'ignore' }).status === 0;
}

function fromConda(version) {
  const folder = fileURLToPath(new URL(`../.servers/${version}`, import.meta.url));
  const program = `${folder}/bin/${VERSIONS[version].split('=')[0]}`;
  if (!existsSync(program)) {
    succeeds('micromamba', 'create', '-y', '-p', folder, '-c', 'conda-forge', VERSIONS[version]);
  }
  return existsSync(program) ? program : undefined;
}

function onPath() {
  return succeeds('redis-server', '--version') ? 'redis-server' : undefined;
}

function fromDebian() {
  if (process.env.CI && succeeds('apt-get', 'update')) {
    succeeds('apt-get', 'install', '-y', 'redis-server');
  }
  return onPath();
}

/** The program that most suites use, or undefined if none can be had. */
export function findRedisServer() {
  return onPath() ?? fromConda('redis-7') ?? fromDebian();
}

/** The program of each supported version; undefined for those that cannot be had. */
export function findRedisVersions() {
  return Object.fromEntries(Object.keys(VERSIONS).map((version) => [version, fromConda(version)]));
}
