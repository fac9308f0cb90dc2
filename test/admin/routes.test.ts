import { request as httpRequest } from 'node:http';
import { Inject, Injectable, Module, ValidationPipe, VersioningType, Scope } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { RateLimitAdminModule } from 'nestjs-ratelimit/admin';
import { map } from 'rxjs';
import { ADAPTERS, afterTest, fakeClock, rootModule, statuses } from '../support/apps.js';
import { COOKIE, OperatorGuard, PHONE, startAdmin } from './fixture.js';

const CHANGES = ['reset', 'block', 'unblock', 'override'];

describe('registering', () => {
  test.each([
    [undefined, /Give an object/],
    [{ path: 'ops' }, /without guards.*guards: \[AdminGuard\]/],
    [{ guards: [] }, /without guards/],
    [{ guards: OperatorGuard }, /without guards/],
    [{ guards: [undefined] }, /guards\[0\] is undefined/],
    [{ guards: [OperatorGuard, () => false] }, /guards\[1\].*canActivate/],
    [{ guards: [class NoGuard {}] }, /guards\[0\]/],
    [{ guards: [class extends OperatorGuard {}] }, /named class/],
    [{ guards: [OperatorGuard], path: '/' }, /plain path/],
    [{ guards: [OperatorGuard], path: 'ops/:id' }, /plain path/],
    [{ guards: [OperatorGuard], imports: 7 }, /list of modules/],
    [{ guard: [OperatorGuard] }, /unknown option "guard"/],
  ])('refuses %j', (options: any, message) => {
    expect(() => RateLimitAdminModule.register(options)).toThrow(message);
  });

  test('does not boot without RateLimitModule', async () => {
    @Module({ imports: [RateLimitAdminModule.register({ guards: [OperatorGuard] })] })
    class Lonely {}
    const boot = NestFactory.createApplicationContext(Lonely, {
      logger: false,
      abortOnError: false,
    });
    await expect(boot).rejects.toThrow(/Import RateLimitModule.forRoot/);
  });

  describe('a guard whose canActivate is a property', () => {
    class ArrowGuard {
      canActivate = (context) => new OperatorGuard().canActivate(context);
    }
    class InheritingGuard extends ArrowGuard {}
    class UnsetGuard {
      canActivate = undefined;
    }
    @Injectable({ scope: Scope.REQUEST })
    class ScopedGuard extends UnsetGuard {}
    const startWith = (guard) =>
      startAdmin({ imports: [RateLimitAdminModule.register({ guards: [guard] })] });

    test.each([ArrowGuard, InheritingGuard])('guards the page: %p', async (guard) => {
      const { get } = await startWith(guard);
      expect((await get('/rate-limits')).status).toBe(403);
      expect((await get('/rate-limits', COOKIE)).status).toBe(200);
    });

    test.each([UnsetGuard, ScopedGuard])('stops the boot if it may not run: %p', async (guard) => {
      await expect(startWith(guard)).rejects.toThrow(new RegExp(`${guard.name}.*canActivate`, 's'));
    });

    // Nest 12 has a check of its own in the router, which an app without routes does not reach.
    test('is checked without the help of Nest', async () => {
      const imports = [RateLimitAdminModule.register({ guards: [UnsetGuard] })];
      const boot = NestFactory.createApplicationContext(rootModule({}, { imports }), {
        logger: false,
        abortOnError: false,
      });
      await expect(boot).rejects.toThrow(/UnsetGuard has no canActivate once it is constructed/);
    });
  });

  test('gives each registration its own guards, with what they inject', async () => {
    @Module({ providers: [{ provide: 'PASS', useValue: 'open' }], exports: ['PASS'] })
    class PassModule {}
    @Injectable()
    class PassGuard {
      constructor(@Inject('PASS') readonly pass) {}
      canActivate(context) {
        return context.switchToHttp().getRequest().headers.pass === this.pass;
      }
    }
    const { get, base } = await startAdmin({
      imports: [RateLimitAdminModule.register({ guards: [PassGuard], imports: [PassModule] })],
    });
    expect((await get('/rate-limits', { pass: 'open' })).status).toBe(200);
    expect((await get('/rate-limits', COOKIE)).status).toBe(403);
    expect((await get(base, { pass: 'open' })).status).toBe(403);
  });
});

