// Prints by how many bytes the heap has grown after 50,000 distinct plans.
import 'reflect-metadata';
import { NestFactory } from '@nestjs/core';
import { RateLimiter, RateLimitModule } from 'nestjs-ratelimit';

const module = RateLimitModule.forRoot({ maxMemoryKeys: 1000 });
const app = await NestFactory.createApplicationContext(module, { logger: false });
const limiter = app.get(RateLimiter);

async function heapAfter(from, to) {
  for (let i = from; i < to; i++) {
    const limits = [
      { name: `limit-${i}`, max: i + 1, window: `${i + 1}s` },
      { max: i + 1, period: 'hour', anchor: new Date(1.7e12 + i) },
    ];
    await limiter.consume({ name: 'plan', key: i, limits });
  }
  globalThis.gc();
  return process.memoryUsage().heapUsed;
}

const empty = await heapAfter(0, 1);
console.log((await heapAfter(1, 50_000)) - empty);
await app.close();
