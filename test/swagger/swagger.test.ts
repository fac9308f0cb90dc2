import {
  All,
  Body,
  Controller,
  Get,
  Module,
  Param,
  Post,
  Search,
  Version,
  VERSION_NEUTRAL,
  VersioningType,
} from '@nestjs/common';
import { NestFactory, RouterModule } from '@nestjs/core';
import {
  ApiExcludeEndpoint,
  ApiOperation,
  ApiResponse,
  DocumentBuilder,
  type SwaggerDocumentOptions,
  SwaggerModule,
} from '@nestjs/swagger';
import { fromUser, RateLimit, SkipRateLimit } from 'nestjs-ratelimit';
import { withRateLimits } from 'nestjs-ratelimit/swagger';
import { ADAPTERS, afterTest, type AppSetup, rootModule, startApp } from '../support/apps.js';
import { describeWithRedis, useRedis } from '../support/redis.js';

const config = new DocumentBuilder().build();
const hourly = (max: number) => ({ max, window: '1h' });

async function documented(setup: AppSetup, options?: SwaggerDocumentOptions) {
  const started = await startApp(setup);
  const document = SwaggerModule.createDocument(started.app, config, options);
  return { ...started, paths: withRateLimits(document, started.app).paths as any };
}

/** The `max` of each limit of each operation, by `verb path`. */
function maxima(paths: Record<string, Record<string, any>>) {
  const entries = Object.entries(paths).flatMap(([path, item]) =>
    Object.entries(item).map(([verb, operation]) => [
      `${verb} ${path}`,
      operation['x-rate-limit']?.map(({ max }) => max).join() ?? 'none',
    ]),
  );
  return Object.fromEntries(entries);
}

/** Every class that this makes has the same name. */
function controller(route: Parameters<typeof Controller>[0] | string, max?: number) {
  @Controller(route as any)
  class ItemsController {
    @Get()
    @(max ? RateLimit(hourly(max)) : SkipRateLimit())
    list() {}
  }
  return ItemsController;
}

