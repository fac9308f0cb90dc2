import {
  Body,
  Controller,
  Get,
  Injectable,
  Post,
  UnauthorizedException,
  UseGuards,
} from '@nestjs/common';
import { fromProvider, fromRequest, fromUser, inNetworks, RateLimit } from 'nestjs-ratelimit';
import { ADAPTERS, startApp, startContext, statuses } from '../../support/apps.js';

const once = { max: 1, window: '1m' };
const from = (address: string) => ({ 'x-forwarded-for': address });
const as = (role: string) => ({ 'x-role': role });

const signIn = {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    if (!request.headers['x-role']) throw new UnauthorizedException();
    request.user = { id: 1, role: request.headers['x-role'] };
    return true;
  },
};

@Injectable()
class Staff {
  async has(user) {
    return user?.role === 'admin';
  }
}

@Controller()
class Routes {
  @Get()
  open() {}

  @Post()
  @UseGuards(signIn)
  @RateLimit({ key: '$user.id', ...once })
  @RateLimit({ key: '#dto.id', ...once })
  guarded(@Body() dto: object) {}
}

@Injectable()
class Partner {
  @RateLimit(once)
  async send() {}
}

describe.each(ADAPTERS)("the module's skip on %s", (adapter) => {
  const start = (skip: any, more = {}) =>
    startApp({
      adapter,
      controllers: [Routes],
      providers: [Staff],
      trustProxy: true,
      options: { global: [once], skip, ...more },
    });

  it.each<[string, (note: () => void) => unknown]>([
    ['fromRequest', (note) => fromRequest((r) => (note(), r.headers['x-role'] === 'admin'))],
    ['fromUser', (note) => fromUser((user) => (note(), user?.role === 'admin'))],
    ['fromProvider', (note) => fromProvider(Staff, (staff, user) => (note(), staff.has(user)))],
    [
      'a function of the context',
      (note) => async (context) => (
        note(),
        context.switchToHttp().getRequest().user?.role === 'admin'
      ),
    ],
  ])('%s is asked once, and exempts from the rules of every stage', async (_name, skip) => {
    let asked = 0;
    const { post } = await start(skip(() => asked++));
    const roles = ['admin', 'admin', 'user', 'user', 'admin'];
    expect(await statuses(5, (i) => post('/', { id: 1 }, as(roles[i])))).toEqual([
      201, 201, 201, 429, 201,
    ]);
    expect(asked).toBe(5);
    expect((await post('/', { id: 1 }, as('admin'))).headers['x-ratelimit-limit']).toBeUndefined();
  });

  it('still limits what guards turn away when it needs the user', async () => {
    const { post } = await start(fromUser((user) => user.role === 'admin'));
    expect(await statuses(2, () => post('/'))).toEqual([401, 429]);
    expect((await post('/', {}, as('admin'))).status).toBe(201);
  });

  it('exempts only for true, and admits nothing when it throws', async () => {
    const truthy = await start(() => 'yes');
    expect(await statuses(2, () => truthy.get('/'))).toEqual([200, 429]);
    const broken = await start(fromRequest((request) => request.no.such));
    expect((await broken.get('/')).status).toBe(500);
  });

  it.each([
    ['10.1.2.3', true],
    ['::ffff:10.1.2.3', true],
    ['10.1.2.3:5555', true],
    ['11.0.0.1', false],
    ['192.0.2.7', true],
    ['192.0.2.8', false],
    ['172.16.9.9', true],
    ['2001:DB8::7', true],
    ['[2001:db8::7]:443', true],
    ['2001:db8::1:0', false],
    ['10.1', false],
    ['garbage', false],
  ])('inNetworks says of %s: %s', async (address, exempt) => {
    const { get } = await start(
      inNetworks('10.0.0.0/8, 192.0.2.7', ['2001:db8::/112', '::ffff:172.16.0.0/108']),
    );
    expect(await statuses(2, () => get('/', from(address)))).toEqual([200, exempt ? 200 : 429]);
  });

  it('inNetworks goes by clientAddress', async () => {
    const { get } = await start(inNetworks('10.0.0.0/8'), {
      clientAddress: '$headers.CF-Connecting-IP',
    });
    const via = (address) => ({ ...from('10.0.0.1'), 'cf-connecting-ip': address });
    expect(await statuses(2, () => get('/', via('10.9.9.9')))).toEqual([200, 200]);
    expect(await statuses(2, () => get('/', via('192.0.2.1')))).toEqual([200, 429]);
  });

  it('inNetworks on a rule exempts from that rule alone', async () => {
    const global = [
      { ...once, skip: inNetworks('127.0.0.0/8') },
      { max: 2, window: '1h' },
    ];
    const { get } = await start(undefined, { global });
    expect(await statuses(3, () => get('/'))).toEqual([200, 200, 429]);
  });
});

it.each<[string, any, boolean]>([
  ['reads nothing of the call', () => true, true],
  ['reads only a provider', fromProvider(Staff, (staff) => staff !== undefined), true],
  ['reads the user', fromUser((user) => user.role !== 'guest'), false],
  ['reads the address', inNetworks('0.0.0.0/0'), false],
])('a provider method under a skip that %s', async (_name, skip, exempt) => {
  const { app } = await startContext({ skip }, { providers: [Partner, Staff] });
  await app.get(Partner).send();
  const [second] = await Promise.allSettled([app.get(Partner).send()]);
  expect(second.status).toBe(exempt ? 'fulfilled' : 'rejected');
});

it.each(['10.0.0.0/33', '10/8', '010.0.0.0/8', '10.0.0.0/', 'office', '', undefined])(
  'inNetworks refuses %p',
  (network) => {
    expect(() => inNetworks(network)).toThrow(
      /^inNetworks: .* is not a network\. Give one such as/,
    );
  },
);

it.each<[object, RegExp]>([
  [{ skip: true }, /RateLimitModule: skip is true/],
  [{ skip: '$headers.x-internal' }, /skip is "\$headers/],
  [{ skip: fromProvider('STAFF', () => true) }, /skip: fromProvider needs "STAFF"/],
  [{ clientAddress: 'cf-connecting-ip' }, /clientAddress is "cf-connecting-ip".*\$headers/],
  [{ clientAddress: '$user.ip' }, /clientAddress is "\$user\.ip"/],
  [{ clientAddress: fromRequest(async (request) => request.ip) }, /not async/],
  [{ global: [{ ...once, key: inNetworks('::1') }] }, /Use it as skip/],
  [{ prefetch: 'sometimes' }, /prefetch is "sometimes"/],
])('the boot stops for %j', async (options, message) => {
  await expect(startContext(options)).rejects.toThrow(message);
});
