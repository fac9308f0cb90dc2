import { runInNewContext } from 'node:vm';
import { metrics } from '@opentelemetry/api';
import { PrometheusExporter } from '@opentelemetry/exporter-prometheus';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { otelMetrics } from 'nestjs-ratelimit/otel';
import { afterTest, fakeClock, startContext } from '../support/apps.js';
import {
  describeWithRedis,
  freePort,
  REDIS_SERVER,
  RedisProcess,
  until,
} from '../support/redis.js';

const sms = { name: 'sms', key: '+12025550142', max: 2, window: '1h' };

class Reader extends MetricReader {
  async onForceFlush() {}
  async onShutdown() {}
}

function startSdk() {
  const reader = new Reader();
  const provider = new MeterProvider({ readers: [reader] });
  afterTest(() => provider.shutdown());
  async function points(name: string) {
    const { scopeMetrics } = (await reader.collect()).resourceMetrics;
    const metric = scopeMetrics
      .flatMap((scope) => scope.metrics)
      .find(({ descriptor }) => descriptor.name === name);
    return (metric?.dataPoints ?? []).map(({ attributes, value }): any => ({
      ...attributes,
      value,
    }));
  }
  const reaches = (name, value) => until(async () => (await points(name))[0]?.value === value);
  return { provider, meter: provider.getMeter('test'), points, reaches };
}

test('counts decisions by rule and outcome, never by key, and times the store', async () => {
  const { meter, points } = startSdk();
  const { limiter } = await startContext({ onEvent: otelMetrics(meter) });
  const trial = { ...sms, name: 'trial', max: 1, shadow: true };
  for (let i = 0; i < 2; i++) await limiter.consume([sms, trial]);
  await limiter.consume(sms);
  await limiter.consume({ ...sms, key: 'another' });
  expect(await points('ratelimit.decisions')).toEqual([
    { rule: 'sms', outcome: 'allowed', degraded: false, value: 3 },
    { rule: 'trial', outcome: 'allowed', degraded: false, value: 1 },
    { rule: 'trial', outcome: 'shadow-refused', degraded: false, value: 1 },
    { rule: 'sms', outcome: 'refused', degraded: false, value: 1 },
  ]);
  const [duration] = await points('ratelimit.store.duration');
  expect(duration).toEqual({ value: expect.objectContaining({ count: 4 }) });
  expect(duration.value.buckets.boundaries[0]).toBe(0.0001);
});

test('makes one series for a rule, whatever names its limits bring', async () => {
  const { meter, points } = startSdk();
  const { limiter } = await startContext({ onEvent: otelMetrics(meter) });
  for (let customer = 0; customer < 50; customer++) {
    const limits = [
      { name: `burst-${customer}`, max: 5, window: '1s' },
      { name: `daily-${customer}`, max: customer % 2, window: '1d' },
    ];
    await limiter.consume({ name: 'plan', key: customer, limits });
  }
  expect(await points('ratelimit.decisions')).toEqual([
    { rule: 'plan', outcome: 'refused', degraded: false, value: 25 },
    { rule: 'plan', outcome: 'allowed', degraded: false, value: 25 },
  ]);
});

test('follows the depth of the queue', async () => {
  const { meter, points, reaches } = startSdk();
  const { limiter } = await startContext({ onEvent: otelMetrics(meter), clock: fakeClock() });
  const limit = { name: 'partner', max: 1, algorithm: 'concurrency', wait: '1m' } as const;
  const running = await limiter.consume(limit);
  const waiting = [limiter.consume(limit), limiter.consume(limit)];
  await reaches('ratelimit.queue.depth', 2);
  await running.settle();
  for (const decision of waiting) await (await decision).settle();
  expect(await points('ratelimit.queue.depth')).toEqual([{ value: 0 }]);
});

test('finds an SDK that is registered after it', async () => {
  const { limiter } = await startContext({ onEvent: otelMetrics() });
  const { provider, points } = startSdk();
  metrics.setGlobalMeterProvider(provider);
  afterTest(() => metrics.disable());
  await limiter.consume(sms);
  expect(await points('ratelimit.decisions')).toMatchObject([{ rule: 'sms', value: 1 }]);
});

test('feeds Prometheus', async () => {
  const [host, port] = ['127.0.0.1', await freePort()];
  const exporter = new PrometheusExporter({ host, port });
  const provider = new MeterProvider({ readers: [exporter] });
  const options = { onEvent: otelMetrics(provider.getMeter('my-app')) };
  afterTest(() => provider.shutdown());
  const { limiter } = await startContext(options);
  for (let i = 0; i < 3; i++) await limiter.consume(sms);
  const text = await (await fetch(`http://${host}:${port}/metrics`)).text();
  expect(text).toMatch(
    /^ratelimit_decisions_total\{rule="sms",outcome="refused",degraded="false".*\} 1$/m,
  );
  expect(text).toMatch(/^ratelimit_store_duration_bucket\{.*le="\+Inf"\} 3$/m);
  expect(text).toMatch(/^ratelimit_store_degraded\S* 0$/m);
  expect(text).toMatch(/^ratelimit_queue_depth\S* 0$/m);
  expect(text).not.toContain('2025550142');
});

const throwing = (value) => () => {
  throw value;
};

test.each([
  ['throws', throwing(new Error('broken'))],
  ['throws a value with no text form', throwing(Object.create(null))],
  ['rejects', () => Promise.reject(new Error('broken'))],
  ['rejects in another realm', () => runInNewContext('Promise.reject("broken")')],
])('a listener that %s fails no call, and is logged once', async (_, onEvent) => {
  const { limiter, logs } = await startContext({ onEvent });
  expect((await limiter.consume(sms)).allowed).toBe(true);
  await limiter.reset(sms);
  await until(() => logs.length > 0);
  expect(logs).toEqual([expect.stringMatching(/^onEvent threw/)]);
});

describeWithRedis('on Redis', () => {
  test('shows an outage and its end', async () => {
    const server = await RedisProcess.start(REDIS_SERVER);
    afterTest(() => server.stop());
    const { meter, points, reaches } = startSdk();
    const { limiter } = await startContext({
      redis: server.url,
      timeout: '1s',
      onEvent: otelMetrics(meter),
    });
    await server.kill();
    await limiter.consume(sms);
    await reaches('ratelimit.store.degraded', 1);
    expect(await points('ratelimit.decisions')).toMatchObject([{ degraded: true, value: 1 }]);
    await server.restart();
    await reaches('ratelimit.store.degraded', 0);
  });
});
