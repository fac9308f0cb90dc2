import { Controller, Get, Query } from '@nestjs/common';
import { fromRequest, RateLimit } from 'nestjs-ratelimit';
import { ADAPTERS, fakeClock, startApp } from '../../../support/apps.js';

const MINUTE = { max: 5, window: '1m' } as const;

describe.each(ADAPTERS)('on %s', (adapter) => {
  /** Serves one route with these rules, and gives a function that fetches its limit headers. */
  async function serve(rules: any[], options = {}) {
    @Controller()
    class Reports {
      @Get() list(@Query('q') q) {}
    }
    const descriptor = Object.getOwnPropertyDescriptor(Reports.prototype, 'list');
    for (const rule of rules.toReversed()) RateLimit(rule)(Reports.prototype, 'list', descriptor);
    Object.defineProperty(Reports.prototype, 'list', descriptor);
    const clock = fakeClock(Date.UTC(2030, 1, 27));
    const app = await startApp({ adapter, controllers: [Reports], options: { clock, ...options } });
    const headers = async (query = 'a') => {
      const all = Object.entries((await app.get(`/?q=${query}`)).headers);
      return Object.fromEntries(all.filter(([name]) => /limit|quota|retry|cookie/.test(name)));
    };
    return Object.assign(headers, { logs: app.logs });
  }

  describe('the built-in headers', () => {
    test("give a bucket's burst as its limit", async () => {
      const bucket = { name: 'b', algorithm: 'token-bucket', max: 1, window: '1s', burst: 10 };
      expect(await (await serve([bucket], { headers: 'both' }))()).toEqual({
        'x-ratelimit-limit': '10',
        'x-ratelimit-remaining': '9',
        'x-ratelimit-reset': '1',
        'ratelimit-policy': '"b";q=10;w=10',
        ratelimit: '"b";r=9;t=1',
      });
    });

    test('have no reset for a cost that never fits, not even from an earlier stage', async () => {
      const rules = [
        { name: 'a', ...MINUTE },
        { name: 'b', cost: '#q', ...MINUTE },
      ];
      expect(await (await serve(rules, { headers: 'both' }))('6')).toEqual({
        'x-ratelimit-limit': '5',
        'x-ratelimit-remaining': '5',
        'ratelimit-policy': '"a";q=5;w=60, "b";q=5;w=60',
        ratelimit: '"a";r=4;t=60, "b";r=5',
      });
    });

    test('show neither class nor method', async () => {
      const rules = [MINUTE, { key: '#q', ...MINUTE }, { algorithm: 'concurrency', max: 2 }];
      const headers = await (await serve(rules, { headers: 'ietf' }))();
      expect(headers['ratelimit-policy']).toBe(
        '"5-per-1m";q=5;w=60, "2-at-once";q=2;qu="concurrent-requests", "5-per-1m-2";q=5;w=60',
      );
    });

    test('describe the current period of a calendar', async () => {
      const get = await serve([{ name: 'quota', max: 9, period: 'month' }], { headers: 'ietf' });
      expect(await get()).toEqual({
        'ratelimit-policy': `"quota";q=9;w=${28 * 86_400}`,
        ratelimit: `"quota";r=8;t=${2 * 86_400}`,
      });
    });

    test("name each of a rule's limits, and leave out the unlimited", async () => {
      const limits = fromRequest(() => [
        { name: 'burst', max: 2, window: '1s' },
        { name: 'free', max: Infinity, window: '1h' },
        { name: 'daily', max: 9, window: '1d' },
      ]);
      const headers = await (await serve([{ name: 'plan', limits }], { headers: 'ietf' }))();
      expect(headers['ratelimit-policy']).toBe('"burst";q=2;w=1, "daily";q=9;w=86400');
    });

    test.each(['both', () => ({ Quota: 1 })])(
      'are absent without a limit (%#)',
      async (headers) => {
        expect(await (await serve([{ max: Infinity, window: '1m' }], { headers }))()).toEqual({});
      },
    );
  });

  describe('a headers function', () => {
    const each = ({ limits }) =>
      Object.fromEntries(limits.map(({ name, remaining }) => [`Quota-${name}`, remaining]));
    const RULES = [
      { name: 'early', ...MINUTE },
      { name: 'late', key: '#q', max: 1, window: '1m' },
    ];

    test.each([each, async (decision) => each(decision)])(
      'of the module sees all rules so far, and Retry-After stays (%#)',
      async (headers) => {
        const get = await serve(RULES, { headers });
        expect(await get()).toEqual({ 'quota-early': '4', 'quota-late': '0' });
        expect(await get()).toEqual({ 'quota-early': '3', 'quota-late': '0', 'retry-after': '60' });
      },
    );

    test('of a rule replaces the headers of earlier rules', async () => {
      const headers = ({ remaining }, context) => ({ Quota: `${context.getType()} ${remaining}` });
      const get = await serve([RULES[0], { ...RULES[1], headers }]);
      expect(await get()).toEqual({ quota: 'http 0' });
    });

    test('gives values that stay text', async () => {
      const headers = () => ({
        Quota: 'é\r\nSet-Cookie: a=1',
        'Quota-Unset': undefined,
        'Quota Bad': 1,
        'Quota-Last': false,
      });
      const get = await serve([MINUTE], { headers });
      expect(await get()).toEqual({ quota: '%C3%A9%0D%0ASet-Cookie: a=1', 'quota-last': 'false' });
      expect(get.logs).toContainEqual(expect.stringContaining('Quota Bad'));
    });

    test.each([() => JSON.parse('{'), async () => JSON.parse('{')])(
      'that fails leaves the limit on (%#)',
      async (headers) => {
        const get = await serve([RULES[1]], { headers });
        expect([await get(), await get()]).toEqual([{}, { 'retry-after': '60' }]);
        expect(get.logs.filter((line) => line.includes('headers function'))).toHaveLength(1);
      },
    );
  });
});
