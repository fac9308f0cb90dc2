// The examples of docs/integrations.md, with the real packages.
import { setTimeout as sleep } from 'node:timers/promises';
import type { ApolloServerPlugin } from '@apollo/server';
import { ApolloDriver, type ApolloDriverConfig } from '@nestjs/apollo';
import {
  type ArgumentsHost,
  Catch,
  Controller,
  Get,
  Inject,
  Injectable,
  NotFoundException,
  Post,
} from '@nestjs/common';
import { APP_FILTER, BaseExceptionFilter, NestFactory } from '@nestjs/core';
import { GraphQLModule, Query, Resolver } from '@nestjs/graphql';
import { initTRPC, TRPCError } from '@trpc/server';
import { createExpressMiddleware } from '@trpc/server/adapters/express';
import { initContract } from '@ts-rest/core';
import { TsRestHandler, tsRestHandler } from '@ts-rest/nest';
import { DelayedError, type Job, Queue, Worker } from 'bullmq';
import { GraphQLError } from 'graphql';
import { fieldExtensionsEstimator, getComplexity, simpleEstimator } from 'graphql-query-complexity';
import { Redis } from 'ioredis';
import { RateLimit, RateLimiter, RateLimitException } from 'nestjs-ratelimit';
import serverless from 'serverless-http';
import { z } from 'zod';
import {
  ADAPTERS,
  afterTest,
  fakeClock,
  rootModule,
  startApp,
  startContext,
  statuses,
} from '../support/apps.js';
import { describeWithRedis, until, useRedis } from '../support/redis.js';

describeWithRedis('on Redis', () => {
  const redis = useRedis();
  const fleet = (prefix: string) => ({ redis: redis.url, prefix, timeout: '5s' });

  it("pauses every instance on a partner's 429", async () => {
    const arrivals: number[] = [];
    @Controller()
    class Partner {
      @Post()
      @RateLimit({ name: 'theirs', max: 1, window: '1s' })
      order() {}
    }
    const partner = await startApp({
      controllers: [Partner],
      configure: (app) =>
        app.use((_request, _response, next) => (arrivals.push(Date.now()), next())),
    });
    const PARTNER_URL = partner.url;

    @Injectable()
    class PartnerClient {
      constructor(private readonly limiter: RateLimiter) {}

      @RateLimit({ name: 'partner', max: 10, window: '1s', wait: '2m' })
      async send(body: string): Promise<Response> {
        const response = await fetch(PARTNER_URL, { method: 'POST', body });
        if (response.status === 429) {
          const seconds = Number(response.headers.get('retry-after')) || 30;
          await this.limiter.block({ name: 'partner' }, `${seconds}s`);
        }
        return response;
      }
    }

    const start = async () =>
      (await startContext(fleet('partner'), { providers: [PartnerClient] })).app.get(PartnerClient);
    const [one, other] = [await start(), await start()];
    expect(await statuses(2, () => one.send('order'))).toEqual([201, 429]);
    expect((await other.send('order')).status).toBe(201);
    expect(arrivals[2] - arrivals[1]).toBeGreaterThanOrEqual(1000);
  });

  it('delays a BullMQ job instead of failing it', async () => {
    const sent: string[] = [];

    @Injectable()
    class Mailer {
      @RateLimit({ name: 'mail', key: '#tenant', max: 2, window: '1s' })
      async send(tenant: string) {
        sent.push(tenant);
      }
    }

    const mailer = (await startContext(fleet('jobs'), { providers: [Mailer] })).app.get(Mailer);

    async function processJob(job: Job, token?: string) {
      try {
        await mailer.send(job.data.tenant);
      } catch (error) {
        if (!(error instanceof RateLimitException)) throw error;
        const { retryAfterMs } = error.decision;
        if (retryAfterMs === Infinity) throw error; // The job can never fit.
        await job.moveToDelayed(Date.now() + retryAfterMs, token);
        throw new DelayedError();
      }
    }

    const connection = new Redis(redis.url, { maxRetriesPerRequest: null });
    afterTest(() => connection.disconnect());
    const queue = new Queue('mail', { connection });
    const worker = new Worker('mail', processJob, { connection });
    afterTest(() => Promise.all([worker.close(), queue.close()]));
    const tenants = ['big', 'big', 'big', 'small'];
    await queue.addBulk(tenants.map((tenant) => ({ name: 'mail', data: { tenant } })));
    await until(async () => (await queue.getCompletedCount()) === 4);
    expect(sent).toEqual(['big', 'big', 'small', 'big']);
    expect((await queue.getCompleted()).map((job) => job.attemptsMade)).toEqual([1, 1, 1, 1]);
  });

  it('leaves no slot behind when a serverless handler returns', async () => {
    @Controller()
    class Exports {
      @Get()
      @RateLimit({ name: 'export', algorithm: 'concurrency', key: 'all', max: 1 })
      async export() {
        await sleep(1);
        return redis.admin.keys('lambda:*:export:c');
      }
    }
    const AppModule = rootModule(fleet('lambda'), { controllers: [Exports] });
    const app = await NestFactory.create(AppModule, { logger: false });
    afterTest(() => app.close());

    await app.init();
    const serve = serverless(app.getHttpAdapter().getInstance());

    async function handler(event: object, context: object) {
      try {
        return await serve(event, context);
      } finally {
        await app.get(RateLimiter).flush();
      }
    }

    const other = await startContext(fleet('lambda'), { controllers: [Exports] });
    const event = { httpMethod: 'GET', path: '/', requestContext: { identity: {} } };
    const answer: any = await handler(event, {});
    expect([answer.statusCode, JSON.parse(answer.body).length]).toEqual([200, 1]);
    expect((await other.limiter.peek({ name: 'export' })).remaining).toBe(1);
  });
});

