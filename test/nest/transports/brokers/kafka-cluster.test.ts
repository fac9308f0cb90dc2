// Runs kafkajs over the wire. The mock cluster takes seconds to form a group, so these tests are few.
import { randomUUID } from 'node:crypto';
import { Controller, Logger, Module, type Type } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { EventPattern, Payload, ServerKafka, Transport } from '@nestjs/microservices';
import { Kafka, logLevel, Partitioners } from 'kafkajs';
import { RateLimit, RateLimitModule } from 'nestjs-ratelimit';
import { afterTest, fakeClock } from '../../../support/apps.js';
import { until } from '../../../support/redis.js';
import { range, startConsumer } from './consumer.js';
import { describeWith, useKafka } from './programs.js';
import { EACH_ONCE, sharedPattern } from './shared-pattern.js';

describeWith('kcat')('Kafka over the wire', () => {
  const { brokers } = useKafka();
  const client = { brokers, logLevel: logLevel.NOTHING };
  /** The mock cluster's rebalance lasts for most of the session timeout. */
  const timing = { sessionTimeout: 4000, heartbeatInterval: 200, maxWaitTimeInMs: 100 };

  async function send(topic: string, ...values: unknown[]) {
    const producer = new Kafka(client).producer({
      createPartitioner: Partitioners.DefaultPartitioner,
    });
    await producer.connect();
    const messages = values.map((value) => ({ partition: 0, value: JSON.stringify(value) }));
    await producer.send({ topic, messages }).finally(() => producer.disconnect());
  }

  function serverOf(groupId: string) {
    const consumer = { groupId, ...timing };
    return new ServerKafka({ client, consumer, subscribe: { fromBeginning: true }, postfixId: '' });
  }

  test('a consumer that waits joins a rebalance at once', async () => {
    const groupId = randomUUID();
    const strategy = serverOf(groupId);
    await send('patient', { id: 0 });
    const { seen, handled } = await startConsumer({ strategy });
    await until(() => handled.length === 1);
    // In a batch of its own, so that no failing commit tells kafkajs of the rebalance.
    await send('patient', { id: 1 });
    await until(() => seen.depth === 1);
    const [, consumer] = strategy.unwrap<any>();
    const events = [];
    for (const name of ['REBALANCING', 'FETCH']) {
      consumer.on(consumer.events[name], () => events.push(name));
    }

    const newcomer = new Kafka(client).consumer({ groupId, ...timing });
    afterTest(() => newcomer.disconnect());
    await newcomer.subscribe({ topics: ['patient'] });
    await newcomer.run({ eachMessage: async () => {} });
    await until(() => events.length > 0);
    expect([events[0], handled]).toEqual(['REBALANCING', [0]]);
  });

  test("an event that comes again skips the pattern's other handlers", async () => {
    const { setup, runs, pause, resume } = sharedPattern('shared', 'guard');
    const { limiter, seen } = await startConsumer({ strategy: serverOf(randomUUID()) }, setup);
    await pause(limiter);
    await send('shared', { to: 'ann', id: 0 });
    await until(() => seen.refusals >= 1);
    await resume(limiter);
    await until(() => runs.includes('limited'));
    expect(runs.toSorted()).toEqual(EACH_ONCE);
  });

  test("the docs' example keeps a waiting topic from stalling another", async () => {
    const handled: unknown[] = [];

    @Controller()
    class Sms {
      @EventPattern('sms')
      @RateLimit({ max: 10, window: '1s', wait: '5m' })
      sms(@Payload() id: unknown) {
        handled.push(id);
      }
    }
    @Controller()
    class Typing {
      @EventPattern('typing')
      typing() {
        handled.push('typing');
      }
    }
    const clock = fakeClock();
    @Module({ imports: [RateLimitModule.forRoot({ clock })], controllers: [Sms] })
    class SmsModule {}
    @Module({ imports: [RateLimitModule.forRoot({ clock })], controllers: [Typing] })
    class TypingModule {}

    Logger.overrideLogger(false);
    await send('sms', ...range(15));

    async function consume(module: Type, groupId: string) {
      const app = await NestFactory.createMicroservice(module, {
        transport: Transport.KAFKA,
        options: {
          client: { brokers },
          consumer: { groupId, maxWaitTimeInMs: 500 },
          subscribe: { fromBeginning: true },
        },
      });
      await app.listen();
      return app;
    }

    const apps = await Promise.all([consume(SmsModule, 'sms'), consume(TypingModule, 'typing')]);
    afterTest(() => Promise.all(apps.map((app) => app.close())));

    await until(() => handled.length === 10);
    await send('typing', 'ann');
    await until(() => handled.includes('typing'));
    expect(handled).toHaveLength(11);
    clock.advance(1000);
    await until(() => handled.length === 16);
  });
});
