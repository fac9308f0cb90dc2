import { PassThrough, Readable } from 'node:stream';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { Controller, Get, Injectable, Sse, StreamableFile } from '@nestjs/common';
import { RateLimit } from 'nestjs-ratelimit';
import { Stream } from 'openai/streaming';
import { firstValueFrom, from, map, Subject, take, toArray } from 'rxjs';
import { ADAPTERS, startApp, startContext } from '../../support/apps.js';
import { until } from '../../support/redis.js';
import { gate } from '../../support/stores.js';

setFlagsFromString('--expose-gc');
const collectGarbage = runInNewContext('gc');

const TOKENS = { name: 'tokens', key: 'all', max: 100_000, window: '1h', cost: 100 };
const SLOT = { name: 'slot', key: 'all', algorithm: 'concurrency', max: 1 } as const;
const CHUNKS = [
  { usage: null },
  { usage: { tokens: 9000 } },
  { usage: { tokens: 12_000 } },
  '[DONE]',
];

async function* generate(fails = false) {
  for (const chunk of CHUNKS) {
    yield chunk;
    if (fails && chunk === CHUNKS[1]) throw new Error('The model failed.');
  }
}

/** Serves a provider method that returns whatever it is given. */
async function start(finalCost: (chunk) => any = (chunk) => chunk.usage.tokens) {
  @Injectable()
  class Model {
    @RateLimit({ ...TOKENS, finalCost }, SLOT)
    async ask(make: () => any) {
      return make();
    }
    @RateLimit({ ...TOKENS, finalCost }, SLOT)
    stream(): AsyncIterable<unknown> {
      return generate();
    }
  }
  const { app, limiter, logs } = await startContext({}, { providers: [Model] });
  async function used() {
    await limiter.flush();
    const peek = async (name) => (await limiter.peek({ name, key: 'all' })).used;
    return { tokens: await peek('tokens'), slots: await peek('slot') };
  }
  return { model: app.get(Model), used, logs };
}

async function read(stream: AsyncIterable<unknown>, count = Infinity) {
  const chunks = [];
  for await (const chunk of stream) if (chunks.push(chunk) === count) break;
  return chunks;
}

class Paged {
  #source;
  constructor(source) {
    this.#source = source;
  }
  [Symbol.asyncIterator]() {
    return this.#source;
  }
}

describe.each<[string, (source: AsyncGenerator<any>) => any]>([
  ['a generator', (source) => source],
  ['an iterable with private fields', (source) => new Paged(source)],
  ['a cursor with a next of its own', (source) => Object.assign(new Paged(source), { next() {} })],
  ['the stream of openai', (source) => new Stream(() => source, new AbortController())],
  ['a Node stream', (source) => Readable.from(source, { highWaterMark: 0 })],
  ['a web stream', (source) => (ReadableStream as any).from(source)],
])('%s', (_name, wrap) => {
  test('is returned as it is, holds the slot, and costs what its last chunk with a cost says', async () => {
    const { model, used, logs } = await start();
    const made = wrap(generate());
    const stream = await model.ask(() => made);
    expect(stream).toBe(made);
    expect(await used()).toEqual({ tokens: 100, slots: 1 });
    expect(await read(stream)).toEqual(CHUNKS);
    expect([await used(), logs]).toEqual([{ tokens: 12_000, slots: 0 }, []]);
  });

  test('is charged when its reader stops', async () => {
    const { model, used } = await start();
    await read(await model.ask(() => wrap(generate())), 2);
    expect(await used()).toEqual({ tokens: 9000, slots: 0 });
  });

  test('is charged when it fails', async () => {
    const { model, used } = await start();
    await expect(read(await model.ask(() => wrap(generate(true))))).rejects.toThrow('model failed');
    expect(await used()).toEqual({ tokens: 9000, slots: 0 });
  });

  test('is charged when its reader drops it', async () => {
    const { model, used } = await start();
    await (async () => {
      const iterator = (await model.ask(() => wrap(generate())))[Symbol.asyncIterator]();
      await iterator.next();
      await iterator.next();
    })();
    await until(async () => (collectGarbage(), (await used()).slots === 0));
    expect((await used()).tokens).toBe(9000);
  });
});

test('a frozen iterable is followed', async () => {
  const { model, used } = await start();
  await read(await model.ask(() => Object.freeze({ [Symbol.asyncIterator]: () => generate() })), 2);
  expect(await used()).toEqual({ tokens: 9000, slots: 0 });
});

