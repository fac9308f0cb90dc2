// Writes release-0.2.0.json: what that release stores in Redis, and what it then answers.
// Usage: node write-0.2.0.js <path to the CommonJS entry of nestjs-ratelimit 0.2.0>
import 'reflect-metadata';
import { writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { RedisProcess } from '../../../scripts/redis-process.js';
import { findRedisServer } from '../../../scripts/redis-servers.js';
import { dump } from './snapshot.js';

const require = createRequire(import.meta.url);
const { NestFactory } = require('@nestjs/core');
const { RateLimiter, RateLimitModule } = require(process.argv[2]);

const period = { start: '2030-01-01T00:00:00Z', end: '2030-01-31T00:00:00Z' };
const ten = { key: '#p0', max: 10, notifyAt: [0.5] };
const policies = {
  sliding: { ...ten, window: '1h' },
  bucket: { ...ten, window: '1h', algorithm: 'token-bucket' },
  fixed: { ...ten, window: '1h', algorithm: 'fixed-window' },
  month: { ...ten, period: 'month', timeZone: 'Europe/Berlin' },
  anchored: { ...ten, period: 'month', anchor: '2029-10-31T09:00:00Z' },
  billed: { ...ten, period },
  plan: { key: '#p0', limits: [{ max: 1, window: '1s' }] },
};
const limits = [
  { name: 'rate', max: 100, window: '1m' },
  { name: 'quota', max: 10, period },
];

const now = Date.UTC(2030, 0, 10);
const server = await RedisProcess.start(findRedisServer());
const options = { redis: server.url, prefix: 'old', policies, clock: () => now, timeout: '5s' };
const app = await NestFactory.createApplicationContext(RateLimitModule.forRoot(options));
const limiter = app.get(RateLimiter);

const targets = [];
for (const name of Object.keys(policies)) {
  const own = name === 'plan' ? { limits } : {};
  await limiter.consume({ name, key: 'acme', cost: 6, ...own });
  await limiter.block({ name, key: 'eve', ...own }, '2h');
  await limiter.consume({ name, key: 'vip', cost: 2, ...own });
  const limit = name === 'plan' ? 'quota' : undefined;
  await limiter.override({ name, key: 'vip', limit }, { max: 50, for: '1d' });
  targets.push(...['acme', 'eve', 'vip'].map((key) => ({ name, key })));
}
await limiter.flush();

const answers = [];
for (const target of targets) answers.push([target, (await limiter.peek(target)).limits]);
const data = await dump(server.admin);
// An instance of that release goes on during a deploy.
await limiter.consume({ name: 'billed', key: 'acme', cost: 2 });
const laterKey = `old:v1:{acme}:billed:fp${Date.parse(period.start)}`;
const later = { [laterKey]: (await dump(server.admin))[laterKey] };
const fixture = JSON.stringify({ now, policies, answers, data, later });
writeFileSync(new URL('release-0.2.0.json', import.meta.url), `${fixture}\n`);
await app.close();
await server.stop();
