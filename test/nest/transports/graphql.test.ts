import { Catch, Inject, Injectable, ParseIntPipe, ValidationPipe } from '@nestjs/common';
import {
  Args,
  Field,
  Mutation,
  ObjectType,
  Parent,
  Query,
  ResolveField,
  Resolver,
  Subscription,
} from '@nestjs/graphql';
import { createClient } from 'graphql-ws';
import { RateLimit, SkipRateLimit } from 'nestjs-ratelimit';
import { WebSocket } from 'ws';
import { afterTest, fakeClock } from '../../support/apps.js';
import { until } from '../../support/redis.js';
import { gate } from '../../support/stores.js';
import { postJson } from './clients.js';
import { DRIVERS, graphqlRefusal, startGraphql } from './kits.js';

const ONCE = { max: 1, window: '1m' };
const REFUSED = graphqlRefusal(60);

let slowStart: ReturnType<typeof gate>;

@Injectable()
class Partner {
  @RateLimit(ONCE) async rate() {
    return 'good';
  }
}

@ObjectType()
class Book {
  @Field() id: string;
}

/** Yields once, and then stays open until its subscriber leaves. */
function openFeed(field: string) {
  let sent = false;
  return {
    next: () =>
      sent
        ? new Promise(() => {})
        : ((sent = true), Promise.resolve({ value: { [field]: 'news' } })),
    return: async () => ({ done: true }),
    [Symbol.asyncIterator]() {
      return this;
    },
  };
}

@Resolver(() => Book)
class Books {
  @Inject(Partner) partner: Partner;

  @Query(() => [Book]) books() {
    return [{ id: 'a' }, { id: 'b' }, { id: 'a' }];
  }
  @Query(() => String, { nullable: true }) @RateLimit({ max: 2, window: '1m' }) search() {
    return 'found';
  }
  @Query(() => String) @SkipRateLimit() health() {
    return 'up';
  }

  @Query(() => String, { nullable: true })
  @RateLimit({ max: 100, window: '1m', count: 'failures' })
  login() {
    return 'in';
  }

  @Mutation(() => String, { nullable: true })
  @RateLimit({ key: '#id', max: 1, window: '1m' })
  order(@Args('id', { type: () => String }, new ParseIntPipe()) id: number) {
    return `order ${id}`;
  }

  @ResolveField(() => String, { nullable: true })
  @RateLimit({ key: '#book.id', max: 1, window: '1m' })
  summary(@Parent() book: Book) {
    return `summary ${book.id}`;
  }

  @ResolveField(() => String, { nullable: true })
  @RateLimit({ key: '#book.id', max: 1, window: '1m' })
  cover(book) {
    return `cover ${book.id}`;
  }

  @ResolveField(() => String, { nullable: true })
  @RateLimit({ max: 2, window: '1m' })
  price() {
    return 'price';
  }

  @ResolveField(() => String, { nullable: true }) rating() {
    return this.partner.rate();
  }
  @ResolveField(() => String) title() {
    return 'title';
  }

  @Subscription(() => String) @RateLimit(ONCE) news() {
    return openFeed('news');
  }

  @Subscription(() => String)
  @RateLimit({ algorithm: 'concurrency', key: '#topic', max: 1 })
  live(@Args('topic') topic: string) {
    return openFeed('live');
  }

  @Subscription(() => String)
  @RateLimit({ name: 'slow', key: 'everyone', algorithm: 'concurrency', max: 1 })
  async slow() {
    await slowStart.pass();
    return openFeed('slow');
  }

  @Subscription(() => String)
  @RateLimit({ max: 1, window: '10s', wait: '1m' })
  patient() {
    return openFeed('patient');
  }
}