test('a method that returns an iterable without a promise can be iterated', async () => {
  const { model, used } = await start();
  await read(model.stream(), 2);
  expect(await used()).toEqual({ tokens: 9000, slots: 0 });
});

test("the other members of openai's stream work, and are followed", async () => {
  const { model, used } = await start();
  const ask = () => model.ask(() => new Stream(() => generate(), new AbortController()));
  await read((await ask()).toReadableStream());
  expect(await used()).toEqual({ tokens: 12_000, slots: 0 });
  await read((await ask()).tee()[0]);
  expect(await used()).toEqual({ tokens: 24_000, slots: 0 });
  (await ask()).controller.abort();
  expect(await used()).toEqual({ tokens: 24_100, slots: 0 });
});

test('a stream that is piped is followed', async () => {
  const { model, used } = await start();
  const web = await model.ask(() => (ReadableStream as any).from(generate()));
  expect(await read(web.pipeThrough(new TransformStream()))).toEqual(CHUNKS);
  const node = await model.ask(() => Readable.from(generate()));
  expect(await read(node.pipe(new PassThrough({ objectMode: true })))).toEqual(CHUNKS);
  expect(await used()).toEqual({ tokens: 24_000, slots: 0 });
});

test('a generator that is left while it waits for a chunk frees its slot at once', async () => {
  const { model, used } = await start();
  const work = gate();
  const stream = await model.ask(async function* () {
    yield CHUNKS[1];
    await work.pass();
  });
  await stream.next();
  void stream.next();
  void stream.return();
  expect(await used()).toEqual({ tokens: 9000, slots: 0 });
  work.open();
});

test('of the answers of an async finalCost, that for the latest chunk counts', async () => {
  const slow = gate();
  const { model, used } = await start(async ({ usage }) => {
    if (usage?.tokens === 9000) await slow.pass();
    return usage?.tokens;
  });
  await read(await model.ask(generate));
  setTimeout(slow.open, 10);
  expect(await used()).toEqual({ tokens: 12_000, slots: 0 });
});

test('finalCost gets the stream itself if no chunk has a cost', async () => {
  const { model, used } = await start((file) => file.options?.length);
  const file = await model.ask(() => new StreamableFile(Buffer.from('12345')));
  await read(file.getStream());
  expect(await used()).toEqual({ tokens: 5, slots: 0 });
});

test('an Observable is charged when its subscriber stops, and a Subject stays a Subject', async () => {
  const { model, used } = await start();
  await firstValueFrom((await model.ask(() => from(generate()))).pipe(take(2), toArray()));
  expect(await used()).toEqual({ tokens: 9000, slots: 0 });

  const subject = await model.ask(() => new Subject());
  expect(subject).toBeInstanceOf(Subject);
  const subscription = subject.subscribe();
  subject.next(CHUNKS[2]);
  subject.next(CHUNKS[3]);
  subscription.unsubscribe();
  expect(await used()).toEqual({ tokens: 21_000, slots: 0 });
});

describe.each(ADAPTERS)('on %s', (adapter) => {
  test.each(['generator', 'node', 'web', 'file', 'events'])(
    'a client that hangs up on a %s stream pays for what it got',
    async (path) => {
      const rest = gate();
      async function* lines() {
        yield 'tokens=9000\n';
        yield 'more\n';
        await rest.pass();
      }
      const finalCost = (chunk) => /tokens=(\d+)/.exec(chunk.data ?? chunk)?.[1] as any;
      @Controller()
      @RateLimit({ ...TOKENS, finalCost }, SLOT)
      class Chat {
        @Get('generator') generator() {
          return lines();
        }
        @Get('node') node() {
          return Readable.from(lines());
        }
        @Get('web') web() {
          return (ReadableStream as any).from(lines());
        }
        @Get('file') file() {
          return new StreamableFile(Readable.from(lines()));
        }
        @Sse('events') events() {
          return from(lines()).pipe(map((data) => ({ data })));
        }
      }
      const { url, limiter } = await startApp({ adapter, controllers: [Chat] });
      const used = async (name) => (await limiter.peek({ name, key: 'all' })).used;
      const client = new AbortController();
      const response = await fetch(`${url}/${path}`, { signal: client.signal });
      await response.body.getReader().read();
      await until(() => rest.entered);
      expect(await used('slot')).toBe(1);
      client.abort();
      await until(async () => (await used('slot')) === 0);
      expect(await used('tokens')).toBe(9000);
      rest.open();
    },
  );
});
