import { All, Controller, Delete, Get, Module, Post, Put } from '@nestjs/common';
import { RouterModule } from '@nestjs/core';
import { RateLimit, SkipRateLimit } from 'nestjs-ratelimit';
import { ADAPTERS, startApp, startContext, statuses } from '../../support/apps.js';

@Controller('posts')
class Posts {
  @Get()
  list() {}

  @Post()
  create() {}

  @Get(':id')
  find() {}

  @Put(':id')
  replace() {}

  @Delete(':id')
  @SkipRateLimit('matched')
  remove() {}

  @Post(':postId/comments')
  comment() {}
}

@Controller()
class Others {
  @Get(['health', 'healthz'])
  health() {}

  @Get('postscript')
  postscript() {}

  @All('hook')
  hook() {}
}

const REQUESTS = [
  'GET /posts',
  'HEAD /posts',
  'POST /posts',
  'GET /posts/1',
  'PUT /posts/1',
  'DELETE /posts/1',
  'POST /posts/1/comments',
  'GET /health',
  'GET /healthz',
  'GET /postscript',
  'GET /hook',
  'HEAD /hook',
  'POST /hook',
];
const controllers = [Posts, Others];
const refusing = (match: unknown): any => ({ name: 'matched', match, max: 0, window: '1m' });

describe.each(ADAPTERS)('on %s', (adapter) => {
  it.each<[unknown, string]>([
    [
      { method: ['POST', 'PUT'], path: '/posts/*' },
      'POST /posts, PUT /posts/1, POST /posts/1/comments',
    ],
    [{ method: ' post ' }, 'POST /posts, POST /posts/1/comments, POST /hook'],
    [
      { method: 'GET', path: ['/posts', '/hook'] },
      'GET /posts, HEAD /posts, GET /hook, HEAD /hook',
    ],
    [{ method: 'head', path: '/posts' }, 'HEAD /posts'],
    [{ path: 'Posts/:slug/' }, 'GET /posts/1, PUT /posts/1'],
    [{ path: '/*/comments' }, 'POST /posts/1/comments'],
    [{ path: '/health' }, 'GET /health, GET /healthz'],
    [{ method: 'GET', path: '/posts*', except: { path: '/posts/*' } }, 'GET /postscript'],
    [{ path: '/hook', except: { method: 'GET' } }, 'POST /hook'],
    [
      { except: [{ method: 'GET' }, { method: 'POST', path: '/posts/*' }] },
      'PUT /posts/1, POST /hook',
    ],
  ])('match %j covers %s', async (match, covered) => {
    const { send } = await startApp({
      adapter,
      controllers,
      options: { global: [refusing(match)] },
    });
    const refused: string[] = [];
    for (const request of REQUESTS) {
      const [method, path] = request.split(' ');
      if ((await send(path, { method })).status === 429) refused.push(request);
    }
    expect(refused.join(', ')).toBe(covered);
  });

  it('matches without the global prefix, and with the path of RouterModule', async () => {
    @Module({ controllers: [Posts] })
    class Blog {}
    const { post } = await startApp({
      adapter,
      imports: [Blog, RouterModule.register([{ path: 'blog', module: Blog }])],
      options: { global: [refusing({ path: '/blog/posts' })] },
      configure: (app) => app.setGlobalPrefix('api'),
    });
    expect((await post('/api/blog/posts')).status).toBe(429);
    expect((await post('/api/blog/posts/1/comments')).status).toBe(201);
  });
});

it('counts every spelling of a URL in one budget', async () => {
  const global = [{ ...refusing({ path: '/posts/:id' }), max: 3 }];
  const { get } = await startApp({ controllers, options: { global } });
  const urls = ['/posts/1', '/POSTS/1/', '/posts/%31?x', '/posts/2'];
  expect(await statuses(4, (i) => get(urls[i]))).toEqual([200, 200, 200, 429]);
});

it('gives like unnamed rules with different matches budgets of their own', async () => {
  const rule = (path: string) => ({ match: { path }, max: 1, window: '1m' });
  const nameOf = async (...global: any[]) => {
    const names: string[] = [];
    const onEvent = (event) => event.type === 'decision' && names.push(event.decision.name);
    const { get } = await startApp({ controllers: [Others], options: { global, onEvent } });
    expect([(await get('/hook')).status, (await get('/health')).status]).toEqual([200, 200]);
    return names[0];
  };
  expect(await nameOf(rule('/hook'), rule('/health'))).toBe(
    await nameOf(rule('/health'), rule('/hook')),
  );
});

it('takes a policy with match under global', async () => {
  const options = { policies: { matched: refusing({ method: 'PUT' }) }, global: ['matched'] };
  const { send, get } = await startApp({ controllers, options });
  expect((await send('/posts/1', { method: 'PUT' })).status).toBe(429);
  expect((await get('/posts/1')).status).toBe(200);
});

it('lets a worker without routes share the options of the API', async () => {
  const { limiter } = await startContext({ global: [refusing({ path: '/posts/*' })] });
  expect((await limiter.consume({ name: 'matched', ip: '192.0.2.1' })).allowed).toBe(false);
});

describe('the boot stops', () => {
  it.each<[unknown, RegExp]>([
    [
      { path: '/post/*' },
      /global\[0\]: match: the path "\/post\/\*" matches no route.*GET \/posts/,
    ],
    [{ path: ['/posts', '/posts/7'] }, /the path "\/posts\/7" matches no route/],
    [{ except: { path: '/helth' } }, /the path "\/helth" matches no route/],
    [{ method: 'PUT', path: '/health' }, /match: it matches no route/],
    [{ method: 'PSOT' }, /method is "PSOT"/],
    [{ method: [] }, /method is an array/],
    [{ path: /posts/ }, /path is an object/],
    [{ paths: '/posts' }, /unknown option "paths"/],
    [{ except: { except: { path: '/posts' } } }, /except: unknown option "except"/],
    [{}, /match: it is empty/],
    ['/posts', /match: got "\/posts"/],
  ])('for match %j', async (match, message) => {
    const options = { global: [refusing(match)] };
    await expect(startApp({ controllers, options })).rejects.toThrow(message);
  });

  it('for match in a decorator', async () => {
    @Controller()
    class Decorated {
      @Get()
      @RateLimit(refusing({ method: 'GET' }))
      one() {}
    }
    await expect(startApp({ controllers: [Decorated] })).rejects.toThrow(
      /Decorated\.one: match .* global/,
    );
  });

  it('for match in a policy that is not global', async () => {
    const options = { policies: { matched: refusing({ method: 'GET' }) } };
    await expect(startApp({ controllers, options })).rejects.toThrow(/Policy "matched": match/);
  });
});