it('charges a GraphQL operation by its complexity', async () => {
  @Resolver()
  class Reports {
    @Query(() => String, { complexity: 400 }) report() {
      return 'done';
    }
  }

  const limitComplexity = (limiter: RateLimiter): ApolloServerPlugin<any> => ({
    requestDidStart: async () => ({
      async didResolveOperation({ schema, document, request, contextValue }) {
        const cost = getComplexity({
          schema,
          query: document,
          operationName: request.operationName,
          variables: request.variables,
          estimators: [fieldExtensionsEstimator(), simpleEstimator({ defaultComplexity: 1 })],
        });
        const { ip } = contextValue.req;
        const decision = await limiter.consume({
          name: 'points',
          ip,
          cost,
          max: 1000,
          window: '1m',
        });
        if (decision.allowed) return;
        const { message, retryAfter } = new RateLimitException(decision);
        throw new GraphQLError(message, {
          extensions: { code: 'RATE_LIMITED', retryAfter, http: { status: 429 } },
        });
      },
    }),
  });

  const graphql = GraphQLModule.forRootAsync<ApolloDriverConfig>({
    driver: ApolloDriver,
    inject: [RateLimiter],
    useFactory: (limiter) => ({ autoSchemaFile: true, plugins: [limitComplexity(limiter)] }),
  });

  const options = { clock: fakeClock() };
  const { post } = await startApp({ options, imports: [graphql], providers: [Reports] });
  const twice = await post('/graphql', { query: '{ a: report b: report }' });
  expect(twice.body.data).toEqual({ a: 'done', b: 'done' });
  const { status, body } = await post('/graphql', { query: '{ report }' });
  expect(status).toBe(429);
  expect(body.errors[0].extensions).toMatchObject({ code: 'RATE_LIMITED', retryAfter: 60 });
});

it.each(ADAPTERS)('limits requests that reach no route on %s', async (adapter) => {
  @Catch(NotFoundException)
  class NotFoundLimit extends BaseExceptionFilter {
    @Inject(RateLimiter) private readonly limiter!: RateLimiter;

    async catch(notFound: NotFoundException, host: ArgumentsHost) {
      const { ip } = host.switchToHttp().getRequest();
      const limit = { name: 'not-found', ip, max: 20, window: '1m' };
      try {
        await this.limiter.enforce(limit, host);
        super.catch(notFound, host);
      } catch (refusal) {
        super.catch(refusal, host);
      }
    }
  }

  const providers = [{ provide: APP_FILTER, useClass: NotFoundLimit }];
  const { get } = await startApp({ adapter, providers, options: { clock: fakeClock() } });
  expect(await statuses(20, (i) => get(`/wp-admin/${i}`))).toEqual(Array(20).fill(404));
  const { status, headers } = await get('/.env');
  expect([status, headers['retry-after']]).toEqual([429, '60']);
});

it('answers a refusal in a tRPC procedure with 429', async () => {
  @Injectable()
  class SmsService {
    @RateLimit({ key: '#phone', max: 1, window: '1m' })
    async send(phone: string) {}
  }
  const t = initTRPC.create();

  const procedure = t.procedure.use(async ({ next }) => {
    const result = await next();
    const cause = result.ok ? undefined : result.error.cause;
    if (!(cause instanceof RateLimitException)) return result;
    const code = cause.getStatus() === 429 ? 'TOO_MANY_REQUESTS' : 'SERVICE_UNAVAILABLE';
    throw new TRPCError({ code, message: cause.message, cause });
  });

  const { post } = await startApp({
    providers: [SmsService],
    configure(app) {
      const send = procedure
        .input(z.string())
        .mutation(({ input }) => app.get(SmsService).send(input));
      app.use('/trpc', createExpressMiddleware({ router: t.router({ send }) }));
    },
  });
  expect((await post('/trpc/send', '555-0100')).status).toBe(200);
  const { status, body } = await post('/trpc/send', '555-0100');
  expect([status, body.error.data.code]).toEqual([429, 'TOO_MANY_REQUESTS']);
});

it('limits each route of a ts-rest handler', async () => {
  const responses = { 200: z.array(z.string()) };
  const contract = initContract().router({
    posts: { method: 'GET', path: '/posts', responses },
    tags: { method: 'GET', path: '/tags', responses },
  });

  @Controller()
  class BlogController {
    @TsRestHandler(contract)
    @RateLimit({ max: 2, window: '1m' })
    async handler() {
      return tsRestHandler(contract, {
        posts: async () => ({ status: 200, body: [] }),
        tags: async () => ({ status: 200, body: [] }),
      });
    }
  }

  const { get } = await startApp({ controllers: [BlogController] });
  expect(await statuses(3, () => get('/posts'))).toEqual([200, 200, 429]);
  expect(await statuses(3, () => get('/tags'))).toEqual([200, 200, 429]);
});
