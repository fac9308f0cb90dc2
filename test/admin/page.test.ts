import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer, request as httpRequest, type RequestListener } from 'node:http';
import { afterTest, statuses } from '../support/apps.js';
import {
  describeWithRedis,
  REDIS_SERVER,
  RedisProcess,
  until,
  useRedis,
} from '../support/redis.js';
import { describeWithBrowser, useBrowser } from './browser.js';
import { PHONE, startAdmin } from './fixture.js';
import { changeTests } from './page-changes.js';
import { healthTests } from './page-health.js';
import { keyTests } from './page-keys.js';

async function serve(listener: RequestListener) {
  const server = createServer(listener).listen(0, '127.0.0.1');
  await once(server, 'listening');
  afterTest(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${(server.address() as any).port}`;
}

describeWithBrowser('the page', () => {
  // All the page's tests run from this file, so that they share one browser.
  const open = useBrowser();

  describe('keys', () => keyTests(open));
  describe('changes', () => changeTests(open));
  describe('health', () => healthTests(open));

  test('resets, blocks and overrides a key by keyboard alone', async () => {
    const { url, base, post } = await startAdmin();
    const send = () => post('/sms', { phone: PHONE });
    await statuses(2, send);
    const { page, sees, problems } = await open(url + base);
    async function tabTo(selector: string) {
      const target = page.locator(`${selector}:focus`);
      for (let i = 0; i < 20 && (await target.count()) === 0; i++) await page.keyboard.press('Tab');
      expect(await target.count()).toBe(1);
    }
    await sees('+1••••42');
    await tabTo('#refused button');
    // Another key takes the first place, and the focus stays with its own.
    await statuses(3, () => post('/sms', { phone: 'another-phone' }));
    await sees('an••••ne');
    await page.keyboard.press('Enter');
    await sees('+1••••42', 'dialog');
    await sees('0 of 1', 'dialog');
    await tabTo('#override [name=max]');
    await page.keyboard.type('3\n');
    await sees('2 of 3', 'dialog');
    await tabTo('#block button');
    await page.keyboard.press('Enter');
    await sees('The key is blocked.');
    expect((await send()).status).toBe(429);
    await tabTo('#reset button');
    await page.keyboard.press('Space');
    await sees('3 of 3', 'dialog');
    await page.keyboard.press('Escape');
    await sees('+1••••42', '#refused button:focus');
    expect(await statuses(4, send)).toEqual([201, 201, 201, 429]);
    expect(problems).toEqual([]);
  });

  test('looks up addresses, list keys and fixed keys, and explains bad input', async () => {
    const { url, base, get, post } = await startAdmin();
    await get('/hello');
    await statuses(2, () => post('/login', { email: 'someone@example.com' }));
    const { page, sees, press } = await open(url + base);
    const address = page.getByLabel('Address', { exact: true });
    await page.selectOption('#lookup-rule', 'hello');
    await address.fill('not an address');
    await press('Look up');
    await sees('is not an IPv4 or IPv6 address');
    await address.fill('127.0.0.1');
    await press('Look up');
    await sees('1 of 2', 'dialog');
    await page.getByLabel('Block for').fill('60');
    await press('Block');
    await sees("Write '60s' or '60ms'", 'dialog');
    await press('Close');

    await page.selectOption('#lookup-rule', 'login');
    await page.getByLabel('Key (body.email)').fill('Someone@example.com');
    await address.fill('127.0.0.1');
    await press('Look up');
    await sees('Blocked', '#key-state');
    await press('Close');

    await page.selectOption('#lookup-rule', 'export');
    await press('Look up');
    await sees('All callers', '#editor-title');
    await sees('2 of 2', 'dialog');
    await page.getByLabel('New max').fill('5');
    await press('Set override');
    await sees('5 of 5', 'dialog');
    await press('Remove override');
    await sees('2 of 2', 'dialog');
  });

  test('keeps names and keys text, and fits a phone', async () => {
    const { url, base, limiter } = await startAdmin();
    const name = `<img src=x onerror=alert(1)>${'w'.repeat(120)}`;
    await limiter.consume({ name, key: '<b>bold-and-secret</b><i>', max: 0, window: '1h' });
    await limiter.override({ name }, { max: 1_000_000_000 });
    const viewport = { width: 360, height: 740 };
    const { page, sees, problems } = await open(url + base, { viewport, colorScheme: 'dark' });
    await sees('<b>••••<i>');
    await sees(name, '#rules');
    expect(await page.locator('main img, main i').count()).toBe(0);
    expect(await page.content()).not.toContain('secret');
    expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(viewport.width);
    await page.getByLabel('Filter rules').fill('post /SMS');
    expect(await page.locator('#rules tbody tr').count()).toBe(1);
    expect(problems).toEqual([]);
  });

  test('works behind a proxy that renames it, while another origin changes nothing', async () => {
    const app = await startAdmin({
      configure: (nest) => nest.enableCors({ origin: true, credentials: true }),
    });
    const proxy = await serve((request, response) => {
      const { method, url } = request;
      const headers = { ...request.headers, host: new URL(app.url).host };
      const forward = httpRequest(
        app.url + url.replace('/console', app.base),
        { method, headers },
        (reply) => reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
      );
      request.pipe(forward.on('error', () => response.destroy()));
    });
    const { page, press, sees } = await open(`${proxy}/console`);
    await press('Override hello');
    await page.getByLabel('New max').fill('7');
    await press('Set override');
    await sees('The override is set.');

    await page.goto(await serve((_, response) => response.end('Another site')));
    const status = await page.evaluate(async (url) => {
      const headers = { 'content-type': 'application/json' };
      const body = JSON.stringify({ name: 'hello', max: 1000 });
      const response = await fetch(url, { method: 'POST', credentials: 'include', headers, body });
      return (await response.json()).message;
    }, `${app.url}${app.base}/api/override`);
    expect(status).toMatch(/other origins/);
    expect((await app.get('/hello')).headers['x-ratelimit-limit']).toBe('7');
  });

  describeWithRedis('on Redis', () => {
    const redis = useRedis();

    test("an override made on one instance's page changes the other's answers", async () => {
      const options = { redis: redis.url, prefix: randomUUID(), timeout: '10s' };
      const configure = (app) => app.setGlobalPrefix('api');
      const a = await startAdmin({ options, adapter: 'fastify', configure });
      const b = await startAdmin({ options });
      expect(await statuses(3, () => b.get('/hello'))).toEqual([200, 200, 429]);
      const first = await open(`${a.url}/api${a.base}/`);
      await first.sees('Redis is healthy');
      await first.sees(/^2$/, '#totals .is-allowed');
      await first.sees('127.0.0.1', '#refused');
      await first.press('Override hello');
      await first.page.getByLabel('New max').fill('4');
      await first.page.getByLabel('Lasts').fill('2h');
      await first.press('Set override');
      await until(async () => (await b.get('/hello')).status === 200);
      expect(await statuses(2, () => b.get('/hello'))).toEqual([200, 429]);

      const second = await open(b.url + b.base);
      await second.sees('4 per 1h', '#rules');
      await second.press('Remove hello for all keys');
      await until(async () => (await a.get('/api/hello')).headers['x-ratelimit-limit'] === '2');
      await second.sees('Every rule runs as it was declared');
      expect([...first.problems, ...second.problems]).toEqual([]);
    }, 60_000);

    test('tells of an outage, a lost session and a stopped app', async () => {
      const server = await RedisProcess.start(REDIS_SERVER);
      afterTest(() => server.stop());
      const { url, base, app } = await startAdmin({
        options: { redis: server.url, timeout: '1s' },
      });
      const { page, sees } = await open(url + base);
      await sees('Redis is healthy');
      await server.kill();
      await sees('Each instance counts on its own');
      await server.restart();
      await sees('Redis is healthy');
      await page.context().clearCookies();
      await sees('sign in again');
      await app.close();
      await sees('The app is not answering');
    }, 60_000);
  });
});
