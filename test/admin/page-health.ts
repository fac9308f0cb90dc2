import { afterTest, statuses } from '../support/apps.js';
import { startRedis } from '../support/faults.js';
import { describeWithRedis, HOST } from '../support/redis.js';
import type { OpenTab } from './browser.js';
import { PHONE, startAdmin } from './fixture.js';

/** Tests what the page says when Redis, the app or the session fails. */
export function healthTests(open: OpenTab) {
  test.each([
    ['is refused', (response) => response.status(401).json({ message: 'Unauthorized' })],
    ['is sent to sign in', (response) => response.redirect('/login')],
    ['is given a sign-in page', (response) => response.send('<h1>Sign in</h1>')],
  ])('says that the session has ended when a request %s', async (_, turnAway) => {
    let expired = false;
    const { url, base, read } = await startAdmin({
      configure: (app) => app.use((_, response, next) => (expired ? turnAway(response) : next())),
    });
    const { page, sees, press, lookUp } = await open(url + base);
    await lookUp(PHONE, 'sms');
    await sees('Allowed', '#key-state');
    expired = true;
    await press('Block');
    await sees('Reload the page to sign in again', '#editor-error');
    await sees('Signed out', '#health');
    await sees('This is not up to date.', '#key-state');
    await sees('This page shows', '#banner');
    expired = false;
    await sees('In memory', '#health');
    await page.locator('#editor-error').waitFor({ state: 'hidden' });
    await sees('Your last change was not made.');
    expect((await read('rules')).blocks).toEqual([]);
  });

  test('says that a change whose answer was lost may still apply', async () => {
    const { url, base } = await startAdmin();
    const { page, sees, press, lookUp } = await open(url + base);
    await page.route('**/api/block', (route) => route.fetch().then(() => route.abort()));
    await lookUp(PHONE, 'sms');
    await press('Block');
    await sees('The change may still apply.');
    await sees('Check whether your last change applied.');
    await sees('Blocked', '#key-state');
  });

  test('does not call a key blocked while limits are switched off', async () => {
    const policies = { sms: { key: '$body.phone', max: 1, window: '1h' } };
    const { url, base } = await startAdmin({
      controllers: [],
      options: { enabled: false, policies },
    });
    const { sees, press, lookUp } = await open(url + base);
    await sees('Switched off', '#health');
    await lookUp(PHONE, 'sms');
    await press('Block');
    await sees('limits are switched off', '#editor-error');
  });

  describeWithRedis('when Redis fails', () => {
    test('warns that a change may still apply, until a frozen Redis is back', async () => {
      const server = await startRedis();
      const { url, base } = await startAdmin({ options: { redis: server.url, timeout: '1s' } });
      const { page, sees, press, lookUp } = await open(url + base);
      await lookUp(PHONE, 'sms');
      await sees('Allowed', '#key-state');
      server.freeze();
      afterTest(() => server.thaw());
      await press('Block');
      await sees('it may still apply', '#editor-error');
      await sees('Redis is down', '#health');
      await sees('it may still apply', '#editor-error');
      server.thaw();
      await sees('Redis is healthy');
      await page.locator('#editor-error').waitFor({ state: 'hidden' });
    }, 60_000);

    test('tells a full Redis and a read-only one from one that does not answer', async () => {
      const [server, primary] = [await startRedis(), await startRedis()];
      const { url, base, get } = await startAdmin({
        options: { redis: server.url, timeout: '2s' },
      });
      const { page, sees } = await open(url + base);
      await sees('Redis is healthy');
      await server.admin.config('SET', 'maxmemory', '1');
      await sees('Redis is full', '#health');
      await statuses(2, () => get('/hello'));
      await sees('out of memory', '#banner');
      expect(await page.locator('body').innerText()).not.toContain('not answering');
      await server.admin.config('SET', 'maxmemory', '0');
      await sees('Redis is healthy');
      await server.admin.replicaof(HOST, primary.port);
      await sees('Redis is read-only', '#health');
    }, 60_000);
  });
}
