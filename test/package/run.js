// Installs the package in real apps outside the checkout, and runs them on a real Redis.
// Usage: npm run test:package [-- <text>], which runs only the groups whose name has that text.
import { deepEqual, equal, match, ok } from 'node:assert/strict';
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, existsSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { freePort, RedisProcess } from '../../scripts/redis-process.js';
import { findRedisServer } from '../../scripts/redis-servers.js';
import { MINIMAL, PROJECTS } from './projects.js';

const CHECKOUT = fileURLToPath(new URL('../..', import.meta.url));
const COMMAND_TIMEOUT_MS = 300_000;
/** A dependency of @nestjs/swagger would report each install. */
const QUIET = { NO_COLOR: '1', SCARF_ANALYTICS: 'false' };
const MAX = 100;
const REQUESTS = 400;

const program = findRedisServer();
if (!program) throw new Error('The package tests need Redis: install redis-server or micromamba.');
const redis = await RedisProcess.start(program);
const scratch = mkdtempSync(join(tmpdir(), 'ratelimit-package-'));
const totals = { passed: 0, failed: 0 };

/** Resolves with what the command printed. Programs come from the project that holds `cwd`. */
async function run(cwd, [command, ...args], variables = {}) {
  const bins = [cwd, join(cwd, '..')].map((folder) => join(folder, 'node_modules', '.bin'));
  const PATH = [...bins, process.env.PATH].join(delimiter);
  const env = { ...process.env, ...QUIET, PATH, REDIS_URL: redis.url, ...variables };
  const options = { cwd, env, timeout: COMMAND_TIMEOUT_MS, killSignal: 'SIGKILL' };
  try {
    const { stdout, stderr } = await promisify(execFile)(command, args, options);
    return stdout + stderr;
  } catch (error) {
    throw new Error(`${error.killed ? 'Timed out. ' : ''}${error.message}${error.stdout}`, {
      cause: error,
    });
  }
}

/** Resolves with whether it passed. */
async function check(name, work) {
  const started = performance.now();
  const error = await work().then(
    () => undefined,
    (thrown) => thrown,
  );
  const seconds = ((performance.now() - started) / 1000).toFixed(0);
  console.log(error ? `FAIL ${name}\n${error.message}` : `ok   ${name} (${seconds} s)`);
  totals[error ? 'failed' : 'passed']++;
  return !error;
}

function folderIn(parent, files = {}) {
  const folder = mkdtempSync(join(parent, 'app-'));
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
  return folder;
}

function install(project, packages) {
  writeFileSync(join(project, 'package.json'), '{ "private": true }');
  return run(project, ['npm', 'install', '--no-audit', '--no-fund', ...packages]);
}

/** Copies `source` into a folder of `project` and runs the build's commands there. */
async function build(project, settings, source = 'app') {
  const { type, compilerOptions, types = [], include, files, commands } = settings;
  const folder = folderIn(project, {
    'package.json': JSON.stringify({ type }),
    'tsconfig.json': JSON.stringify({
      compilerOptions: {
        target: 'ES2022',
        strict: true,
        experimentalDecorators: true,
        emitDecoratorMetadata: true,
        skipLibCheck: true,
        declaration: true,
        esModuleInterop: true,
        resolveJsonModule: true,
        types: ['node', ...types],
        rootDir: 'src',
        outDir: 'dist',
        ...compilerOptions,
      },
      include: include ?? ['src'],
      exclude: ['**/*.spec.ts'],
    }),
    ...files,
  });
  cpSync(new URL(source, import.meta.url), join(folder, 'src'), { recursive: true });
  const variables = { TCP_PORT: await freePort() };
  let output;
  for (const command of commands) output = await run(folder, command, variables);
  return { folder, output };
}

