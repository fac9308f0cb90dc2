import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
import { Controller } from '@nestjs/common';
import { EventPattern, ServerKafka } from '@nestjs/microservices';
import { EMPTY, throwError } from 'rxjs';
import { until } from '../../../support/redis.js';
import { type ConsumerSetup, range, startConsumer } from './consumer.js';
import { EACH_ONCE, REFUSERS, sharedPattern } from './shared-pattern.js';

const Runner = createRequire(import.meta.url)('kafkajs/src/consumer/runner');

const nothing = async () => {};
const silent = { namespace: () => silent, debug() {}, info() {}, warn() {}, error() {} };

/** Stands in for the broker under kafkajs's own runner, with a log for each partition of a topic. */
class Group {
  readonly committed: number[];
  readonly paused = new Set<number>();
  heartbeats = 0;
  rebalancing = false;
  joins = 0;
  private readonly resolved: number[];

  constructor(
    private readonly topic: string,
    private readonly logs: object[][],
  ) {
    [this.resolved, this.committed] = [logs.map(() => 0), logs.map(() => 0)];
  }

  connect = nothing;
  leave = nothing;
  getNodeIds = () => ['1'];
  hasSeekOffset = () => false;
  isPaused = (_topic, partition) => this.paused.has(partition);
  resolveOffset = ({ partition, offset }) => (this.resolved[partition] = Number(offset) + 1);
  commitOffsets = async () => void Object.assign(this.committed, this.resolved);
  commitOffsetsIfNecessary = this.commitOffsets;

  async joinAndSync() {
    this.joins++;
    this.rebalancing = false;
  }

  async heartbeat() {
    this.heartbeats++;
    if (this.rebalancing) throw Object.assign(new Error(), { type: 'REBALANCE_IN_PROGRESS' });
  }

  async fetch() {
    await sleep(5);
    const batches = this.logs.map((log, partition) => {
      const messages = log
        .map((value, i) => ({ offset: `${i}`, value: Buffer.from(JSON.stringify(value)) }))
        .slice(this.resolved[partition]);
      const none = () => false;
      const offsets = { offsetLag: none, offsetLagLow: none, firstOffset: none, lastOffset: none };
      const emptiness = { isEmpty: none, isEmptyDueToFiltering: none };
      return { topic: this.topic, partition, messages, ...offsets, ...emptiness };
    });
    return batches.filter(({ partition, messages }) => messages[0] && !this.paused.has(partition));
  }
}

async function start(topic: string, logs: object[][], setup?: ConsumerSetup) {
  const [group, crashes] = [new Group(topic, logs), []];
  let runner;
  const client = { connect: nothing, disconnect: nothing, on() {}, events: {} };
  const consumer = {
    ...client,
    subscribe: nothing,
    disconnect: () => runner.stop(),
    pause: ([{ partitions }]) => group.paused.add(partitions[0]),
    resume: ([{ partitions }]) => group.paused.delete(partitions[0]),
    run({ eachMessage }) {
      runner = new Runner({
        logger: silent,
        consumerGroup: group,
        instrumentationEmitter: { emit() {} },
        concurrency: 1,
        eachMessage,
        onCrash: (error) => crashes.push(error),
        retry: { initialRetryTime: 10 },
      });
      return runner.start();
    },
  };
  class Server extends ServerKafka {
    override createClient = (): any => ({ consumer: () => consumer, producer: () => client });
  }
  return { ...(await startConsumer({ strategy: new Server({}) }, setup)), group, crashes };
}

const event = (to: unknown, id: unknown) => ({ to, id });

