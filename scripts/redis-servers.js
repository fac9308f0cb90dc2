// Finds the Redis servers that tests and benchmarks start, and installs those that are missing.
import { spawnSync } from 'node:child_process';
import { fromConda } from './conda.js';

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

function install(version) {
  return fromConda(version, VERSIONS[version]);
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
  return onPath() ?? install('redis-7') ?? fromDebian();
}

/** The program of each supported version; undefined for those that cannot be had. */
export function findRedisVersions() {
  return Object.fromEntries(Object.keys(VERSIONS).map((version) => [version, install(version)]));
}