describe('what is added', () => {
  @Controller()
  class LoginController {
    @Post('login')
    @RateLimit({ name: 'login', key: '$body.email', max: 5, window: '15m', block: '1h' })
    login() {}
  }

  test('the served document has the limit', async () => {
    const { get } = await startApp({
      controllers: [LoginController],
      configure(app) {
        const document = SwaggerModule.createDocument(app, config);
        SwaggerModule.setup('docs', app, withRateLimits(document, app));
      },
    });
    const operation = (await get('/docs-json')).body.paths['/login'].post;
    expect(operation.description).toBe(
      '**Rate limits**\n\n- 5 requests per 15m, for each body field email. Going over the limit blocks for 1h.',
    );
    expect(operation['x-rate-limit']).toEqual([
      {
        name: 'login',
        algorithm: 'sliding-window',
        max: 5,
        window: 900,
        per: ['body field email'],
        block: 3600,
      },
    ]);
  });

  test.each<[object, string]>([
    [hourly(1), '1 request per 1h, for each client address.'],
    [{ key: 'partner', max: 2, window: '1500ms' }, '2 requests per 1500ms, shared by all callers.'],
    [{ key: '#dto.phone_no', ...hourly(2) }, '2 requests per 1h, for each phone\\_no.'],
    [
      { key: (dto) => dto.phone, skip: () => false, ...hourly(2) },
      '2 requests per 1h, for each key taken from the request. Some requests are exempt.',
    ],
    [
      { key: ['$headers.x-api-key', '$ip', 'v2'], count: 'failures', ...hourly(2) },
      '2 failed requests per 1h, for each header x-api-key and client address.',
    ],
    [
      { key: '$user.tenant', algorithm: 'concurrency', max: 2, wait: '5s' },
      "2 requests at once, for each user's tenant. A request over the limit waits for up to 5s.",
    ],
    [
      { key: '$path', algorithm: 'token-bucket', burst: 9, cost: 3, ...hourly(2) },
      '2 units per 1h, for each path. Bursts of up to 9 pass. Each request costs 3.',
    ],
    [
      { key: '$user.id', max: fromUser(() => 1), window: '1d', finalCost: () => 1 },
      'A varying number of units per 1d, for each user. Each request costs a varying number.',
    ],
    [
      { key: fromUser(() => 1), algorithm: 'fixed-window', ...hourly(2) },
      '2 requests per 1h, for each user. Windows are fixed, in UTC.',
    ],
    [
      { max: 9, period: 'day', timeZone: 'America/New_York', count: () => true },
      '9 requests per calendar day (America/New\\_York), for each client address. Only some outcomes count.',
    ],
    [
      { max: 9, period: 'month', anchor: '2030-01-31T00:00:00Z' },
      '9 requests per month (UTC, counted from 2030-01-31T00:00:00.000Z), for each client address.',
    ],
    [
      { max: 9, period: { start: '2030-01-01T00:00:00Z', end: '2030-02-01T00:00:00Z' } },
      '9 requests from 2030-01-01T00:00:00.000Z to 2030-02-01T00:00:00.000Z, for each client address.',
    ],
    [
      { key: '$user.id', limits: fromUser(() => []) },
      'Limits that depend on the caller, for each user.',
    ],
    [
      { key: '$user.id', limits: '$user.limits', ...hourly(2) },
      'Limits that depend on the caller, for each user. The default is 2 requests per 1h.',
    ],
  ])('describes rule %#', async (rule, text) => {
    @Controller()
    class Described {
      @Post()
      @RateLimit(rule as any)
      send(@Body() dto: object) {}
    }
    const { paths } = await documented({ controllers: [Described] });
    expect(paths['/'].post.description).toBe(`**Rate limits**\n\n- ${text}`);
  });

  test('each limit of a list is an entry, without those that never refuse', async () => {
    @Controller()
    class Listed {
      @Get()
      @RateLimit(
        {
          name: 'plan',
          max: fromUser((user) => user.max),
          limits: [
            { name: 'monthly', max: 9, period: 'month' },
            { name: 'rate', window: '1s' },
            { ...hourly(1), shadow: true },
            { max: Infinity },
          ],
        },
        { name: 'own', limits: '$user.limits' },
        hourly(Infinity),
      )
      list() {}
    }
    const { paths } = await documented({ controllers: [Listed] });
    const per = ['client address'];
    expect(paths['/'].get['x-rate-limit']).toEqual([
      { name: 'monthly', algorithm: 'fixed-window', max: 9, period: 'month', timeZone: 'UTC', per },
      { name: 'rate', algorithm: 'sliding-window', max: null, window: 1, per },
      { name: 'own', algorithm: null, max: null, per, dynamic: true },
    ]);
  });

  test('global, class and method rules add up, without shadow and skipped ones', async () => {
    @Controller()
    @RateLimit(hourly(2))
    class Layered {
      @Get('all')
      @RateLimit('search', { ...hourly(9), shadow: true })
      all() {}

      @Get('shadow')
      @SkipRateLimit()
      @RateLimit({ ...hourly(9), shadow: true })
      shadow() {}
    }
    const options = { global: [hourly(1)], policies: { search: hourly(3) } };
    const { paths, app } = await documented({ controllers: [Layered], options });
    expect(maxima(paths)).toEqual({ 'get /all': '1,2,3', 'get /shadow': 'none' });
    expect(paths['/shadow']).toEqual(SwaggerModule.createDocument(app, config).paths['/shadow']);
  });

  test('a global rule shows only on the operations that it matches', async () => {
    @Controller()
    class Any {
      @All('any')
      any() {}
    }
    const options = { global: [{ ...hourly(7), match: { method: 'post' } }] };
    const { paths } = await documented({ controllers: [Any], options });
    expect(maxima(paths)).toMatchObject({ 'get /any': 'none', 'post /any': '7' });
  });

  test('an app in preview mode gets an error that names the remedy', async () => {
    const module = rootModule({}, { controllers: [LoginController] });
    const app = await NestFactory.create(module, { preview: true, logger: false });
    afterTest(() => app.close());
    const document = SwaggerModule.createDocument(app, config);
    expect(() => withRateLimits(document, app)).toThrow(/preview mode.*without preview: true/);
  });

  test('a disabled module adds nothing', async () => {
    const setup = { controllers: [controller('a', 1)], options: { enabled: false } };
    expect(maxima((await documented(setup)).paths)).toEqual({ 'get /a': 'none' });
  });

  test.each(['x-ratelimit', 'ietf', 'both', false] as const)(
    'with headers: %s, it documents what the app really sends',
    async (headers) => {
      const setup = { controllers: [controller('a', 1)], options: { headers } };
      const { paths, get } = await documented(setup);
      const { responses } = paths['/a'].get;
      const [admitted, refused] = [await get('/a'), await get('/a')];
      expect(Object.keys(responses)).toEqual([`${admitted.status}`, `${refused.status}`]);
      for (const { status, headers } of [admitted, refused]) {
        const sent = Object.keys(headers).filter((name) => /ratelimit|retry/.test(name));
        const listed = Object.keys(responses[status].headers ?? {});
        expect(listed.map((name) => name.toLowerCase()).sort()).toEqual(sent.sort());
      }
      const { properties } = responses[429].content['application/json'].schema;
      expect(Object.keys(properties)).toEqual(Object.keys(refused.body));
    },
  );

  test("a body of the app's own is not given the standard schema", async () => {
    const options = { message: { code: 'SLOW' } };
    const { paths } = await documented({ controllers: [controller('a', 1)], options });
    const { content } = paths['/a'].get.responses[429];
    expect(content['application/json'].schema).toEqual({ type: 'object' });
  });

  test('what the app documented is kept, and a second call changes nothing', async () => {
    const own = { description: 'Ours.', schema: { type: 'string' as const } };
    @Controller()
    class Documented {
      @Get(':id')
      @ApiOperation({ description: 'Finds it.' })
      @ApiResponse({ status: 200, description: 'Found.', headers: { ETag: own } })
      @ApiResponse({ status: 404, description: 'Missing.' })
      @ApiResponse({ status: 429, description: 'Slow down.', headers: { 'retry-after': own } })
      @RateLimit({ key: '#id', ...hourly(1) })
      find(@Param('id') id: string) {}
    }
    const { paths, app } = await documented({ controllers: [Documented] });
    const { description, responses, parameters } = paths['/{id}'].get;
    expect(description).toMatch(/^Finds it\.\n\n\*\*Rate limits/);
    expect(parameters).toMatchObject([{ name: 'id', in: 'path' }]);
    expect(responses[200]).toMatchObject({ description: 'Found.', headers: { ETag: own } });
    expect(responses[404]).toEqual({ description: 'Missing.' });
    expect(responses[429]).toMatchObject({
      description: 'Slow down.',
      headers: { 'retry-after': own, 'X-RateLimit-Limit': {} },
    });
    expect(responses[429].headers).not.toHaveProperty('Retry-After');
    const before = JSON.stringify(paths);
    expect(JSON.stringify(withRateLimits({ paths }, app).paths)).toBe(before);
  });

  test('references and paths that are not routes are left alone', async () => {
    const { app } = await startApp({ controllers: [controller('a', 1)] });
    const reference = { $ref: '#/components/responses/Slow' };
    const document = SwaggerModule.createDocument(app, config);
    document.paths['/a'].get.responses[429] = { ...reference };
    document.paths['/a'].summary = 'Items';
    document.paths['/elsewhere'] = { get: { responses: {} } };
    const { paths } = withRateLimits(document, app);
    expect(paths['/a'].get).toHaveProperty('x-rate-limit');
    expect(paths['/a'].get.responses[429]).toEqual(reference);
    expect(paths['/elsewhere']).toEqual({ get: { responses: {} } });
  });

  test('swapped arguments are named', async () => {
    const { app } = await startApp({});
    const document: any = SwaggerModule.createDocument(app, config);
    expect(() => withRateLimits(app, document)).toThrow(/createDocument, then the app/);
  });
});