describe.each(ADAPTERS)('on %s', (adapter) => {
  test('every route is behind the guards', async () => {
    const { get, post, base, logs } = await startAdmin({ adapter });
    for (const path of [
      '',
      '/',
      '?asset=page.js',
      '/?asset=page.css',
      '/api/rules',
      '/api/statistics',
    ]) {
      expect([path, (await get(base + path)).status]).toEqual([path, 403]);
      expect([path, (await get(base + path, COOKIE)).status]).toEqual([path, 200]);
    }
    for (const route of ['lookup', ...CHANGES]) {
      expect((await post(`${base}/api/${route}`, { name: 'sms', key: PHONE })).status).toBe(403);
    }
    expect(logs).toEqual([]);
  });

  test('serves only its assets, under a strict policy', async () => {
    const { get, base } = await startAdmin({ adapter });
    const { headers, body } = await get(base, COOKIE);
    expect(headers['content-type']).toBe('text/html; charset=utf-8');
    expect(headers['cache-control']).toBe('no-store');
    expect(headers['content-security-policy']).toMatch(
      /default-src 'none'.*frame-ancestors 'none'/,
    );
    expect(headers['content-security-policy']).not.toMatch(/unsafe|\*|http/);
    expect(body).not.toMatch(/https?:|<style|style=/);
    for (const path of [
      '?asset=statistics.lua',
      '?asset=constructor',
      '?asset=../x.js',
      '/other',
    ]) {
      expect((await get(base + path, COOKIE)).status).toBe(404);
    }
  });

  test("works under the app's prefix, versioning, pipe, interceptor and filter", async () => {
    const { get, read, act, base } = await startAdmin(
      {
        adapter,
        configure(app) {
          app.setGlobalPrefix('api');
          app.enableVersioning({ type: VersioningType.URI, defaultVersion: '1' });
          app.useGlobalPipes(
            new ValidationPipe({
              whitelist: true,
              forbidNonWhitelisted: true,
              validateCustomDecorators: true,
            }),
          );
          app.useGlobalInterceptors({
            intercept: (_, next) => next.handle().pipe(map((data) => ({ data }))),
          });
          app.useGlobalFilters({
            catch: (_, host) => host.switchToHttp().getResponse().status(418).send({}),
          });
        },
      },
      '/api/ops/limits',
    );
    for (const path of [base, `${base}/`])
      expect((await get(path, COOKIE)).body).toMatch(/^<!doctype/);
    expect((await read('rules')).rules).toHaveLength(5);
    expect((await act('override', { name: 'hello', max: 9 })).body.override.max).toBe(9);
    expect((await act('override', { name: 'hello', max: -1 })).status).toBe(400);
    expect((await get('/api/v1/hello')).headers['x-ratelimit-limit']).toBe('9');
  });

  test('global rules neither lock the operator out nor count the page', async () => {
    const { get, read } = await startAdmin({
      adapter,
      options: { global: [{ name: 'api', max: 1, window: '1h' }] },
    });
    expect(await statuses(2, () => get('/hello'))).toEqual([200, 429]);
    for (let i = 0; i < 3; i++) await read('rules');
    expect((await read('statistics')).rules).toContainEqual({
      name: 'api',
      allowed: 1,
      refused: 1,
      'shadow-refused': 0,
    });
    expect((await read('rules')).rules[0]).toMatchObject({ name: 'api', siteCount: 5 });
  });

  describe('origins', () => {
    /** Unlike fetch, this can set Host. */
    const resetWith = ({ url, base }, headers) =>
      new Promise((resolve, reject) => {
        const options = {
          method: 'POST',
          headers: { ...COOKIE, 'content-type': 'application/json', ...headers },
        };
        httpRequest(`${url}${base}/api/reset`, options, (response) =>
          resolve(response.resume().statusCode),
        )
          .on('error', reject)
          .end(JSON.stringify({ name: 'sms', key: PHONE }));
      });
    const origin = 'http://ops.example:8080';

    test('admits curl, the page, and the page behind a proxy, and nobody else', async () => {
      const app = await startAdmin({ adapter });
      const cases: [object, number][] = [
        [{}, 200],
        [{ origin: app.url }, 200],
        [{ origin, host: 'ops.example:8080' }, 200],
        [{ origin: 'https://ops.example', 'sec-fetch-site': 'same-origin' }, 200],
        [{ origin }, 403],
        [{ origin: 'null' }, 403],
        [{ origin, host: 'ops.example:9090' }, 403],
        [{ origin, 'x-forwarded-host': 'ops.example:8080' }, 403],
        [{ 'sec-fetch-site': 'cross-site' }, 403],
        [{ origin: app.url, 'sec-fetch-site': 'same-site' }, 403],
        [{ 'content-type': 'text/plain' }, 415],
        [{ 'content-type': 'application/x-www-form-urlencoded' }, 415],
      ];
      for (const [headers, status] of cases) {
        expect([headers, await resetWith(app, headers)]).toEqual([headers, status]);
      }
      expect(app.logs).toHaveLength(4);
      for (const route of ['lookup', ...CHANGES]) {
        const { status, body } = await app.act(route, {}, { origin });
        expect([status, body.message]).toEqual([403, expect.stringMatching(/pass on the Host/)]);
      }
    });

    test('follows X-Forwarded-Host if the app trusts its proxy', async () => {
      const app = await startAdmin({ adapter, trustProxy: true });
      expect(await resetWith(app, { origin, 'x-forwarded-host': 'ops.example:8080' })).toBe(200);
      expect(await resetWith(app, { origin, 'x-forwarded-host': 'ops.example' })).toBe(403);
    });
  });

  test('looks up, resets, blocks and overrides, and reports each change', async () => {
    const events = [];
    const onEvent = (event) => event.type !== 'decision' && events.push(event);
    const { post, act, logs } = await startAdmin({
      adapter,
      options: { onEvent, clock: fakeClock() },
    });
    const target = { name: 'sms', key: PHONE };
    const send = (count) => statuses(count, () => post('/sms', { phone: PHONE }));
    expect(await send(2)).toEqual([201, 429]);
    expect((await act('lookup', target)).body).toMatchObject({
      allowed: false,
      reason: 'limit',
      remaining: 0,
      retryAfterMs: 3_600_000,
    });
    expect((await act('reset', target)).body).toMatchObject({ allowed: true, remaining: 1 });
    expect((await act('override', { ...target, max: '2', for: '1d' })).body).toMatchObject({
      max: 2,
      override: { max: 2, endsInMs: 86_400_000 },
    });
    expect(await send(3)).toEqual([201, 201, 429]);
    expect((await act('override', { ...target, max: null })).body).toMatchObject({
      max: 1,
      override: null,
    });
    await act('reset', target);
    expect((await act('block', { ...target, for: '2h' })).body.reason).toBe('blocked');
    expect(await send(1)).toEqual([429]);
    expect(events).toEqual([
      { type: 'reset', ...target },
      { type: 'override', ...target, max: 2, forMs: 86_400_000 },
      { type: 'override', ...target, max: null },
      { type: 'reset', ...target },
      { type: 'block', ...target, ms: 7_200_000 },
    ]);
    expect(logs).toEqual(
      ['reset', 'max set to 2 for 1d', 'override removed', 'reset', 'blocked for 2h'].map(
        (change) => `Rate limit "sms", key "+1••••42": ${change} by "operator-1" at "127.0.0.1".`,
      ),
    );
  });
});

