// Each contender is set up from a workload's settings, and gives `call(key)` and `allowed(result)`.
import 'reflect-metadata';
import { ThrottlerStorageRedisService } from '@nest-lab/throttler-storage-redis';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import AsyncRateLimiter from 'async-ratelimiter';
import { MemoryStore } from 'express-rate-limit';
import { Cluster, Redis } from 'ioredis';
import { RedisStore } from 'rate-limit-redis';
import flexible from 'rate-limiter-flexible';
import { RateLimitAdminModule } from '../dist/esm/admin/index.js';
import { RateLimit, RateLimiter, RateLimitModule } from '../dist/esm/index.js';

export function connect({ url, seeds }, pipelined = false) {
  const options = { enableAutoPipelining: pipelined };
  return seeds ? new Cluster(seeds, options) : new Redis(url, options);
}

/** Applies decorators as the compiler would. */
export function decorate(type, method, ...decorators) {
  const descriptor = method && Object.getOwnPropertyDescriptor(type.prototype, method);
  if (!method) return Reflect.decorate(decorators, type);
  Object.defineProperty(
    type.prototype,
    method,
    Reflect.decorate(decorators, type.prototype, method, descriptor),
  );
}

/** What went to the fallback. A round with any does not count. */
export const health = { outages: 0 };
export const logger = { log() {}, error: console.error, warn: () => health.outages++ };

export function ourModule(settings, more = {}) {
  const redis = settings.seeds ? connect(settings) : settings.url;
  return RateLimitModule.forRoot({ ...(redis && { redis }), ...more });
}

async function ours(settings) {
  const { algorithm, max, windowMs: window, rules, path, keys, callsPerWindow } = settings;
  class Partner {
    async send(key) {
      return key;
    }
    async declared(key) {
      return key;
    }
    async limits(key) {
      return key;
    }
  }
  decorate(Partner, 'send', RateLimit({ key: '#key', max, window }));
  const plan = [
    { max, window },
    { max, window: 2 * window },
  ];
  decorate(Partner, 'declared', RateLimit(...plan.map((limit) => ({ key: '#key', ...limit }))));
  decorate(Partner, 'limits', RateLimit({ name: 'plan', key: '#key', limits: () => plan }));
  // Under this clock every call finds an entry to expire, in a log that stays full.
  let calls = 0;
  const clock =
    callsPerWindow && (() => 2e12 + Math.floor(calls / keys) * (window / callsPerWindow));
  const more = {
    prefix: settings.id,
    clock,
    ...settings.options,
    ...(keys > 500_000 && { maxMemoryKeys: 2 * keys }),
  };
  class App {}
  decorate(
    App,
    undefined,
    Module({
      imports: [
        ourModule(settings, more),
        ...(settings.statistics
          ? [RateLimitAdminModule.register({ guards: [{ canActivate: () => false }] })]
          : []),
      ],
      providers: [Partner],
    }),
  );
  const app = await NestFactory.createApplicationContext(App, { logger });
  const [limiter, partner] = [app.get(RateLimiter), app.get(Partner)];
  const settled = async (limit, cost) => {
    const decision = await limiter.consume(limit);
    await decision.settle(cost);
    return decision;
  };
  const paths = {
    plain: (key) => limiter.consume({ name: 'a', key, algorithm, max, window }),
    three: (key) =>
      limiter.consume([
        { name: 'a', key, max, window },
        { name: 'b', key, max, window: 2 * window },
        { name: 'c', key, max, window: 3 * window },
      ]),
    ticking: (key) => (calls++, paths.plain(key)),
    settle: (key) => settled({ name: 'a', key, max, window, cost: 2 }, 1),
    failures: (key) => settled({ name: 'a', key, max, window, count: 'failures', block: '1h' }, 0),
    slot: (key) => settled({ name: 'a', key, max, algorithm: 'concurrency' }),
    wait: (key) => limiter.consume({ name: 'a', key, max, window, wait: '5s' }),
    queue: (key) => settled({ name: 'a', key, max: 16, algorithm: 'concurrency', wait: '5s' }),
    shadow: (key) => limiter.consume({ name: 'a', key, max, window, shadow: true }),
    period: (key) =>
      limiter.consume({ name: 'a', key, max, period: 'month', timeZone: 'Europe/Berlin' }),
    provider: (key) => partner.send(key),
    declared: (key) => partner.declared(key),
    limits: (key) => partner.limits(key),
  };
  if (settings.overrides) {
    await paths.plain('first');
    const overrides = Array.from({ length: settings.overrides }, (_, i) => `user-${i}`);
    for (const key of overrides) await limiter.override({ name: 'a', key }, { max: max - 1 });
  }
  return {
    call: paths[path ?? (rules === 3 ? 'three' : clock ? 'ticking' : 'plain')],
    allowed: ['provider', 'declared', 'limits'].includes(path)
      ? Boolean
      : (decision) => decision.allowed && !decision.degraded,
  };
}

export function flexibleLimiter({ max, windowMs }, storeClient, name = 'a') {
  const options = { points: max, duration: windowMs / 1000, keyPrefix: name };
  return storeClient
    ? new flexible.RateLimiterRedis({ ...options, storeClient, inMemoryBlockOnConsumed: max + 1 })
    : new flexible.RateLimiterMemory(options);
}

/** Each gives the call for one rule. */
const PEERS = {
  '@nestjs/throttler'({ max, windowMs }, client, name) {
    const storage = new ThrottlerStorageRedisService(client);
    return {
      call: (key) => storage.increment(key, windowMs, max, windowMs, name),
      allowed: ({ isBlocked }) => !isBlocked,
    };
  },
  'rate-limiter-flexible'(settings, client, name) {
    const limiter = flexibleLimiter(settings, client, name);
    const corrected = async (key) => (await limiter.consume(key, 2), limiter.reward(key, 1));
    const twoSteps = ['settle', 'failures', 'slot'].includes(settings.path);
    return { call: twoSteps ? corrected : (key) => limiter.consume(key), allowed: () => true };
  },
  async 'rate-limit-redis'({ max, windowMs }, client, name) {
    const everywhere = async (args) =>
      (await Promise.all(client.nodes('master').map((node) => node.script(...args))))[0];
    const sendCommand = (command, ...args) =>
      command === 'SCRIPT' && client.isCluster
        ? everywhere(args)
        : client[command.toLowerCase()](...args);
    const store = new RedisStore({ sendCommand, prefix: name });
    await store.init({ windowMs });
    return { call: (key) => store.increment(key), allowed: ({ totalHits }) => totalHits <= max };
  },
  'async-ratelimiter'({ max, windowMs }, db, namespace) {
    const limiter = new AsyncRateLimiter({ db, max, duration: windowMs, namespace });
    return { call: (id) => limiter.get({ id }), allowed: ({ remaining }) => remaining > 0 };
  },
  'express-rate-limit'({ max, windowMs }) {
    const store = new MemoryStore();
    store.init({ windowMs });
    return { call: (key) => store.increment(key), allowed: ({ totalHits }) => totalHits <= max };
  },
};

export async function setUp(settings) {
  if (!settings.peer) return ours(settings);
  const client = (settings.url || settings.seeds) && connect(settings, settings.pipelined);
  await client?.ping();
  const names = ['a', 'b', 'c'].slice(0, settings.rules ?? 1);
  const rules = await Promise.all(
    names.map((name) => PEERS[settings.peer](settings, client, settings.id + name)),
  );
  if (rules.length === 1) return rules[0];
  return {
    call: (key) => Promise.all(rules.map(({ call }) => call(key))),
    allowed: (results) => results.every(rules[0].allowed),
  };
}
