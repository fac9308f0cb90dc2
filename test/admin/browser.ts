import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { type Browser, type BrowserContextOptions, chromium } from 'playwright-core';
import { afterTest } from '../support/apps.js';

const executablePath = process.env.PATH.split(delimiter)
  .flatMap((folder) =>
    ['chromium', 'chromium-browser', 'google-chrome'].map((name) => join(folder, name)),
  )
  .find((path) => existsSync(path));

if (!executablePath) {
  if (process.env.CI) throw new Error('CI cannot run the browser suite: install chromium.');
  process.stdout.write('Skipping the browser suite: install chromium.\n');
}

/** Skips a suite on a machine that has no Chromium. */
export const describeWithBrowser = executablePath ? describe : describe.skip;

export type OpenTab = ReturnType<typeof useBrowser>;

/** The visible area of a small phone's browser. */
export const PHONE_SCREEN = {
  viewport: { width: 375, height: 553 },
  hasTouch: true,
  isMobile: true,
};

/** Starts one browser for the enclosing suite, and returns a function that opens a signed-in tab. */
export function useBrowser() {
  let browser: Browser;
  beforeAll(async () => {
    const args = ['gpu', 'quic', 'background-networking', 'component-update', 'sync'].map(
      (feature) => `--disable-${feature}`,
    );
    browser = await chromium.launch({ executablePath, args });
  }, 60_000);
  afterAll(() => browser?.close());

  return async (url: string, options: BrowserContextOptions = {}) => {
    const context = await browser.newContext({ timezoneId: 'UTC', ...options });
    afterTest(() => context.close());
    await context.addCookies([{ name: 'session', value: 'operator', url: new URL(url).origin }]);
    const page = await context.newPage();
    page.setDefaultTimeout(15_000);
    /** Script errors, failed requests and violations of the Content-Security-Policy. */
    const problems: string[] = [];
    page.on('pageerror', (error) => problems.push(error.message));
    page.on('console', (message) => message.type() === 'error' && problems.push(message.text()));
    await page.goto(url);
    return {
      page,
      problems,
      sees: (text: string | RegExp, within = 'body') =>
        page.locator(within).getByText(text).first().waitFor(),
      /** Looks a key up under one rule, or under all. */
      async lookUp(key: string, rule?: string) {
        if (rule) await page.selectOption('#lookup-rule', rule);
        await page.locator('#lookup [name=key]').fill(key);
        await page.keyboard.press('Enter');
      },
      field: (label: string) => page.getByLabel(label, { exact: true }),
      press: (name: string) => page.getByRole('button', { name, exact: true }).click(),
    };
  };
}
