import { fakeClock, statuses } from '../support/apps.js';
import { until } from '../support/redis.js';
import { gate } from '../support/stores.js';
import { type OpenTab, PHONE_SCREEN } from './browser.js';
import { PHONE, planCall, SaasController, startAdmin } from './fixture.js';

const API_KEY = { 'x-api-key': 'sk_live_0123456789' };
const startSaas = (options = {}) => startAdmin({ controllers: [SaasController], options });

/** Tests how the page finds a key, and what it says of it. */
export function keyTests(open: OpenTab) {
  test("blocks a shadow rule's key under the enforced rules that have it", async () => {
    const { url, base, get } = await startSaas();
    await statuses(3, () => get('/search', API_KEY));
    const { page, sees, press, problems } = await open(url + base);
    await sees(/A shadow rule is a dry run/);
    await page.locator('#refused button').first().click();
    await sees('a block there would stop nothing', '#block');
    expect(await page.locator('#block-rules label:has(:checked)').allInnerTexts()).toEqual([
      'search',
    ]);
    await press('Block');
    await sees('It is refused under search until', 'dialog');
    await sees('Blocked', '#key-state');
    expect((await get('/search', API_KEY)).status).toBe(429);
    expect(problems).toEqual([]);
  });

  test('offers no block where only a shadow rule has the key', async () => {
    const { url, base, get } = await startAdmin();
    await statuses(2, () => get('/search', API_KEY));
    const { page, sees } = await open(url + base);
    await page.locator('#refused button').click();
    await sees('No enforced rule was found for this key');
    expect(await page.getByRole('button', { name: 'Block', exact: true }).count()).toBe(0);
  });

  test('shows every rule that has a key in one look-up', async () => {
    const { url, base, post } = await startSaas({ clock: fakeClock() });
    await post('/sms', { phone: PHONE });
    const { page, sees, press, lookUp } = await open(url + base);
    for (const rule of [undefined, 'sms-minute']) {
      await lookUp(PHONE, rule);
      await sees('Refused', '#key-state');
      await sees('By sms-day. A retry can pass from Jan 2, 2030, 00:00:00 UTC.');
      await sees('4 of 5 left per 1m', '#key-rules');
      await page.keyboard.press('Escape');
    }
    await lookUp(PHONE, 'sms-minute');
    await page.getByRole('radio', { name: /sms-day/ }).check();
    await press('Reset');
    await sees('It starts afresh under sms-day');
    await sees('Allowed', '#key-state');
    expect(await page.getByRole('radio').count()).toBe(2);
    expect((await post('/sms', { phone: PHONE })).status).toBe(201);
  });

  test('takes a pasted key for the real one, and refuses a masked one', async () => {
    const { url, base, get, post } = await startSaas();
    await get('/search', API_KEY);
    const { page, sees, press, lookUp } = await open(url + base);
    for (const [rule, typed, call] of [
      ['search', `${API_KEY['x-api-key']} `, () => get('/search', API_KEY)],
      ['sms-minute', `\u200e${PHONE} `, () => post('/sms', { phone: PHONE })],
    ] as const) {
      await lookUp(typed, rule);
      await press('Block');
      await sees('The key is blocked.');
      expect((await call()).status).toBe(429);
      await press('Close');
    }
    await lookUp('+1••••42');
    await sees('“Key” is masked', '#lookup-error');
    await lookUp('  ');
    await sees('Fill in “Key (dto.phone)”.');
    await lookUp('a-mistyped-key', 'search');
    await sees('It may be quiet, or mistyped.', 'dialog');
    expect(await page.locator('#blocks tbody tr').count()).toBe(2);
  });

  test('counts a block down, and then shows Allowed', async () => {
    const clock = fakeClock();
    const { url, base } = await startSaas({ clock });
    const { sees, press, lookUp, field } = await open(url + base);
    await lookUp(PHONE, 'sms-day');
    await field('Block for').fill('5s');
    await press('Block');
    await sees('Blocked', '#key-state');
    await sees('4 s', '#key-state');
    clock.advance(3000);
    await sees(/^[12] s$/, '#key-state');
    clock.advance(2000);
    await sees('Allowed', '#key-state');
    await sees('No key is blocked by hand.');
  });

  test.each([
    ['answers', (route) => route.continue()],
    ['fails', (route) => route.abort()],
  ])('keeps the second key when a slow first look-up %s', async (_, finish) => {
    const { url, base } = await startSaas();
    const { page, sees, lookUp } = await open(url + base);
    const slow = gate();
    let ended: Promise<unknown>;
    await page.route('**/api/lookup', (route) => {
      if (!route.request().postData().includes('first')) return route.continue();
      return (ended = slow.pass().then(() => finish(route)));
    });
    await lookUp('first-of-the-keys');
    await sees('Looking up the key');
    await lookUp('second-of-these');
    await sees('se••••se', '#editor-title');
    slow.open();
    await ended;
    await page.waitForResponse('**/api/statistics');
    expect(await page.locator('#editor-title').innerText()).toBe('se••••se');
    expect(await page.locator('#lookup-error').textContent()).toBe('');
  });

  test('only opens the dialog on a double tap, whatever lies under the finger', async () => {
    const { url, base, post, logs, limiter } = await startAdmin();
    await statuses(2, () => post('/sms', { phone: PHONE }));
    const { page, sees } = await open(url + base, PHONE_SCREEN);
    const row = page.locator('#refused button');
    await row.scrollIntoViewIfNeeded();
    const { x, y } = await row.boundingBox();
    // The dialog's Reset button is laid over the row, which is the worst that a layout can do.
    await page.locator('#reset-button').evaluate((button: any) => {
      Object.assign(button.style, { position: 'fixed', inset: '0', width: '100%' });
    });
    await page.locator('#reset').evaluate((form: any) => {
      form.addEventListener('submit', () => (form.dataset.pressed = 'yes'));
    });
    const tap = () => page.touchscreen.tap(x + 40, y + 10);
    await tap();
    await page.locator('dialog').waitFor();
    await tap();
    expect(await page.locator('#reset').getAttribute('data-pressed')).toBe(null);
    expect([logs, (await limiter.peek({ name: 'sms', key: PHONE })).allowed]).toEqual([[], false]);
    // After the pause, a tap at the same spot counts.
    await until(() => tap().then(() => logs.length > 0));
    await sees('The key is reset.');
  });

  test('keeps rows in place under the pointer', async () => {
    const { url, base, post } = await startAdmin();
    const refuse = (phone: string, count: number) =>
      statuses(count + 1, () => post('/sms', { phone }));
    await refuse('aaaaaa', 1);
    const { page, sees } = await open(url + base);
    const keys = () => page.locator('#refused code').allInnerTexts();
    await page.locator('#refused button').hover();
    await refuse('bbbbbb', 7);
    await sees('7', '#refused');
    expect(await keys()).toEqual(['a••••a', 'b••••b']);
    await page.mouse.move(0, 0);
    await until(async () => (await keys())[0] === 'b••••b');
  });

  test('starts at the look-up, and leaves nothing of one key for the next', async () => {
    const { url, base } = await startSaas();
    const { page, sees, press, lookUp, field } = await open(url + base);
    await sees('sms-day', '#rules');
    for (let i = 0; i < 2; i++) await page.keyboard.press('Tab');
    await page.keyboard.type('127.0.0.1\n');
    await sees('Rule hello', 'dialog');
    const labels = ['New max', 'Lasts', 'Block for'];
    for (const label of labels) await field(label).fill('77');
    await press('Close');
    expect(await field('Key or address').inputValue()).toBe('');
    await lookUp(PHONE);
    await sees('+1••••42', 'dialog');
    expect(await Promise.all(labels.map((label) => field(label).inputValue()))).toEqual([
      '',
      '',
      '1h',
    ]);
  });

  test("shows a quota's use and reset date, raises it alone, and asks before a reset", async () => {
    const { url, base, get, limiter } = await startSaas({ clock: fakeClock() });
    await statuses(3, () => get('/reports?org=acme'));
    await limiter.consume(planCall('acme', 41_000));
    const { page, sees, press, lookUp, field, problems } = await open(url + base);
    await sees('10 per month', '#rules');
    await sees('Limits come with each call', '#rules');
    await lookUp('acme', 'plan');
    await sees('acme', '#editor-title');
    await sees('3 used (30%) · resets Feb 1, 2030, 00:00:00 UTC');
    await sees('41,000 used (82%) · resets Jan 17, 2030, 00:00:00 UTC');
    await field('New max').fill('100,000');
    await press('Set override');
    await sees('The max of monthly is 100,000 until removed');
    await sees('59,000 of 100,000 left this month');
    await sees('9 of 10 left per 1m');
    await sees('100,000 for monthly', '#overrides');
    await page.locator('#reset-button').dblclick();
    await sees('This erases 41,000 used of its quota');
    expect((await limiter.peek(planCall('acme'))).limits[1].used).toBe(41_000);
    await page.keyboard.press('Enter');
    await sees('100,000 of 100,000 left this month');
    expect(problems).toEqual([]);
  });
}