test('boots on a Fastify that already ignores trailing slashes', async () => {
  const imports = [RateLimitAdminModule.register({ guards: [OperatorGuard] })];
  const adapter = new FastifyAdapter({ routerOptions: { ignoreTrailingSlash: true } });
  const app = await NestFactory.create(rootModule({}, { imports }), adapter, {
    logger: false,
    forceCloseConnections: true,
  });
  afterTest(() => app.close());
  await app.listen(0, '127.0.0.1');
  const response = await fetch(`${await app.getUrl()}/rate-limits/`, { headers: COOKIE });
  expect(await response.text()).toMatch(/^<!doctype/);
});

test('bad input names its remedy and changes nothing', async () => {
  const { act, read, logs } = await startAdmin();
  const cases: [string, unknown, number, RegExp][] = [
    ['lookup', [], 400, /Give an object/],
    ['lookup', {}, 400, /name is undefined. Give a text/],
    ['lookup', { name: 'nope', key: 'a' }, 404, /Use a name from the list/],
    ['lookup', { name: 'sms' }, 400, /Pass a key/],
    ['lookup', { name: 'sms', key: { a: 1 } }, 400, /one text or number/],
    ['lookup', { name: 'hello', ip: '300.1.1.1' }, 400, /not an IPv4 or IPv6 address/],
    ['lookup', { name: 'login', key: 'a@example.com' }, 400, /must have 2 value/],
    ['reset', { name: 'sms', id: 'gone' }, 404, /Look it up by its value/],
    ['reset', { name: 'sms', id: 'a', key: 'b' }, 400, /Give either/],
    ['block', { name: 'sms', key: 'a' }, 400, /for is undefined. Give a duration/],
    ['block', { name: 'sms', key: 'a', for: 60 }, 400, /Write '60s'/],
    ['block', { name: 'sms', key: 'a', for: ' 6000 ' }, 400, /^for needs a unit/],
    ['block', { name: 'sms', key: 'a', for: '1M' }, 400, /^for is "1M"/],
    ['block', { name: 'sms', key: 'a', until: 5 }, 400, /^until is in the past/],
    ['block', { name: 'sms', key: 'a', until: 'soon' }, 400, /Give epoch milliseconds/],
    ['block', { name: 'sms', key: 'a', until: 1e300 }, 400, /at most 100 years/],
    ['block', { name: 'sms', key: 'a', until: 5, for: '1h' }, 400, /either for or until/],
    ['block', { name: 'sms', key: '+1••••42', for: '1h' }, 400, /^key is masked/],
    ['block', { name: 'sms', key: ' ', for: '1h' }, 400, /not empty/],
    ['block', { name: 'trial', key: 'a', for: '1h' }, 400, /shadow rule/],
    ['unblock', { name: 'nope', key: 'a' }, 404, /no rule named "nope"/],
    ['lookup', { key: Array(101).fill('a') }, 400, /at most 100 values/],
    ['lookup', { key: 'a', keep: 'b' }, 400, /^keep needs to be a list/],
    ['lookup', { key: ' ' }, 400, /not empty/],
    ['lookup', { ip: 'nonsense' }, 404, /No rule has a key of this form/],
    ['override', { name: 'sms', limit: 'daily', max: 5 }, 400, /for a rule with limits/],
    ['override', { name: 'sms' }, 400, /max is undefined. Give a whole number/],
    ['override', { name: 'sms', max: 1.5 }, 400, /whole number/],
    ['override', { name: 'sms', limit: 5 }, 400, /Did you mean "max"/],
    ['override', { name: 'sms', key: '', max: 5 }, 400, /not empty/],
    ['override', { name: 'sms', key: null, max: 5 }, 400, /not empty/],
    ['override', { name: 'sms', id: null, max: 5 }, 400, /Give either/],
    ['override', { name: 'nope', max: 5 }, 404, /no rule named "nope"/],
    ['override', { name: 'nope', max: null }, 404, /no rule named "nope"/],
  ];
  for (const [route, sent, statusCode, message] of cases) {
    expect([sent, (await act(route, sent)).body]).toEqual([
      sent,
      { statusCode, message: expect.stringMatching(message) },
    ]);
  }
  expect([logs, (await read('rules')).overrides]).toEqual([[], []]);
});

