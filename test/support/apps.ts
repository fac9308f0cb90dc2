import 'reflect-metadata';
import { randomUUID } from 'node:crypto';
import { Module, type ModuleMetadata } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { RateLimiter, RateLimitModule, type RateLimitModuleOptions } from 'nestjs-ratelimit';
import { takesSlot } from '../../src/core/model/claim.js';
import { Reservation } from '../../src/core/settlement/reservation.js';

export const ADAPTERS = ['express', 'fastify'] as const;

const open: { close(): unknown }[] = [];
afterEach(async () => {
  for (const each of open.splice(0).reverse()) await each.close();
});

/** Runs `close` after the current test, in reverse order of registration. */
export function afterTest(close: () => unknown) {
  open.push({ close });
}

/** A clock that stands still until it is moved. It starts on a whole day. */
export function fakeClock(start = Date.UTC(2030, 0, 1)) {
  let now = start;
  return Object.assign(() => now, { advance: (ms: number) => void (now += ms) });
}

/** A Nest logger that keeps the lines of warnings, errors and this library. */
export function recordingLogger() {
  const lines: string[] = [];
  const keep = (message: unknown) => void lines.push(String(message));
  const log = (message: unknown, context?: string) => context === 'RateLimit' && keep(message);
  return { lines, log, warn: keep, error: keep };
}

/** A root module with `RateLimitModule`, under a prefix of its own unless one is given. */
export function rootModule(options: RateLimitModuleOptions = {}, metadata: ModuleMetadata = {}) {
  const limits = RateLimitModule.forRoot({ prefix: randomUUID().slice(0, 8), ...options });
  @Module({ ...metadata, imports: [limits, ...(metadata.imports ?? [])] })
  class AppModule {}
  return AppModule;
}

/** A collection frees the slots of a decision that was dropped, so the test keeps them all. */
function keepSlots(limiter: RateLimiter) {
  const kept: unknown[] = [];
  const keep = (decision: any) =>
    decision instanceof Reservation &&
    Reservation.claimsOf(decision).some(takesSlot) &&
    kept.push(decision);
  afterTest(() => kept.splice(0));
  limiter.consume = (...args) => {
    const deciding = RateLimiter.prototype.consume.apply(limiter, args);
    deciding.then(keep, () => {});
    return deciding;
  };
  return limiter;
}

/** An app without a server. It is closed after the test. */
export async function startContext(options?: RateLimitModuleOptions, metadata?: ModuleMetadata) {
  const logger = recordingLogger();
  const module = rootModule(options, metadata);
  const app = await NestFactory.createApplicationContext(module, { logger, abortOnError: false });
  afterTest(() => app.close());
  return { app, limiter: keepSlots(app.get(RateLimiter)), logs: logger.lines };
}

export interface AppSetup extends ModuleMetadata {
  adapter?: (typeof ADAPTERS)[number];
  options?: RateLimitModuleOptions;
  trustProxy?: boolean;
  /** Runs before the app listens. */
  configure?(app: any): unknown;
}

/** An HTTP app that listens on loopback. It is closed after the test. */
export async function startApp({ adapter, options, trustProxy, configure, ...metadata }: AppSetup) {
  const logger = recordingLogger();
  const server = adapter === 'fastify' ? new FastifyAdapter({ trustProxy }) : new ExpressAdapter();
  const app: any = await NestFactory.create(rootModule(options, metadata), server, {
    logger,
    abortOnError: false,
    forceCloseConnections: true,
  });
  afterTest(() => app.close());
  if (trustProxy && adapter !== 'fastify') app.set('trust proxy', true);
  await configure?.(app);
  await app.listen(0, '127.0.0.1');
  const url = `http://127.0.0.1:${app.getHttpServer().address().port}`;

  async function send(path: string, init: RequestInit = {}) {
    const response = await fetch(url + path, init);
    const text = await response.text();
    const isJson = response.headers.get('content-type')?.includes('json');
    const headers = Object.fromEntries(response.headers);
    return { status: response.status, headers, body: isJson && text ? JSON.parse(text) : text };
  }
  const get = (path: string, headers = {}) => send(path, { headers });
  const post = (path: string, body: unknown = {}, headers = {}) =>
    send(path, {
      method: 'POST',
      headers: { 'content-type': 'application/json', ...headers },
      body: JSON.stringify(body),
    });
  const limiter = keepSlots(app.get(RateLimiter));
  return { app, url, send, get, post, limiter, logs: logger.lines };
}

/** The statuses of `count` requests, made one after another. */
export async function statuses(count: number, request: (i: number) => Promise<{ status: number }>) {
  const seen: number[] = [];
  for (let i = 0; i < count; i++) seen.push((await request(i)).status);
  return seen;
}
