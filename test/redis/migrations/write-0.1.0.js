// Writes release-0.1.0.json: what that release stores in Redis, and what it then answers.
// Usage: node write-0.1.0.js <path to the CommonJS entry of nestjs-ratelimit 0.1.0>
import 'reflect-metadata';
import { writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { RedisProcess } from '../../../scripts/redis-process.js';
import { findRedisServer } from '../../../scripts/redis-servers.js';
import { dump } from './snapshot.js';

const require = createRequire(import.meta.url);
const { NestFactory } = require('@nestjs/core');
const { RateLimiter, RateLimitModule } = require(process.argv[2]);

const hour = { max: 10, window: '1h' };
const policies = {
  sliding: { key: '#p0', ...hour },
  large: { key: '#p0', max: 100_000, window: '1h' },
  bucket: { key: '#p0', algorithm: 'token-bucket', ...hour },
  fixed: { key: '#p0', algorithm: 'fixed-window', ...hour },
  slots: { key: '#p0', algorithm: 'concurrency', max: 2 },
  login: { key: ['$body.email', '$ip'], max: 2, window: '1h', block: '2h' },
  exact: { key: '#p0', ignoreCase: false, ...hour },
  header: { key: '$headers.x-api-key', ...hour },
};
const COUNTED = ['sliding', 'large', 'bucket', 'fixed'];
const ip = '192.0.2.1';

let now = Date.UTC(2030, 0, 1);
const server = await RedisProcess.start(findRedisServer());
const options = { redis: server.url, prefix: 'old', policies, clock: () => now, timeout: '5s' };
const app = await NestFactory.createApplicationContext(RateLimitModule.forRoot(options));
const limiter = app.get(RateLimiter);

/** The limits whose keys stay as they are, and so must be answered as before. */
const unchanged = [
  ...COUNTED.flatMap((name) => ['aB3', 'ключ', 'Long'.repeat(20)].map((key) => ({ name, key }))),
  { name: 'exact', key: ' Ann@Example.com' },
  { name: 'header', key: 'Ann@Example.com ' },
  { name: 'sliding', ip },
  { name: 'by hand', key: 'aB3', ...hour },
];
for (const limit of unchanged) await limiter.consume({ ...limit, cost: 2 });
for (const key of ['Ann@Example.com', 'ann@example.com', 'ánn@example.com ']) {
  for (const name of COUNTED) await limiter.consume({ name, key, cost: 2 });
  await limiter.consume({ name: 'by hand', key, cost: 2, ...hour });
  now += 60_000;
}
for (const key of ['+1 202 555 0100', '+1 (202) 555-0100']) {
  for (const name of COUNTED) await limiter.consume({ name, key, cost: 3 });
}
for (let i = 0; i < 300; i++, now += 100)
  await limiter.consume({ name: 'sliding', key: 'busy', max: 500 });
for (let i = 0; i < 3; i++) await limiter.consume({ name: 'login', key: 'Zoë@example.com', ip });
for (const name of [...COUNTED, 'slots']) {
  await limiter.block({ name, key: 'Eve@Example.com' }, '1d');
  await limiter.block({ name, key: 'EVE@example.com' }, '2h');
  await limiter.block({ name, key: 'blocked' }, '1d');
  unchanged.push({ name, key: 'blocked' });
}
await limiter.consume({ name: 'slots', key: 'Ann@Example.com' });
await limiter.override({ name: 'sliding', key: 'Vip@Example.com' }, { max: 50, for: '1d' });
await limiter.override({ name: 'sliding', key: 'Ban@Example.com' }, { max: 0 });
await limiter.override({ name: 'sliding', key: 'ban@example.com' }, { max: 20 });
await limiter.override({ name: 'by hand', key: '+49 30 901820' }, { max: 7 });
await limiter.override({ name: 'exact', key: 'Vip@Example.com' }, { max: 30 });
await limiter.override({ name: 'fixed', key: 'aB3' }, { max: 40 });
unchanged.push(
  { name: 'exact', key: 'Vip@Example.com' },
  { name: 'sliding', key: 'busy', max: 500 },
);

const answers = [];
for (const limit of unchanged) {
  const { allowed, max, remaining, resetMs, retryAfterMs } = await limiter.peek(limit);
  answers.push([limit, { allowed, max, remaining, resetMs, retryAfterMs }]);
}
const data = await dump(server.admin);
const fixture = JSON.stringify({ now, policies, answers, data });
writeFileSync(new URL('release-0.1.0.json', import.meta.url), `${fixture}\n`);
await app.close();
await server.stop();