describeWithRedis('on Redis', () => {
  const redis = useRedis();

  test.each([
    ['deny', ['200', '429', '503']],
    ['memory', ['200', '429']],
  ] as const)('whenRedisFails: %s answers %s', async (whenRedisFails, statuses) => {
    const options = { redis: redis.url, whenRedisFails, timeout: '5s' };
    const { paths } = await documented({ controllers: [controller('a', 1)], options });
    expect(Object.keys(paths['/a'].get.responses)).toEqual(statuses);
  });
});

describe.each(ADAPTERS)('operations are matched on %s', (adapter) => {
  test('under a prefix, RouterModule, URI versions and one id for all', async () => {
    @Module({ controllers: [controller('items', 1)] })
    class Shop {}
    @Module({ controllers: [controller('items', 2), controller('open')] })
    class Office {}
    const router = RouterModule.register([
      { path: 'shop', module: Shop, children: [{ path: ':shop/office', module: Office }] },
    ]);
    const { paths, get } = await documented(
      {
        adapter,
        imports: [Shop, Office, router],
        controllers: [
          controller({ path: 'items', version: ['2', '3'] }, 3),
          controller({ path: 'items', version: VERSION_NEUTRAL }, 4),
          controller({ path: 'health', version: VERSION_NEUTRAL }, 5),
        ],
        configure: (app) =>
          app
            .setGlobalPrefix('/api/', { exclude: ['health'] })
            .enableVersioning({ type: VersioningType.URI, defaultVersion: '1' }),
      },
      { operationIdFactory: () => 'same' },
    );
    expect(maxima(paths)).toEqual({
      'get /api/v1/shop/items': '1',
      'get /api/v1/shop/{shop}/office/items': '2',
      'get /api/v1/shop/{shop}/office/open': 'none',
      'get /api/v2/items': '3',
      'get /api/v3/items': '3',
      'get /api/items': '4',
      'get /health': '5',
    });
    for (const [operation, max] of Object.entries(maxima(paths))) {
      const { headers } = await get(operation.slice(4).replace('{shop}', '7'));
      expect(headers['x-ratelimit-limit'] ?? 'none').toBe(max);
    }
  });

  test('with parameters, wildcards, aliases, inheritance and every verb', async () => {
    const special = adapter === 'express' ? 'a{/:id}/b/*rest' : 'a/:id(^\\d+)/b::c';
    class Base {
      @Get('inherited')
      @RateLimit(hourly(1))
      inherited() {}
    }
    @Controller(['x', 'y'])
    class Varied extends Base {
      @Get([special, 'files/*', ':from-:to', ''])
      @RateLimit(hourly(2))
      aliased() {}

      @Post()
      @RateLimit(hourly(3))
      create() {}

      @All('any')
      @RateLimit(hourly(4))
      any() {}
    }
    const found = maxima((await documented({ adapter, controllers: [Varied] })).paths);
    expect(Object.values(found)).not.toContain('none');
    expect(Object.values(found).filter((max) => max === '2')).toHaveLength(8);
    expect(found).toMatchObject({
      'get /y/inherited': '1',
      'get /x': '2',
      'post /x': '3',
      'delete /y/any': '4',
    });
  });
});

