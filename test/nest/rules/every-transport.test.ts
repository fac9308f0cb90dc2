import { Injectable, UseGuards } from '@nestjs/common';
import { fromProvider, fromRequest, fromUser, inNetworks, RateLimit } from 'nestjs-ratelimit';
import { fakeClock } from '../../support/apps.js';
import { onBothStores } from '../../support/stores.js';
import { HTTP_KITS, OTHER_KITS } from '../transports/kits.js';

const once = { max: 1, window: '1m' };

@Injectable()
class Plans {
  async limitsOf(id: string) {
    if (id === 'top') return [];
    return [
      { max: 1, period: 'day' },
      { algorithm: 'concurrency', max: 1 },
    ];
  }
}

describe.each([...HTTP_KITS, ...OTHER_KITS])('on $name', (kit) => {
  const { Host, Handler } = kit;
  const ok = { value: { text: 'ok' } };
  const refused = (retryAfter = 60) => ({ error: kit.refusal(retryAfter) });

  /** Takes any token but 'wrong' for the id of the user and of the organisation. */
  const signIn = {
    canActivate(context) {
      const { token } = kit.inputOf(context);
      const holder = kit.userHolder(context);
      // A socket's guard has the socket, and `fromRequest` reads its handshake.
      holder.user = { id: token };
      if (token !== 'wrong') (holder.request ?? holder).org = { id: token };
      return token !== 'wrong';
    },
  };

  async function start(rule: any, options = {}) {
    @Host()
    class Handlers {
      @Handler() @UseGuards(signIn) @RateLimit(rule) one() {
        return ok.value;
      }
    }
    const setup = { providers: [Plans], options: { clock: fakeClock(), ...options } };
    const { call, logs } = await kit.start(Handlers, setup);
    async function run(...tokens: string[]) {
      const answers = [];
      for (const token of tokens) answers.push(await call('one', { token }));
      return answers;
    }
    return { run, logs };
  }

  onBothStores((store) => {
    test('limits come from a provider', async () => {
      const limits = fromProvider(Plans, (plans, user) => plans.limitsOf(user.id));
      const { run } = await start({ key: '$user.id', limits }, store());
      expect(await run('a', 'a', 'top', 'top')).toMatchObject([ok, refused(86_400), ok, ok]);
    });

    test('a key that a guard overwrites counts as the guard left it', async () => {
      const overwrite = { canActivate: (context) => !!(kit.inputOf(context).id = 'ann') };
      @Host()
      class Handlers {
        @Handler()
        @UseGuards(overwrite)
        @RateLimit({ key: '$body.id', ...once, count: ({ error }) => !error })
        one() {
          return ok.value;
        }
      }
      const { call } = await kit.start(Handlers, { options: store() });
      const answers = [await call('one', { id: 'a' }), await call('one', { id: 'b' })];
      expect(answers).toMatchObject([ok, refused()]);
    });
  });

  test("the module's skip reads the user", async () => {
    const { run } = await start(once, { skip: fromUser((user) => user.id === 'staff') });
    expect(await run('staff', 'wrong', 'a', 'staff')).toMatchObject([
      ok,
      { error: {} },
      refused(),
      ok,
    ]);
  });

  test("the module's inNetworks exempts where there is an address", async () => {
    const { run } = await start(once, { skip: inNetworks('127.0.0.0/8') });
    const hasAddress = !['tcp', 'grpc'].includes(kit.name);
    expect(await run('a', 'a')).toMatchObject([ok, hasAddress ? ok : refused()]);
  });

  test("a module's skip that was written for HTTP fails no call", async () => {
    const { run } = await start(once, {
      skip: fromRequest((request) => request.headers.internal === 'yes'),
    });
    expect(await run('a', 'a')).toMatchObject([ok, refused()]);
  });

  // Nest gives a guard no way to the handshake of a `ws` socket.
  if (kit.name === 'ws') return;

  test('fromRequest reads what a guard sets', async () => {
    const { run } = await start({ key: fromRequest((request) => request.org?.id), ...once });
    expect(await run('a', 'b', 'a', 'c', 'b')).toMatchObject([ok, ok, refused(), ok, refused()]);
  });
});