describe.each<[string, ConsumerSetup['filter']]>([
  ['no filter', undefined],
  ['a filter that swallows errors', () => EMPTY],
  ['a filter that passes errors on', (error) => throwError(() => error)],
])('Kafka, under %s', (_, filter) => {
  test('a dropped event is committed, and its partition goes on', async () => {
    const log = [event('ann', 0), event('ann', 1), event('ann', 2), event('bob', 3)];
    const { group, handled, errors } = await start('drop', [log], { filter });
    await until(() => group.committed[0] === 4);
    expect([handled, errors, group.paused.size]).toEqual([[0, 3], [], 0]);
  });

  test('an event that cannot wait comes again, and other partitions go on meanwhile', async () => {
    const logs = [[event('ann', 0), event('ann', 1)], []];
    const { group, handled, clock, seen, errors, crashes } = await start('brief', logs, { filter });
    await until(() => group.paused.has(0));
    logs[1].push(event('bob', 2));
    await until(() => group.committed[1] === 1);
    expect([group.committed[0], seen.refusals]).toEqual([1, 1]);
    clock.advance(60_000);
    await until(() => group.committed[0] === 2);
    expect([handled, errors, crashes]).toEqual([[0, 2, 1], [], []]);
  });

  test('an event that can never pass is logged, and does not block its partition', async () => {
    const log = [event(['ann'], 0), event(null, 1), { to: 'ann', cost: 2 }, event('ann', 3)];
    const { group, handled, lost, close } = await start('brief', [log], { filter });
    await until(() => group.committed[0] === 4);
    await close();
    expect([handled, lost()]).toEqual([[3], 3]);
  });
});

describe('Kafka', () => {
  const TWO = [event('ann', 0), event('ann', 1)];

  test.each(['relay', 'ask'])('a refused %s event stays uncommitted', async (topic) => {
    const { group, errors } = await start(topic, [TWO]);
    await until(() => group.paused.has(0));
    expect([group.committed, errors]).toEqual([[1], []]);
  });

  test('a consumer that waits sends heartbeats, and gives way to a rebalance', async () => {
    const { group, seen, clock, handled } = await start('patient', [TWO]);
    await until(() => seen.depth === 1);
    const { heartbeats } = group;
    await until(() => group.heartbeats > heartbeats);
    group.rebalancing = true;
    await until(() => group.joins === 2);
    expect([group.committed, group.paused.size]).toEqual([[1], 0]);
    clock.advance(60_000);
    await until(() => group.committed[0] === 2);
    expect(handled).toEqual([0, 1]);
  });

  test('a rebalance does not take longer for each partition that waits', async () => {
    const logs = range(100).map(() => [event('ann', 0)]);
    const { group, seen, crashes } = await start('patient', logs);
    await until(() => seen.depth === 1);
    group.rebalancing = true;
    await until(() => group.joins === 2);
    expect(crashes).toEqual([]);
  });

  test.each(REFUSERS)(
    "a refusal in the %s reruns none of the pattern's other handlers",
    async (refuser) => {
      const { setup, runs, pause, resume } = sharedPattern('shared', refuser);
      const log = [];
      const { group, limiter, seen } = await start('shared', [log], setup);
      await pause(limiter);
      log.push(event('ann', 0));
      await until(() => seen.refusals >= 1);
      await resume(limiter);
      await until(() => group.committed[0] === 1);
      expect(runs.toSorted()).toEqual(EACH_ONCE);
    },
  );

  test('a handler that fails beside a refused one gets the event again', async () => {
    const { setup, runs, pause, resume } = sharedPattern('shared', 'guard');
    let tries = 0;
    @Controller()
    class Flaky {
      @EventPattern('shared') flaky() {
        if (++tries === 1) throw new Error('Once.');
      }
    }
    const [log, controllers] = [[], [...setup.controllers, Flaky]];
    const { group, limiter, seen } = await start('shared', [log], { controllers });
    await pause(limiter);
    log.push(event('ann', 0));
    await until(() => seen.refusals >= 1);
    await resume(limiter);
    await until(() => group.committed[0] === 1);
    expect([runs.toSorted(), tries]).toEqual([EACH_ONCE, 2]);
  });

  test.each([false, true])('closing does not sit out a wait (hybrid: %s)', async (hybrid) => {
    const { group, seen, handled, errors, close } = await start('patient', [TWO], { hybrid });
    await until(() => seen.depth === 1);
    await close();
    expect([group.committed, handled, errors]).toEqual([[1], [0], []]);
  });
});