describe('operations are matched', () => {
  test('in a document that ignores the global prefix', async () => {
    const controllers = [controller('a', 1), controller('api/a', 2)];
    const configure = (app) => app.setGlobalPrefix('api');
    const { paths } = await documented({ controllers, configure }, { ignoreGlobalPrefix: true });
    expect(maxima(paths)).toEqual({ 'get /a': '1', 'get /api/a': '2' });
  });

  test('in OpenAPI 3.2, which keeps SEARCH apart', async () => {
    @Controller()
    class Searched {
      @Search()
      @RateLimit(hourly(1))
      search() {}
    }
    const { app } = await startApp({ controllers: [Searched] });
    const newer = new DocumentBuilder().setOpenAPIVersion('3.2.0').build();
    const { paths } = withRateLimits(SwaggerModule.createDocument(app, newer), app);
    expect(paths['/']).toHaveProperty(['additionalOperations', 'SEARCH', 'x-rate-limit']);
  });

  test('to the handler that the document shows, where versions share a path', async () => {
    @Controller('a')
    class Old {
      @Get()
      @Version('1')
      @ApiOperation({ operationId: 'listOld' })
      @RateLimit(hourly(1))
      list() {}
    }
    @Controller('a')
    class New {
      @Get()
      @Version('2')
      @RateLimit(hourly(2))
      list() {}

      @Get()
      @Version('3')
      @ApiExcludeEndpoint()
      @RateLimit(hourly(3))
      draft() {}
    }
    @Module({ controllers: [Old] })
    class OldModule {}
    @Module({ controllers: [New] })
    class NewModule {}
    const setup = {
      imports: [OldModule, NewModule],
      configure: (app) => app.enableVersioning({ type: VersioningType.HEADER, header: 'v' }),
    };
    const shown = async (options) => maxima((await documented(setup, options)).paths)['get /a'];
    expect(await shown({})).toBe('2');
    expect(await shown({ operationIdFactory: () => 'same' })).toBe('2');
    expect(await shown({ include: [OldModule] })).toBe('1');
  });
});
