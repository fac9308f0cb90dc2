// The recipes of docs/recipes.md, and the examples of the README and docs/keys.md, on both stores.
import {
  Body,
  Controller,
  Get,
  Injectable,
  Post,
  Query,
  UnauthorizedException,
  UseGuards,
} from '@nestjs/common';
import {
  fromRequest,
  fromUser,
  RateLimit,
  RateLimiter,
  RateLimitException,
  SkipRateLimit,
} from 'nestjs-ratelimit';
import { fakeClock, startApp, startContext, statuses } from '../support/apps.js';
import { until } from '../support/redis.js';
import { gate, onBothStores } from '../support/stores.js';

interface SendCodeDto {
  phone: string;
}

const users = new Map<string, object>();
const signedIn = {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    request.user = users.get(request.headers.authorization);
    return true;
  },
};
const ann = { authorization: 'ann' };
const count = (answers, status) => answers.filter((answer) => answer.status === status).length;

beforeEach(() => users.set('ann', { id: 'ann', tenant: 'acme', quota: 10 }));

onBothStores((store) => {
  async function start(controller, options = {}, providers = []) {
    const clock = fakeClock();
    const configure = (app) => app.useGlobalGuards(signedIn);
    const setup = { controllers: [controller], providers, configure };
    return { ...(await startApp({ ...setup, options: { ...store(), clock, ...options } })), clock };
  }

  it('SMS codes', async () => {
    @Controller()
    class SmsController {
      @Post('code')
      @RateLimit(
        { key: '#dto.phone', max: 1, window: '1m' },
        { key: '#dto.phone', max: 5, window: '1d' },
        { max: 20, window: '1h' },
      )
      sendCode(@Body() dto: SendCodeDto) {}
    }
    const { post, clock } = await start(SmsController);
    for (let minute = 0; minute < 5; minute++) {
      expect(await statuses(3, () => post('/code', { phone: '1' }))).toEqual([201, 429, 429]);
      clock.advance(60_000);
    }
    expect((await post('/code', { phone: '1' })).body.retryAfter).toBe(86_400 - 300);
    const others = await Promise.all(
      Array.from({ length: 20 }, (_, i) => post('/code', { phone: `+${i}` })),
    );
    expect(count(others, 201)).toBe(15);
  });

  describe('logins', () => {
    let checks;
    beforeEach(() => (checks = gate()));

    @Injectable()
    class PasswordGuard {
      async canActivate(context) {
        await checks.pass();
        if (context.switchToHttp().getRequest().body.password === 'right') return true;
        throw new UnauthorizedException();
      }
    }

    @Controller()
    class AuthController {
      @Post('login')
      @UseGuards(PasswordGuard)
      @RateLimit({
        name: 'login',
        key: ['$body.email', '$ip'],
        max: 5,
        window: '15m',
        count: ({ status }) => status === 401,
        block: '1h',
      })
      login() {}
    }

    /** The attempts that are let in stay in the guard until all the others have been refused. */
    async function allAtOnce(login, attempts) {
      let answered = 0;
      const all = Array.from({ length: attempts }, () => login().finally(() => answered++));
      await until(() => answered + checks.entered === attempts);
      checks.open();
      return Promise.all(all);
    }

    it('checks 5 of 50 parallel guesses, then blocks for an hour that retries do not extend', async () => {
      const { post, clock } = await start(AuthController);
      const login = (password) => post('/login', { email: 'ann@example.com', password });
      const answers = await allAtOnce(() => login('wrong'), 50);
      expect([checks.entered, count(answers, 401), count(answers, 429)]).toEqual([5, 5, 45]);
      for (const minutesLeft of [60, 40, 20]) {
        expect((await login('right')).body.retryAfter).toBe(minutesLeft * 60);
        clock.advance(20 * 60_000);
      }
      expect((await login('right')).status).toBe(201);
    });

    it('locks nobody out for six correct logins at once', async () => {
      const { post } = await start(AuthController);
      const login = () => post('/login', { email: 'ann@example.com', password: 'right' });
      expect(count(await allAtOnce(login, 6), 201)).toBe(5);
      expect(await statuses(6, login)).toEqual(Array(6).fill(201));
    });

    it('lets support look, unlock and block', async () => {
      const { post, limiter } = await start(AuthController);
      const login = (password) => post('/login', { email: 'ann@example.com', password });
      checks.open();
      await statuses(6, () => login('wrong'));

      const customer = { name: 'login', key: 'Ann@example.com', ip: '127.0.0.1' };
      const { remaining, reason } = await limiter.peek(customer);
      await limiter.reset(customer);

      expect([remaining, reason, (await login('right')).status]).toEqual([0, 'blocked', 201]);

      await limiter.block(customer, '1d');

      expect((await login('right')).body.retryAfter).toBe(86_400);
    });
  });

  it('plans', async () => {
    const credits = {
      name: 'credits',
      key: '$user.id',
      max: fromUser((user) => user.quota),
      window: '1d',
    };

    @Controller()
    class ReportsController {
      @Get('lookup')
      @RateLimit(credits)
      lookup() {}

      @Post('report')
      @RateLimit({ ...credits, cost: '$body.pages' })
      report() {}
    }
    const { get, post } = await start(ReportsController);
    expect((await post('/report', { pages: 9 }, ann)).status).toBe(201);
    expect(await statuses(2, () => get('/lookup', ann))).toEqual([200, 429]);
    users.set('ann', { id: 'ann', quota: 100 });
    expect((await get('/lookup', ann)).headers['x-ratelimit-remaining']).toBe('89');
  });

  it('LLM tokens', async () => {
    const model = gate();
    @Controller()
    class ChatController {
      @Post('chat')
      @RateLimit({
        name: 'tokens',
        key: '$user.id',
        max: 10_000,
        window: '1d',
        cost: 1000,
        finalCost: (reply) => reply.tokens,
      })
      async chat() {
        await model.pass();
        return { tokens: 400 };
      }
    }
    const { post, limiter } = await start(ChatController);
    let refused = 0;
    const chats = Array.from({ length: 60 }, () => post('/chat', {}, ann).finally(() => refused++));
    await until(() => refused === 50);
    model.open();
    expect(count(await Promise.all(chats), 201)).toBe(10);
    expect((await limiter.peek({ name: 'tokens', key: 'ann' })).remaining).toBe(6000);
  });

  it('LLM tokens by hand', async () => {
    @Injectable()
    class Assistant {
      constructor(private readonly limiter: RateLimiter) {}

      async ask(userId: string, complete: () => Promise<{ tokens: number }>) {
        const limit = { name: 'tokens', key: userId, max: 2000, window: '1d' };
        const decision = await this.limiter.consume({ ...limit, cost: 1000 });
        if (!decision.allowed) throw new RateLimitException(decision);
        try {
          const reply = await complete();
          await decision.settle(reply.tokens);
          return reply;
        } catch (error) {
          await decision.refund();
          throw error;
        }
      }
    }
    const assistant = (await startContext(store(), { providers: [Assistant] })).app.get(Assistant);
    await assistant.ask('ann', async () => ({ tokens: 812 }));
    await expect(assistant.ask('ann', () => Promise.reject(new Error('down')))).rejects.toThrow(
      'down',
    );
    await assistant.ask('ann', async () => ({ tokens: 189 }));
    await expect(assistant.ask('ann', async () => ({ tokens: 1 }))).rejects.toThrow(
      RateLimitException,
    );
  });

  it('exports', async () => {
    const work = gate();
    @Controller()
    class ExportsController {
      @Post('export')
      @RateLimit({ algorithm: 'concurrency', key: '$user.tenant', max: 2 })
      async export() {
        await work.pass();
      }
    }
    const { post, clock } = await start(ExportsController);
    const running = [post('/export', {}, ann), post('/export', {}, ann)];
    await until(() => work.entered === 2);
    clock.advance(3_600_000);
    expect((await post('/export', {}, ann)).status).toBe(429);
    work.open();
    expect(count(await Promise.all(running), 201)).toBe(2);
    expect((await post('/export', {}, ann)).status).toBe(201);
  });

  it('outbound calls', async () => {
    const sent = [];
    @Injectable()
    class PartnerClient {
      @RateLimit({ key: 'partner', max: 10, window: '1s', wait: '5s' })
      async send(order: number) {
        sent.push(order);
      }
    }
    const clock = fakeClock();
    const { app } = await startContext({ ...store(), clock }, { providers: [PartnerClient] });
    const orders = Array.from({ length: 25 }, (_, order) => order);
    const sending = Promise.all(orders.map((order) => app.get(PartnerClient).send(order)));
    for (const total of [10, 20]) {
      await until(() => sent.length === total);
      clock.advance(1000);
    }
    await sending;
    expect(sent).toEqual(orders);
  });

  it('rolling out', async () => {
    @Controller()
    class SearchController {
      @Get('search')
      @RateLimit({ max: 100, window: '1m' }, { name: 'trial', max: 2, window: '1m', shadow: true })
      search() {}
    }
    const wouldRefuse = [];
    const options = {
      onEvent(event) {
        if (event.type !== 'decision') return;
        event.decision.limits.forEach(({ shadow, allowed, name }, i) => {
          if (shadow && !allowed) wouldRefuse.push(`${name} ${event.keys[i]}`);
        });
      },
    };
    const { get } = await start(SearchController, options);
    expect(await statuses(3, () => get('/search'))).toEqual([200, 200, 200]);
    expect(wouldRefuse).toEqual(['trial ip=127.0.0.1']);
  });

  it('policies and global rules', async () => {
    const options = {
      policies: { search: { key: '$user.id', max: 30, window: '1m' } },
      global: [{ name: 'api', max: 300, window: '1m' }],
    };

    @Controller()
    class CatalogController {
      @Get('search')
      @RateLimit('search')
      search(@Query('q') query: string) {}

      @Get('health')
      @SkipRateLimit()
      health() {}
    }
    const { get } = await start(CatalogController, { ...options, headers: 'ietf' });
    expect((await get('/search', ann)).headers.ratelimit).toBe(
      '"api";r=299;t=60, "search";r=29;t=60',
    );
    expect((await get('/health')).headers.ratelimit).toBeUndefined();
  });

  it('a key from a function', async () => {
    @Controller()
    class TenantController {
      @Get()
      @RateLimit({
        key: fromRequest((request) => request.hostname),
        skip: fromUser((user) => user?.role === 'admin'),
        max: 1,
        window: '1s',
      })
      home() {}
    }
    const { get } = await start(TenantController);
    users.set('root', { role: 'admin' });
    const callers = [{}, ann, { authorization: 'root' }];
    expect(await statuses(3, (i) => get('/', callers[i]))).toEqual([200, 429, 200]);
  });
});