/** Starts the minimal app twice and sends both a burst for one key. */
async function admitsExactlyMax(project) {
  const { folder } = await build(project, MINIMAL.build);
  const env = { ...process.env, REDIS_URL: redis.url, MAX };
  const options = { cwd: folder, env, stdio: ['ignore', 'pipe', 'inherit'] };
  const servers = [0, 1].map(() => spawn(process.execPath, ['dist/server.js'], options));
  const signal = AbortSignal.timeout(COMMAND_TIMEOUT_MS);
  try {
    const urls = await Promise.all(
      servers.map(async ({ stdout }) => {
        for await (const line of createInterface({ input: stdout, signal })) return line;
        throw new Error('The app did not start.');
      }),
    );
    const counts = {};
    const request = async (_, i) => {
      const response = await fetch(`${urls[i % 2]}?key=${encodeURIComponent(folder)}`, { signal });
      await response.text();
      counts[response.status] = (counts[response.status] ?? 0) + 1;
    };
    await Promise.all(Array.from({ length: REQUESTS }, request));
    deepEqual(counts, { 200: MAX, 429: REQUESTS - MAX });
  } finally {
    await Promise.all(servers.map((server) => server.kill('SIGKILL') && once(server, 'exit')));
  }
}

/** The optional packages that are loaded once the entry points are. Both would be CommonJS. */
async function optionalPackagesOf(project, entries) {
  const script = `for (const entry of ${JSON.stringify(entries)}) require('nestjs-ratelimit' + entry);
    console.log(Object.keys(require.cache).join())`;
  const loaded = await run(project, ['node', '-e', script]);
  return ['@opentelemetry', '@nestjs/swagger'].filter((name) => loaded.includes(name));
}

async function testProject({ name, packages, typeCheck, builds }, tarball) {
  const project = folderIn(scratch);
  if (!(await check(`${name}: install`, () => install(project, [...packages, tarball])))) return;
  for (const [how, settings] of Object.entries(builds)) {
    await check(`${name}: ${how}`, async () => {
      match((await build(project, settings)).output, /\b[1-9]\d+ passed/);
    });
  }
  await check(`${name}: the documented forms compile`, () => build(project, typeCheck, '../types'));
  await check(`${name}: two processes admit exactly max`, () => admitsExactlyMax(project));
  await check(`${name}: an optional peer is loaded only by its entry point`, async () => {
    deepEqual(await optionalPackagesOf(project, ['', '/admin', '/swagger']), []);
    deepEqual(await optionalPackagesOf(project, ['/otel']), ['@opentelemetry']);
  });
}

async function testGitInstall() {
  const [repository, project] = [folderIn(scratch), folderIn(scratch)];
  const installed = await check('git URL: install', async () => {
    // A repository of the working tree, so that changes are tested before they are committed.
    const listed = await run(CHECKOUT, ['git', 'ls-files', '-zco', '--exclude-standard']);
    for (const file of listed.split('\0').filter(Boolean)) {
      if (existsSync(join(CHECKOUT, file))) cpSync(join(CHECKOUT, file), join(repository, file));
    }
    const git = ['git', '-c', 'user.name=test', '-c', 'user.email=test@example.invalid'];
    for (const args of [['init'], ['add', '.'], ['commit', '--no-gpg-sign', '-m', 'Snapshot']]) {
      await run(repository, [...git, ...args]);
    }
    await install(project, [...MINIMAL.packages, `git+${pathToFileURL(repository)}`]);
    equal(existsSync(join(project, 'node_modules/@opentelemetry')), false);
  });
  if (!installed) return;
  await check('git URL: two processes admit exactly max, with no optional peer installed', () =>
    admitsExactlyMax(project),
  );
}

async function lintTarball(tarball) {
  await check('publint', () => run(CHECKOUT, ['publint', 'run', tarball, '--strict']));
  await check('attw', () => run(CHECKOUT, ['attw', tarball]));
}

async function testAll(filter) {
  const pack = () => run(CHECKOUT, ['npm', 'pack', '--pack-destination', scratch]);
  if (!(await check('npm pack', pack))) return;
  const tarball = join(scratch, readdirSync(scratch)[0]);
  const groups = [
    ['git URL', testGitInstall],
    ...PROJECTS.map((project) => [project.name, () => testProject(project, tarball)]),
    ['publint and attw', () => lintTarball(tarball)],
  ].filter(([name]) => name.includes(filter));
  ok(groups.length > 0, `No group of tests has "${filter}" in its name.`);
  const work = async () => {
    while (groups.length > 0) await groups.shift()[1]();
  };
  await Promise.all([work(), work()]);
}

try {
  await testAll(process.argv[2] ?? '');
} finally {
  await redis.stop();
  rmSync(scratch, { recursive: true, force: true });
}
console.log(`${totals.passed} passed, ${totals.failed} failed`);
process.exitCode = totals.failed > 0 ? 1 : 0;