describe.each(DRIVERS)('GraphQL on %s', (driver) => {
  const own = {
    apollo: { allowBatchedHttpRequests: true, subscriptions: { 'graphql-ws': true } },
    mercurius: { allowBatchedQueries: true, subscription: true },
  }[driver];

  async function start({ graphql = {}, options = {}, ...setup }: any = {}) {
    const app = await startGraphql(
      driver,
      { autoSchemaFile: true, ...own, ...graphql },
      { providers: [Books, Partner], options: { clock: fakeClock(), ...options }, ...setup },
    );
    const send = (body: unknown, headers = {}) => postJson(`${app.url}/graphql`, body, { headers });
    const ask = async (query: string) => (await send({ query })).body;

    /** `first` is the first event or error. */
    function subscribe(field: string, headers = {}) {
      class Socket extends WebSocket {
        constructor(url, protocol) {
          super(url, protocol, { headers });
        }
      }
      const url = `${app.url.replace('http', 'ws')}/graphql`;
      const client = createClient({ url, webSocketImpl: Socket, retryAttempts: 0 });
      const leave = () => Promise.resolve(client.dispose()).catch(() => {});
      afterTest(leave);
      const first = new Promise<any>((next) =>
        client.subscribe(
          { query: `subscription { ${field} }` },
          { next, error: (errors) => next({ errors }), complete() {} },
        ),
      );
      return { first, leave };
    }
    app.logs.length = 0;
    return { ...app, send, ask, subscribe };
  }

  test('each alias counts, and the others still get their data', async () => {
    const { ask, logs } = await start();
    const { data, errors } = await ask('{ a: search b: search c: search }');
    expect(data).toEqual({ a: 'found', b: 'found', c: null });
    expect(errors).toMatchObject([{ ...REFUSED, path: ['c'] }]);
    expect(errors[0].extensions).toEqual(REFUSED.extensions);
    expect(logs).toEqual([]);
  });

  test('each operation of a batch counts', async () => {
    const { send } = await start();
    const { body } = await send(Array(4).fill({ query: '{ search }' }));
    expect(body.map(({ data }) => data.search).sort()).toEqual(['found', 'found', null, null]);
  });

  test('many aliases that succeed are all given back', async () => {
    const { ask } = await start();
    const query = `{ ${Array.from({ length: 80 }, (_, i) => `a${i}: login`).join(' ')} }`;
    for (let i = 0; i < 2; i++) expect((await ask(query)).errors).toBeUndefined();
  });

  test('a mutation is keyed by its argument, under a global ValidationPipe', async () => {
    const pipe = new ValidationPipe({ whitelist: true, validateCustomDecorators: true });
    const { ask } = await start({ configure: (app) => app.useGlobalPipes(pipe) });
    expect(
      await ask('mutation { a: order(id: "07") b: order(id: "7") c: order(id: "8") }'),
    ).toMatchObject({
      data: { a: 'order 7', b: null, c: 'order 8' },
      errors: [REFUSED],
    });
  });

  describe.each([[[]], [['guards', 'interceptors', 'filters']]])(
    'field enhancers %j',
    (fieldResolverEnhancers) => {
      test.each([
        ['with parameter decorators', 'summary', ['summary a', 'summary b', null]],
        ['without them', 'cover', ['cover a', 'cover b', null]],
        ['keyed by address', 'price', ['price', 'price', null]],
        ['that calls a limited provider', 'rating', ['good', null, null]],
      ])('a field resolver %s counts each item', async (_kind, field, values) => {
        const { ask, logs } = await start({ graphql: { fieldResolverEnhancers } });
        const { data, errors } = await ask(`{ books { ${field} } }`);
        expect(data.books.map((book) => book[field])).toEqual(values);
        expect(errors.at(-1)).toMatchObject({ ...REFUSED, path: ['books', 2, field] });
        expect(logs).toEqual([]);
      });
    },
  );

  test('global rules cover root resolvers, once each, and not their fields', async () => {
    const { ask } = await start({ options: { global: [{ max: 2, window: '1m' }] } });
    expect((await ask('{ books { title } health }')).errors).toBeUndefined();
    expect((await ask('mutation { order(id: "1") }')).errors).toBeUndefined();
    expect((await ask('{ books { title } }')).errors).toMatchObject([REFUSED]);
    expect(await ask('{ health }')).toEqual({ data: { health: 'up' } });
  });

  test('the response has the headers of the tightest rule, and stays a 200', async () => {
    const { send } = await start();
    const allowed = await send({ query: '{ login search }' });
    expect(Object.fromEntries(allowed.headers)).toMatchObject({
      'x-ratelimit-limit': '2',
      'x-ratelimit-remaining': '1',
    });
    const refused = await send({ query: '{ a: search b: search }' });
    expect([refused.status, refused.headers.get('retry-after')]).toEqual([200, '60']);
  });

  test('a context without a response, or a real request, is limited all the same', async () => {
    const { ask } = await start({ graphql: { context: () => ({ req: { headers: {} } }) } });
    expect((await ask('{ a: search b: search c: search login }')).errors).toMatchObject([REFUSED]);
  });

  test("a refusal keeps its code through the app's catch-all filter and formatError", async () => {
    @Catch()
    class PassOn {
      catch(exception) {
        throw exception;
      }
    }
    const formatError = (error) => ({ ...error, message: 'Sorry.' });
    const { ask } = await start({
      graphql: { formatError },
      configure: (app) => app.useGlobalFilters(new PassOn()),
    });
    expect((await ask('{ a: search b: search c: search }')).errors).toMatchObject([
      { ...REFUSED, ...(driver === 'apollo' && { message: 'Sorry.' }) },
    ]);
  });

  test('a resolver from a factory is limited', async () => {
    const useFactory = (partner) => Object.assign(new Books(), { partner });
    const { ask } = await start({
      providers: [Partner, { provide: Books, useFactory, inject: [Partner] }],
    });
    expect((await ask('{ a: search b: search c: search }')).errors).toMatchObject([REFUSED]);
    expect((await ask('{ books { summary } }')).errors).toMatchObject([REFUSED]);
    expect((await ask('mutation { a: order(id: "1") b: order(id: "1") }')).errors).toMatchObject([
      REFUSED,
    ]);
  });

  test('subscribing counts, by the address that a trusted proxy names', async () => {
    const { subscribe, logs } = await start({ trustProxy: true });
    const from = (address: string) => subscribe('news', { 'x-forwarded-for': address }).first;
    expect(await from('192.0.2.1')).toEqual({ data: { news: 'news' } });
    expect(await from('192.0.2.1')).toMatchObject({ errors: [REFUSED] });
    expect(await from('192.0.2.2')).toEqual({ data: { news: 'news' } });
    expect(logs).toEqual([]);
  });

  test('a subscription holds its slot until the subscriber leaves', async () => {
    const { subscribe } = await start();
    const holder = subscribe('live(topic: "a")');
    expect(await holder.first).toEqual({ data: { live: 'news' } });
    expect(await subscribe('live(topic: "a")').first).toMatchObject({
      errors: [{ extensions: { code: 'RATE_LIMITED' } }],
    });
    await holder.leave();
    await until(async () => (await subscribe('live(topic: "a")').first).data);
  });

  test('a subscriber that leaves before its subscription has started frees its slot', async () => {
    slowStart = gate();
    const { subscribe, limiter, ask } = await start();
    const leaver = subscribe('slow');
    await until(() => slowStart.entered === 1);
    await leaver.leave();
    await ask('{ health }');
    slowStart.open();
    await until(async () => (await limiter.peek({ name: 'slow' })).allowed);
  });

  test('a response with a refusal is not stored', async () => {
    const { send } = await start();
    const { headers } = await send({ query: '{ a: search b: search c: search }' });
    expect([headers.get('cache-control'), headers.get('retry-after')]).toEqual(['no-store', '60']);
  });

  test('a subscription is counted by clientAddress', async () => {
    const { subscribe } = await start({ options: { clientAddress: '$headers.x-real-ip' } });
    const from = (address: string) => subscribe('news', { 'x-real-ip': address }).first;
    expect(await from('192.0.2.1')).toHaveProperty('data.news');
    expect(await from('192.0.2.1')).toMatchObject({ errors: [REFUSED] });
    expect(await from('192.0.2.2')).toHaveProperty('data.news');
  });

  test('a subscriber that disconnects leaves the queue', async () => {
    const depths = [];
    const onEvent = (event) => event.type === 'queue' && depths.push(event.depth);
    const { subscribe } = await start({ options: { onEvent } });
    await subscribe('patient').first;
    const waiter = subscribe('patient');
    await until(() => depths.at(-1) === 1);
    await waiter.leave();
    await until(() => depths.at(-1) === 0);
  });
});
