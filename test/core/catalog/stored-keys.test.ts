import { startContext } from '../../support/apps.js';
import { onBothStores } from '../../support/stores.js';

const hourly = { max: 5, window: '1h' };
const policies = {
  value: { key: '#p0', ...hourly },
  secret: { key: '$headers.x-api-key', ...hourly },
  address: hourly,
  list: { key: ['$body.email', '$ip'], ...hourly },
};

async function start(store = {}) {
  const keys: string[] = [];
  const onEvent = (event: any) => event.type === 'decision' && keys.push(...event.keys);
  const { limiter } = await startContext({ ...store, policies, onEvent });
  return { limiter, keyOf: (limit: any) => limiter.consume(limit).then(() => keys.at(-1)) };
}

onBothStores((store) => {
  it.each([
    { name: 'value', key: 'Zoë Müller' },
    { name: 'value', key: 'long'.repeat(20) },
    { name: 'value', ip: '2001:db8::1' },
    { name: 'secret', key: 'sk-123' },
    { name: 'address', ip: '192.0.2.1' },
    { name: 'list', key: 'ann@example.com', ip: '192.0.2.1' },
    { name: 'everyone', ...hourly },
  ])('takes the key from an event only as storedKey: %j', async (caller) => {
    const { limiter, keyOf } = await start(store());
    const [{ name }, key] = [caller, await keyOf(caller)];
    for (const call of [
      () => limiter.block({ name, key }, '1h'),
      () => limiter.reset({ name, key }),
      () => limiter.peek({ name, key }),
      () => limiter.override({ name, key }, { max: 0 }),
    ]) {
      await expect(call()).rejects.toThrow('pass it as storedKey');
    }
    const stored = { name, storedKey: key };
    await limiter.override(stored, { max: 9 });
    await limiter.charge(stored, 2);
    expect(await limiter.peek(caller)).toMatchObject({ used: 3, max: 9 });
    await limiter.block(stored, '1h');
    expect((await limiter.consume(caller)).reason).toBe('blocked');
    await limiter.reset(stored);
    expect(await limiter.peek(caller)).toMatchObject({ allowed: true, used: 0 });
  });
});

it('takes a key from an event as it is where it equals its value', async () => {
  const { limiter, keyOf } = await start();
  const caller = { name: 'value', key: 'Ann@Example.com' };
  await limiter.block({ name: 'value', key: await keyOf(caller) }, '1h');
  expect((await limiter.consume(caller)).reason).toBe('blocked');
});

it('keeps a value that looks like a stored key apart from the key that it imitates', async () => {
  const { limiter } = await start();
  await limiter.block({ name: 'value', key: ['ip=192.0.2.1'] }, '1h');
  expect((await limiter.consume({ name: 'value', key: 'ip=192.0.2.1' })).reason).toBe('blocked');
  expect((await limiter.consume({ name: 'value', ip: '192.0.2.1' })).allowed).toBe(true);
});

it.each([{ storedKey: 'a}b' }, { storedKey: undefined }, { storedKey: 'a', key: 'b' }])(
  'rejects %j',
  async (key) => {
    const { limiter } = await start();
    await expect(limiter.block({ name: 'value', ...key }, '1h')).rejects.toThrow('storedKey');
  },
);

it.each([
  ['64:ff9b::192.0.2.1', 'ip=192.0.2.1'],
  ['[64:FF9B::c633:6407]:443', 'ip=198.51.100.7'],
  ['::ffff:0:192.0.2.1', 'ip=192.0.2.1'],
  ['::c000:201', 'ip=192.0.2.1'],
  ['2001:0:4136:e378:8000:63bf:3fff:fdd2', 'ip=192.0.2.45'],
  ['64:ff9b:1::192.0.2.1', 'ip=64:ff9b:1::c000:201/128'],
  ['::1', 'ip=::/64'],
  ['2001:db8::192.0.2.1', 'ip=2001:db8::/64'],
])('counts the client %s as %s', async (ip, key) => {
  expect(await (await start()).keyOf({ name: 'address', ip })).toBe(key);
});
