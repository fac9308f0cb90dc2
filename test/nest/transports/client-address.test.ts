import { RateLimit } from 'nestjs-ratelimit';
import { fakeClock } from '../../support/apps.js';
import { HTTP_KITS, OTHER_KITS } from './kits.js';

const WITH_ADDRESS = [...HTTP_KITS, ...OTHER_KITS].filter(({ name }) => !/tcp|grpc/.test(name));

describe.each(WITH_ADDRESS)('clientAddress on $name', ({ Host, Handler, start }) => {
  async function admitted(addresses: (string | undefined)[]) {
    @Host()
    class Handlers {
      @Handler() @RateLimit({ max: 1, window: '1m' }) one() {
        return { text: 'ok' };
      }
    }
    const options = { clock: fakeClock(), clientAddress: '$body.id' };
    const { call } = await start(Handlers, { options });
    const results = [];
    for (const id of addresses) results.push('value' in (await call('one', { id })));
    return results;
  }

  test('is grouped like any address', async () => {
    const addresses = [
      '192.0.2.1',
      ' ::ffff:192.0.2.1',
      '192.0.2.2:80',
      '2001:db8::1',
      '2001:DB8::2',
    ];
    expect(await admitted(addresses)).toEqual([true, false, true, true, false]);
  });

  test("falls back on the connection's address if it is missing or malformed", async () => {
    const addresses = [undefined, 'nonsense', '1'.repeat(50_000), '127.0.0.1', '192.0.2.1'];
    expect(await admitted(addresses)).toEqual([true, false, false, false, true]);
  });
});
