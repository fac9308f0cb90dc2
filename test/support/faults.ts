import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { Redis as Redis6 } from 'ioredis6';
import type { RateLimitModuleOptions } from 'nestjs-ratelimit';
import { afterTest, startContext } from './apps.js';
import { REDIS_SERVER, RedisProcess, until } from './redis.js';
import { startProxy } from './proxy.js';

export const RECOVERY_MS = 5000;
/** What a busy machine may add to a timeout. */
export const SLACK_MS = 750;

export const limit = (key: string, max = 5, more = {}) => ({
  name: 'calls',
  key,
  max,
  window: '1h' as const,
  ...more,
});

export async function startRedis(
  config: string[] = [],
  flags: string[] = [],
  program = REDIS_SERVER,
) {
  const server = await RedisProcess.start(program, { config, flags });
  afterTest(() => server.stop());
  return server;
}

export async function proxyTo(server: RedisProcess) {
  const proxy = await startProxy(server.port);
  afterTest(() => proxy.close());
  return proxy;
}

/** A client of the app's, closed after the test. */
export function borrow<T extends { on: any; disconnect(): void }>(client: T): any {
  client.on('error', () => {});
  afterTest(() => client.disconnect());
  return client;
}

/** The ways to give the module a server, each as the `redis` option for a URL. */
export const CLIENTS: Record<string, (url: string) => any> = {
  owned: (url) => url,
  'ioredis 5': (url) => borrow(new Redis(url)),
  'ioredis 6': (url) => borrow(new Redis6(url)),
  'ioredis 5, lazy, no offline queue': (url) =>
    borrow(new Redis(url, { lazyConnect: true, enableOfflineQueue: false })),
  'ioredis 6, lazy, no offline queue': (url) =>
    borrow(new Redis6(url, { lazyConnect: true, enableOfflineQueue: false })),
  'ioredis 5, endless retries': (url) => borrow(new Redis(url, { maxRetriesPerRequest: null })),
  'ioredis 6, endless retries, pipelining': (url) =>
    borrow(new Redis6(url, { maxRetriesPerRequest: null, enableAutoPipelining: true })),
};

/** An app on Redis that records its outages. */
export async function startOn(redis: any, options: RateLimitModuleOptions = {}) {
  const outages: any[] = [];
  const onEvent = (event: any) => event.type.startsWith('store-') && outages.push(event);
  const context = await startContext({ redis, timeout: '1s', onEvent, ...options });
  const { limiter } = context;
  return {
    ...context,
    outages,
    outageTypes: () => outages.map(({ type }) => type),
    /** Fails unless Redis decides on this key again in the promised time. */
    recovery: (key = 'any', ms = RECOVERY_MS) =>
      until(async () => !(await limiter.peek(limit(key))).degraded, ms),
    /** Whether each of `count` calls, one after another, was allowed. */
    async outcomes(count: number, limits: any) {
      const seen: boolean[] = [];
      while (seen.length < count) seen.push((await limiter.consume(limits)).allowed);
      return seen;
    },
  };
}

export async function timed<T>(work: () => Promise<T>): Promise<[T, number]> {
  const start = performance.now();
  return [await work(), performance.now() - start];
}

/** Calls `call` from eight loops until the function that it returns is called. */
export function underLoad(call: (i: number) => Promise<unknown>) {
  let [running, calls] = [true, 0];
  const loops = Array.from({ length: 8 }, async () => {
    while (running) await Promise.all([call(calls++), sleep(2)]);
  });
  const stop = async () => {
    running = false;
    await Promise.all(loops);
  };
  afterTest(stop);
  return stop;
}