test('describes each rule: its limit, where it applies and when it is decided', async () => {
  const { read, limiter } = await startAdmin();
  await limiter.consume({ name: 'by-hand', key: 'a', max: 7, window: '90s' });
  const rules = Object.fromEntries((await read('rules')).rules.map((rule) => [rule.name, rule]));
  expect(rules.sms).toMatchObject({
    max: 1,
    window: '1h',
    key: [{ kind: 'value', label: 'dto.phone' }],
    sites: [{ method: 'ShopController.sms', route: 'POST /sms', decided: 'at method entry' }],
  });
  expect(rules.login).toMatchObject({ block: '1h', sites: [{ decided: 'before guards' }] });
  expect(rules.export).toMatchObject({ window: null, sites: [{ decided: 'after guards' }] });
  expect(rules['by-hand']).toMatchObject({ max: 7, window: '90s', key: null, sites: [] });
});

test('lists mask keys, and their rows can be acted on by id', async () => {
  const { get, post, read, act, limiter, logs } = await startAdmin();
  const secret = 'sk_live_0123456789abcdef';
  await statuses(6, () => post('/sms', { phone: secret }));
  await statuses(5, () => get('/search', { 'x-api-key': secret }));
  await statuses(4, () => post('/login', { email: 'Someone@example.com' }));
  await statuses(3, () => post('/sms', { phone: '\n\u202e, quoted "text"\u2028é' }));
  await statuses(2, () => post('/sms', { phone: '1234' }));
  await limiter.override({ name: 'sms', key: secret }, { max: 1 });
  const { keys } = await read('statistics');
  expect(keys.map(({ name, key, count, shadow }) => [name, key, count, shadow])).toEqual([
    ['sms', 'sk_••••def', 5, false],
    ['trial', expect.stringMatching(/^#.{4}••••$/), 4, true],
    ['login', 'som••••com, 127.0.0.1', 3, false],
    ['sms', '\uFFFD, ••••"\uFFFDé', 2, false],
    ['sms', '••••', 1, false],
  ]);
  const reset = await act('reset', { name: 'sms', id: keys[0].id });
  expect((await post('/sms', { phone: secret })).status).toBe(201);
  expect((await act('reset', { name: 'hello', id: keys[0].id })).status).toBe(404);
  const typed = await act('lookup', {
    name: 'login',
    key: 'SOMEONE@example.com',
    ip: '::ffff:127.0.0.1',
  });
  expect(typed.body).toMatchObject({ id: keys[2].id, reason: 'blocked' });
  expect(JSON.stringify([keys, reset, logs, await read('rules')])).not.toContain('0123456789');
});
