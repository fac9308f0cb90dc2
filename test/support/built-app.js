// Boots the built package in a process of its own.
import 'reflect-metadata';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { RateLimiter, RateLimitModule } from 'nestjs-ratelimit';

export async function startBuiltApp(options) {
  class AppModule {}
  Module({ imports: [RateLimitModule.forRoot(options)] })(AppModule);
  const app = await NestFactory.createApplicationContext(AppModule, {
    logger: false,
    abortOnError: false,
  });
  return { app, limiter: app.get(RateLimiter) };
}

/** Needs `--expose-gc`. */
export function heapBytes() {
  globalThis.gc();
  globalThis.gc();
  return process.memoryUsage().heapUsed;
}
