import { type Counter, type Histogram, type Meter, metrics } from '@opentelemetry/api';
import type { RateLimitEvent } from '../core/model/events.js';
import { ruleOutcomeAt } from '../core/rule-outcome.js';

/** The bounds are in seconds, and reach from a call to the memory store to a generous timeout. */
const DURATION_BUCKETS = [
  0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1,
];

interface Instruments {
  readonly decisions: Counter;
  readonly duration: Histogram;
}

/**
 * Makes an `onEvent` listener that records OpenTelemetry metrics. They are labelled by rule, and
 * never by a key or by the name of a limit that came with a call.
 * Without a `meter` it follows the global meter provider, even one that is registered later.
 */
export function otelMetrics(meter?: Meter): (event: RateLimitEvent) => void {
  const shardsDown = new Set<string>();
  let queueDepth = 0;

  function create(from = metrics.getMeter('nestjs-ratelimit')): Instruments {
    from
      .createObservableGauge('ratelimit.store.degraded', {
        description: '1 while Redis, or a shard of it, takes no decisions',
      })
      .addCallback((gauge) => gauge.observe(Math.min(shardsDown.size, 1)));
    from
      .createObservableGauge('ratelimit.queue.depth', {
        description: 'Calls that wait for their turn in this process',
        unit: '{call}',
      })
      .addCallback((gauge) => gauge.observe(queueDepth));
    return {
      decisions: from.createCounter('ratelimit.decisions', {
        description: 'What each rule said to each call',
        unit: '{decision}',
      }),
      duration: from.createHistogram('ratelimit.store.duration', {
        description: 'Time that a decision waited for the store',
        unit: 's',
        advice: { explicitBucketBoundaries: DURATION_BUCKETS },
      }),
    };
  }

  let provider = metrics.getMeterProvider();
  let instruments = create(meter);

  return (event) => {
    // Instruments made before the SDK has started would stay silent for good.
    if (!meter && provider !== metrics.getMeterProvider()) {
      provider = metrics.getMeterProvider();
      instruments = create();
    }
    if (event.type === 'decision') {
      event.decision.limits.forEach(({ degraded }, index) => {
        const outcome = ruleOutcomeAt(event, index);
        if (outcome) instruments.decisions.add(1, { rule: event.rules[index], outcome, degraded });
      });
      if (event.storeMs !== undefined) instruments.duration.record(event.storeMs / 1000);
    } else if (event.type === 'queue') queueDepth = event.depth;
    else if (event.type === 'store-down') shardsDown.add(event.shard);
    else if (event.type === 'store-up') shardsDown.delete(event.shard);
  };
}
