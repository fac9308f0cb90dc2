import { fakeClock } from '../support/apps.js';
import { gate } from '../support/stores.js';
import { type OpenTab, PHONE_SCREEN } from './browser.js';
import { PHONE, startAdmin } from './fixture.js';

const HOUR = 3_600_000;
const FIVE_KEYS = ['aaaaaa', 'bbbbbb', 'cccccc', 'dddddd', 'eeeeee'];

/** Tests how the page sets, shows and takes back overrides and blocks. */
export function changeTests(open: OpenTab) {
  test.each([0, 250])(
    'removes one override on a double click %d ms apart, with undo',
    async (delay) => {
      const clock = fakeClock();
      const { url, base, limiter, read } = await startAdmin({ options: { clock } });
      for (const key of FIVE_KEYS)
        await limiter.override({ name: 'sms', key }, { max: 9, for: '2h' });
      const before = (await read('rules')).overrides;
      const { page, sees, press } = await open(url + base);
      await page.getByRole('button', { name: 'Remove sms for b••••b' }).dblclick({ delay });
      await sees('sms for b••••b: The override is removed.');
      expect((await read('rules')).overrides).toEqual(before.filter((_, i) => i !== 1));
      // The row keeps its place, so even a much later click finds no other row's button.
      expect(await page.locator('#overrides tbody tr').count()).toBe(5);
      clock.advance(HOUR);
      await press('Undo');
      await sees('The override is set.');
      expect((await read('rules')).overrides[1]).toEqual({ ...before[1], endsInMs: HOUR });
    },
  );

  test('lists manual blocks with their ends, and lifts one without a reset', async () => {
    const { url, base, limiter, get } = await startAdmin({ options: { clock: fakeClock() } });
    await get('/hello');
    await limiter.block({ name: 'hello', ip: '127.0.0.1' }, '36h');
    await limiter.block({ name: 'sms', key: 'a key so long that it is hashed'.repeat(3) }, '7d');
    const { page, sees, press } = await open(url + base);
    await sees('Jan 2, 2030, 12:00:00 UTC', '#blocks');
    await sees('36 h left', '#blocks');
    await page.getByRole('button', { name: 'Lift the block of hello' }).dblclick();
    await sees('hello for 127.0.0.1: The block is lifted.');
    expect(await limiter.peek({ name: 'hello', ip: '127.0.0.1' })).toMatchObject({
      allowed: true,
      used: 1,
    });
    await press('Undo');
    await sees('It is refused under hello until Jan 2, 2030, 12:00:00 UTC.');
    expect((await get('/hello')).status).toBe(429);

    await page.getByRole('button', { name: /^Open sms for #/ }).click();
    await sees('Blocked by hand until Jan 8, 2030, 00:00:00 UTC (7 d left).');
    await press('Lift block');
    await sees('Allowed', '#key-state');
  });

  test.each([
    ['all keys', {}],
    ['+1••••42', { key: PHONE }],
  ])('keeps the end when the max of an override for %s is edited', async (shown, key) => {
    const clock = fakeClock();
    const { url, base, limiter, read } = await startAdmin({ options: { clock } });
    await limiter.override({ name: 'sms', ...key }, { max: 9, for: '2h' });
    const { page, sees, press, field } = await open(url + base);
    const overrides = async () => (await read('rules')).overrides;
    async function setMax(max: string) {
      await field('New max').fill(max);
      await page.keyboard.press('Enter');
      await sees(`The max is ${max} `);
    }
    await press(`Edit sms for ${shown}`);
    await sees('Now 9 per 1h', 'dialog');
    expect(await field('New max').inputValue()).toBe('9');
    expect(await field('Lasts').inputValue()).toBe('until Jan 1, 2030, 02:00:00 UTC');
    clock.advance(HOUR);
    await setMax('20');
    expect(await overrides()).toMatchObject([{ max: 20, endsInMs: HOUR }]);
    await field('Lasts').fill('3h');
    await setMax('30');
    clock.advance(HOUR);
    await setMax('40');
    expect(await overrides()).toMatchObject([{ max: 40, endsInMs: 2 * HOUR }]);
    await field('Lasts').fill('');
    await setMax('50');
    expect(await overrides()).toMatchObject([{ max: 50, endsInMs: null }]);
  });

  test("gives exact ends, asks for a unit, and speaks in the fields' labels", async () => {
    const { url, base, read } = await startAdmin({ options: { clock: fakeClock() } });
    const { page, sees, lookUp, field } = await open(url + base, { timezoneId: 'Asia/Kolkata' });
    async function submit(values: Record<string, string>) {
      for (const [label, value] of Object.entries(values)) await field(label).fill(value);
      await page.keyboard.press('Enter');
    }
    await lookUp(PHONE, 'sms');
    await submit({ 'Block for': '6000' });
    await sees('“Block for” needs a unit.');
    await submit({ 'Block for': 'soon' });
    await sees('“Block for” is "soon".');
    await submit({ 'New max': 'many' });
    await sees('“New max” is "many".');
    await submit({ 'New max': '5', Lasts: '6000' });
    await sees('“Lasts” needs a unit.');
    expect(await read('rules')).toMatchObject({ blocks: [], overrides: [] });
    await submit({ Lasts: '36h' });
    await sees('until Jan 2, 2030, 17:30:00 GMT+5:30 (36 h left)');
    await submit({ 'New max': '0', Lasts: '10 minutes' });
    await sees(/^(10 min|9 min 5\d s)$/, '#key-state');
    await submit({ Lasts: '' });
    await sees('Never', '#key-state');
  });

  test('keeps confirmations and errors in view on a small phone', async () => {
    const { url, base } = await startAdmin();
    const { page, sees, press, lookUp, field } = await open(url + base, PHONE_SCREEN);
    async function expectInView(selector: string) {
      const { x, y, width, height } = await page.locator(selector).boundingBox();
      expect([x >= 0, y >= 0, x + width <= 375, y + height <= 553]).toEqual([
        true,
        true,
        true,
        true,
      ]);
    }
    await lookUp(PHONE, 'sms');
    await press('Set override');
    await sees('“New max” is');
    await expectInView('#editor-error');
    await field('Block for').fill('6000');
    await page.keyboard.press('Enter');
    await sees('needs a unit');
    const [input, message] = [
      await field('Block for').boundingBox(),
      await page.locator('#editor-error').boundingBox(),
    ];
    expect(input.y + input.height).toBeLessThanOrEqual(message.y);
    await field('New max').fill('3');
    await press('Set override');
    await sees('The override is set.');
    for (const selector of ['#editor-done', '#editor-title', '#close'])
      await expectInView(selector);
    await press('Close');
    await press('Remove sms for +1••••42');
    await sees('The override is removed.');
    await expectInView('#page-done');
  });

  test('names the key when a slow change ends after another key was opened', async () => {
    const { url, base } = await startAdmin();
    const { page, sees, press, lookUp } = await open(url + base);
    const slow = gate();
    await page.route('**/api/block', (route) => slow.pass().then(() => route.continue()));
    await lookUp(PHONE, 'sms');
    await press('Block');
    await press('Close');
    await lookUp('another-phone');
    await sees('an••••ne', '#editor-title');
    slow.open();
    await sees('sms for +1••••42: The key is blocked.', 'dialog');
    await sees('Allowed', '#key-state');
  });
}
