// Serves the example app with its operator page on loopback, sends it some traffic, and exits.
import { setTimeout as sleep } from 'node:timers/promises';
import {
  type CanActivate,
  Controller,
  type ExecutionContext,
  Get,
  Injectable,
  Module,
} from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { fromRequest, type PlanLimit, RateLimit, RateLimiter } from 'nestjs-ratelimit';
import { RateLimitAdminModule } from 'nestjs-ratelimit/admin';
import { AppModule } from './app.js';

/** This is enough for a demo. A real app checks a session or a password here. */
@Injectable()
class OperatorGuard implements CanActivate {
  canActivate(context: ExecutionContext): boolean {
    return context.switchToHttp().getRequest<{ ip: string }>().ip === '127.0.0.1';
  }
}

/** A real app reads an organisation's plan from its database, with `fromProvider`. */
function planOf(org: string): PlanLimit[] {
  const monthly = org === 'acme' ? 50_000 : 1000;
  return [
    { name: 'burst', max: 10, window: '1s' },
    { name: 'monthly', max: monthly, period: 'month', anchor: '2026-01-17T00:00:00Z' },
  ];
}

@Controller()
class ReportsController {
  @Get('reports')
  @RateLimit({
    name: 'plan',
    key: '$query.org',
    limits: fromRequest(({ query }: { query: { org: string } }) => planOf(query.org)),
  })
  list(): string[] {
    return [];
  }
}

@Module({ controllers: [ReportsController] })
class ReportsModule {}

@Module({
  imports: [
    AppModule,
    ReportsModule,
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
console.log(`Open ${url}/admin/limits, and look up acme, globex or +12025550100.`);
console.log(`The demo ends after ${seconds} s, or with Ctrl+C.`);

// The month is well under way for these customers.
for (const [org, used] of Object.entries({ acme: 41_200, globex: 990 })) {
  const monthly = planOf(org).filter(({ period }) => period);
  await app.get(RateLimiter).charge({ name: 'plan', key: org, limits: monthly }, used);
}

/** Picks a number below `count`, mostly a low one, since a few callers make most of the calls. */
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
  if (kind < 0.3) return fetch(`${url}/reports?org=${kind < 0.28 ? 'acme' : 'globex'}`);
  return fetch(`${url}/search?q=nest`, { headers: { 'x-api-key': `demo-key-${pick(60)}` } });
}

for (const end = Date.now() + seconds * 1000; Date.now() < end;) {
  await (await call()).arrayBuffer();
  await sleep(55 + 25 * Math.sin(Date.now() / 15_000));
}
await app.close();
