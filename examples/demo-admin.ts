// Serves the example app with its operator page on loopback, sends it some traffic, and exits.
import { setTimeout as sleep } from 'node:timers/promises';
import { type CanActivate, type ExecutionContext, Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { RateLimitAdminModule } from 'nestjs-ratelimit/admin';
import { AppModule } from './app.js';

/** Enough for a demo. A real app checks a session or a password here. */
@Injectable()
class OperatorGuard implements CanActivate {
  canActivate(context: ExecutionContext): boolean {
    return context.switchToHttp().getRequest<{ ip: string }>().ip === '127.0.0.1';
  }
}

@Module({
  imports: [
    AppModule,
    RateLimitAdminModule.register({ path: 'admin/limits', guards: [OperatorGuard] }),
  ],
})
class DemoModule {}

const seconds = Number(process.argv[2] ?? 600);
if (!(seconds > 0 && seconds <= 3600)) {
  console.error('Give the seconds to run, from 1 to 3600, as in: npm run demo:admin -- 60');
  process.exit(1);
}

const app = await NestFactory.create(DemoModule, {
  logger: ['warn', 'error'],
  forceCloseConnections: true,
});
await app.listen(0, '127.0.0.1');
const url = await app.getUrl();
console.log(`Open ${url}/admin/limits\nThe demo ends after ${seconds} s, or with Ctrl+C.`);

/** From 0 to `count - 1`, mostly the low ones: a few callers make most of the calls. */
const pick = (count: number): number => Math.floor(Math.random() ** 3 * count);

function post(path: string, body: object): Promise<Response> {
  const headers = { 'content-type': 'application/json' };
  return fetch(url + path, { method: 'POST', headers, body: JSON.stringify(body) });
}

function call(): Promise<Response> {
  const kind = Math.random();
  if (kind < 0.04) return fetch(`${url}/hello`);
  if (kind < 0.1) return post('/sms', { phone: `+12025550${100 + pick(100)}` });
  if (kind < 0.16) {
    return post('/login', { email: `user${pick(40)}@example.com`, password: 'a guess' });
  }
  return fetch(`${url}/search?q=nest`, { headers: { 'x-api-key': `demo-key-${pick(60)}` } });
}

for (const end = Date.now() + seconds * 1000; Date.now() < end;) {
  await (await call()).arrayBuffer();
  await sleep(55 + 25 * Math.sin(Date.now() / 15_000));
}
await app.close();
