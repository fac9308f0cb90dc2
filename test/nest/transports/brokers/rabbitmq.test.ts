import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Transport } from '@nestjs/microservices';
import { connect } from 'amqplib';
import { EMPTY, firstValueFrom } from 'rxjs';
import { afterTest } from '../../../support/apps.js';
import { until } from '../../../support/redis.js';
import { openProxy } from '../clients.js';
import { refusalBody } from '../kits.js';
import { type ConsumerSetup, range, startConsumer } from './consumer.js';
import { describeWith, useRabbitMq } from './programs.js';

const ack = (context) => context?.getChannelRef().ack(context.getMessage());

describeWith('rabbitmq-server')('RabbitMQ', () => {
  const rabbit = useRabbitMq();

  async function start(noAck: boolean, setup: ConsumerSetup = {}, prefetchCount = 3) {
    const connection = await connect(rabbit.url);
    afterTest(() => connection.close());
    const channel = await connection.createChannel();
    const [queue, deadLetters] = [randomUUID(), randomUUID()];
    await channel.assertQueue(deadLetters);
    const queueOptions = { deadLetterExchange: '', deadLetterRoutingKey: deadLetters };
    const options = { urls: [rabbit.url], queue, queueOptions };
    const server = { transport: Transport.RMQ, options: { ...options, noAck, prefetchCount } };
    const consumer = await startConsumer(server, { done: noAck ? undefined : ack, ...setup });
    const emit = (pattern: string, data: object) =>
      channel.sendToQueue(queue, Buffer.from(JSON.stringify({ pattern, data })));
    const countIn = async (name: string) => (await channel.checkQueue(name)).messageCount;
    return {
      ...consumer,
      emit,
      emitAll: (pattern: string, count: number) =>
        range(count).forEach((id) => emit(pattern, { to: 'ann', id })),
      openClient: () => openProxy({ transport: Transport.RMQ, options }),
      /** Closes the app, and gives the messages that are then in the queue and dead-lettered. */
      async closeAndCount() {
        await consumer.close();
        await until(async () => (await channel.checkQueue(queue)).consumerCount === 0);
        await sleep(50);
        return { queued: await countIn(queue), dead: await countIn(deadLetters) };
      },
    };
  }

  describe('with manual acknowledgement', () => {
    test.each<[string, ConsumerSetup['filter'], number]>([
      ['no filter', undefined, 0],
      ['a filter that swallows errors', () => EMPTY, 0],
      ['a filter that acknowledges', (_, context) => (ack(context), EMPTY), 0],
      ['a filter that acknowledges later', (_, context) => void setTimeout(ack, 1, context), 0],
      [
        'a filter that rejects',
        async (_, c) => c.getChannelRef().reject(c.getMessage(), false),
        19,
      ],
    ])('more events than the prefetch are dropped, under %s', async (_, filter, dead) => {
      const { emit, emitAll, handled, errors, closeAndCount } = await start(false, { filter });
      emitAll('drop', 20);
      emit('drop', { to: 'bob', id: 'last' });
      await until(() => handled.includes('last'));
      await sleep(50);
      expect(await closeAndCount()).toEqual({ queued: 0, dead });
      expect([handled, errors]).toEqual([[0, 'last'], []]);
    });

    test.each(['brief', 'relay'])('a refused %s event comes again, slowly', async (pattern) => {
      const app = await start(false, { filter: () => EMPTY });
      const started = performance.now();
      app.emitAll(pattern, 2);
      await until(() => app.seen.refusals === 2);
      expect(performance.now() - started).toBeGreaterThan(900);
      app.clock.advance(60_000);
      await until(() => app.handled.length === 2);
      expect(await app.closeAndCount()).toEqual({ queued: 0, dead: 0 });
      expect([app.handled, app.errors]).toEqual([[0, 1], []]);
    });

    test.each([false, true])('the queue goes back at shutdown (hybrid: %s)', async (hybrid) => {
      const { emitAll, seen, handled, errors, closeAndCount } = await start(false, { hybrid }, 20);
      emitAll('patient', 10);
      await until(() => seen.depth === 9);
      expect(await closeAndCount()).toEqual({ queued: 9, dead: 0 });
      expect([handled, errors]).toEqual([[0], []]);
    });

    test('events that can never pass are dead-lettered and logged', async () => {
      const { emit, handled, lost, closeAndCount } = await start(false);
      for (const data of [{ to: ['ann'] }, {}, { to: 'ann', cost: 2 }, { to: 'ann', cost: -1 }]) {
        emit('brief', data);
      }
      emit('brief', { to: 'ann', id: 'last' });
      await until(() => handled.includes('last'));
      expect(await closeAndCount()).toEqual({ queued: 0, dead: 4 });
      expect(lost()).toBe(4);
    });

    test('an event that was acknowledged before a provider refused it is logged', async () => {
      const { emit, handled, lost, closeAndCount } = await start(false);
      for (const id of range(3)) emit('relay', { id, early: true });
      await until(() => lost() === 2);
      emit('drop', { to: 'ann', id: 'last' });
      await until(() => handled.includes('last'));
      expect(await closeAndCount()).toEqual({ queued: 0, dead: 0 });
    });

    test('more requests than the prefetch are refused, and each is answered', async () => {
      const { openClient, closeAndCount } = await start(false);
      const client = openClient();
      const ask = () => firstValueFrom(client.send('ask', {})).catch((error) => error);
      expect(await ask()).toBe('ok');
      expect(await Promise.all(range(10).map(ask))).toEqual(range(10).map(() => refusalBody(60)));
      expect(await closeAndCount()).toEqual({ queued: 0, dead: 0 });
    });
  });

  describe('with automatic acknowledgement', () => {
    test('dropping events leaves the channel open', async () => {
      const { emit, emitAll, handled, seen, errors } = await start(true);
      emitAll('drop', 20);
      await until(() => seen.refusals === 19);
      await sleep(50);
      emit('drop', { to: 'bob', id: 'last' });
      await until(() => handled.includes('last'));
      expect(errors).toEqual([]);
    });

    test('events that cannot wait, and the queue at shutdown, are logged as lost', async () => {
      const { emitAll, seen, lost, closeAndCount } = await start(true);
      emitAll('brief', 10);
      emitAll('patient', 5);
      await until(() => lost() === 9 && seen.depth === 4);
      expect(await closeAndCount()).toEqual({ queued: 0, dead: 0 });
      expect(lost()).toBe(13);
    });
  });
});
