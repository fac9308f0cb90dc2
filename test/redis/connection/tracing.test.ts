import { AsyncLocalStorage } from 'node:async_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { SpanStatusCode, trace } from '@opentelemetry/api';
import { IORedisInstrumentation } from '@opentelemetry/instrumentation-ioredis';
import {
  InMemorySpanExporter,
  NodeTracerProvider,
  SimpleSpanProcessor,
} from '@opentelemetry/sdk-trace-node';
import { Redis } from 'ioredis';
import { limit, startOn, startRedis } from '../../support/faults.js';
import { describeWithRedis, useOneNodeCluster } from '../../support/redis.js';

describeWithRedis('with the OpenTelemetry instrumentation of ioredis', () => {
  const cluster = useOneNodeCluster();
  const exporter = new InMemorySpanExporter();
  const provider = new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] });
  const instrumentation = new IORedisInstrumentation({ requireParentSpan: false, enabled: false });
  // Jest loads modules in its own way, so the instrumentation's hook has to be called for it.
  const [hook] = instrumentation.getModuleDefinitions();
  beforeAll(() => {
    provider.register();
    instrumentation.setTracerProvider(provider);
    hook.patch(Redis, '5.11.1');
  });
  beforeEach(() => exporter.reset());
  afterAll(() => hook.unpatch(Redis, '5.11.1'));

  const traced = <T>(name: string, work: () => Promise<T>) =>
    trace.getTracer('test').startActiveSpan(name, work);

  it.each(['one server', 'shards'])('the boot on %s leaves no error span', async (kind) => {
    const { url } = kind === 'shards' ? cluster : await startRedis();
    const { limiter } = await traced('boot', () => startOn(url));
    await limiter.consume(limit('a'));
    const spans = exporter.getFinishedSpans();
    expect(spans.length).toBeGreaterThan(5);
    expect(spans.filter(({ status }) => status.code === SpanStatusCode.ERROR)).toEqual([]);
  });

  it("no command belongs to a caller's trace or to the boot's", async () => {
    const server = await startRedis();
    const { limiter, recovery } = await traced('boot', () => startOn(server.url));
    const users = Array.from({ length: 70 }, (_, i) => `user${i}`);
    await Promise.all(users.map((user) => traced(user, () => limiter.consume(limit(user)))));
    await traced('operator', async () => {
      await limiter.override({ name: 'calls' }, { max: 7 });
      await limiter.block({ name: 'calls', key: 'a' }, '1m');
      await server.kill();
      await limiter.consume(limit('b'));
      await server.restart();
      await recovery();
      await limiter.flush();
    });
    await sleep(300);
    const spans = exporter.getFinishedSpans();
    expect(spans.map(({ name }) => name)).toEqual(expect.arrayContaining(['evalsha', 'hget']));
    expect(spans.filter((span) => span.parentSpanContext).map(({ name }) => name)).toEqual([]);
  });

  it('each caller of a batch goes on in its own context', async () => {
    const { limiter } = await startOn(cluster.url);
    const storage = new AsyncLocalStorage<number>();
    const seen = [1, 2, 3].map((id) =>
      storage.run(id, () => limiter.consume(limit('a')).then(() => storage.getStore())),
    );
    expect(await Promise.all(seen)).toEqual([1, 2, 3]);
  });
});
