// Prints the free slots before and after a garbage collection. Run it with --expose-gc.
import 'reflect-metadata';
import { setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { RateLimiter, RateLimitModule } from 'nestjs-ratelimit';

const app = await NestFactory.createApplicationContext(RateLimitModule.forRoot(), {
  logger: false,
});
const limiter = app.get(RateLimiter);
const slots = { name: 'slots', algorithm: 'concurrency', max: 3 };
const rate = { name: 'rate', max: 5, window: '1h' };

const kept = await limiter.consume(slots);
await (async () => void (await limiter.consume([slots, rate])))();
const before = (await limiter.peek(slots)).remaining;
for (let i = 0; i < 5; i++) {
  await sleep(5);
  globalThis.gc();
}
const after = (await limiter.peek(slots)).remaining;
console.log(JSON.stringify({ before, after, spent: (await limiter.peek(rate)).used }));
await kept.settle();
await app.close();
