// An app in a process of its own. For each message `{ count, limit }` it makes that many calls at
// once, never ends them, and reports what it was told.
import 'reflect-metadata';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { RateLimiter, RateLimitModule } from 'nestjs-ratelimit';

class AppModule {}
Module({ imports: [RateLimitModule.forRoot({ redis: process.argv[2], timeout: '20s' })] })(
  AppModule,
);
const app = await NestFactory.createApplicationContext(AppModule, { logger: false });
const limiter = app.get(RateLimiter);

/** A slot is freed when its decision is collected. */
const kept = [];

process.on('disconnect', () => app.close());
process.on('message', async ({ count, limit }) => {
  const calls = Array.from({ length: count }, () => limiter.consume(limit));
  const decisions = await Promise.all(calls);
  kept.push(decisions);
  process.send(decisions.map(({ allowed, degraded }) => ({ allowed, degraded })));
});
process.send('ready');
