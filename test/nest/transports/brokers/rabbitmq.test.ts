import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Controller } from '@nestjs/common';
import { Ctx, EventPattern, Transport } from '@nestjs/microservices';
import { connect } from 'amqplib';
import { EMPTY, firstValueFrom } from 'rxjs';
import { afterTest } from '../../../support/apps.js';
import { freePort, HOST, until } from '../../../support/redis.js';
import { openProxy } from '../clients.js';
import { refusalBody } from '../kits.js';
import { type ConsumerSetup, range, startConsumer } from './consumer.js';
import { describeWith, useRabbitMq } from './programs.js';
import { EACH_ONCE, REFUSERS, sharedPattern } from './shared-pattern.js';

const ack = (context) => context?.getChannelRef().ack(context.getMessage());

interface Setup extends ConsumerSetup {
  arguments?: object;
  /** The server is told nothing about its queue. */
  undeclared?: boolean;
}

/** Any return to this queue dead-letters a message. */
const QUORUM = { 'x-queue-type': 'quorum', 'x-delivery-limit': 0 };
const sorted = (ids: unknown[]) => (ids as number[]).toSorted((a, b) => a - b);

describeWith('rabbitmq-server')('RabbitMQ', () => {
  const rabbit = useRabbitMq();

  async function start(noAck: boolean, setup: Setup = {}, prefetchCount = 3) {
    const connection = await connect(rabbit.url);
    afterTest(() => connection.close());
    const channel = await connection.createChannel();
    const [queue, deadLetters] = [randomUUID(), randomUUID()];
    await channel.assertQueue(deadLetters);
    const queueOptions = {
      deadLetterExchange: '',
      deadLetterRoutingKey: deadLetters,
      arguments: setup.arguments,
    };
    await channel.assertQueue(queue, queueOptions);
    const options = {
      urls: [rabbit.url],
      queue,
      ...(setup.undeclared ? { noAssert: true } : { queueOptions }),
    };
    const server = { transport: Transport.RMQ, options: { ...options, noAck, prefetchCount } };
    const startAnother = (prepare?: Setup['prepare']) =>
      startConsumer(server, { done: noAck ? undefined : ack, prepare, ...setup });
    const consumer = await startAnother();
    const emit = (pattern: string, data: object) =>
      channel.sendToQueue(queue, Buffer.from(JSON.stringify({ pattern, data })));
    const countIn = async (name: string) => (await channel.checkQueue(name)).messageCount;
    return {
      ...consumer,
      channel,
      queue,
      startAnother,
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

  describe('a quorum queue loses no event', () => {
    type App = Awaited<ReturnType<typeof start>>;
    const pause = ({ limiter }: Pick<App, 'limiter'>) =>
      limiter.override({ name: 'brief' }, { max: 0 });
    const resume = ({ limiter }: Pick<App, 'limiter'>) =>
      limiter.override({ name: 'brief' }, { max: 100 });
    /** Has the consumer hand an event back after 2 s. */
    const SHORT_TIMEOUT = { 'x-consumer-timeout': 4000 };

    test.each([0, 1])('while its rule is paused, with a prefetch of %d', async (prefetch) => {
      const app = await start(false, { arguments: QUORUM }, prefetch);
      await pause(app);
      app.emitAll('brief', 30);
      await until(() => app.seen.refusals >= (prefetch || 30));
      await resume(app);
      await until(() => app.handled.length === 30);
      expect(await app.closeAndCount()).toEqual({ queued: 0, dead: 0 });
      expect([prefetch === 1 ? app.handled : sorted(app.handled), app.errors]).toEqual([
        range(30),
        [],
      ]);
    });

    test('that a wait, a block or a provider refuses', async () => {
      const app = await start(false, { arguments: QUORUM }, 0);
      await app.limiter.block({ name: 'brief', key: 'bob' }, '1m');
      app.emitAll('brief', 2);
      app.emitAll('relay', 2);
      app.emit('brief', { to: 'bob', id: 2 });
      await until(() => app.seen.refusals >= 3);
      app.clock.advance(60_000);
      await until(() => app.handled.length === 5);
      expect(await app.closeAndCount()).toEqual({ queued: 0, dead: 0 });
    });

    test("while Redis is down under 'deny'", async () => {
      const redis = `redis://${HOST}:${await freePort()}`;
      const options = { redis, whenRedisFails: 'deny', clock: undefined } as const;
      const app = await start(false, { arguments: QUORUM, options });
      app.emitAll('brief', 3);
      await until(() => app.seen.refusals >= 6);
      expect(await app.closeAndCount()).toEqual({ queued: 3, dead: 0 });
    });

    test('past the consumer timeout, and no other queue gets a duplicate', async () => {
      const contexts = [];
      const done = (context) => (contexts.push(context), ack(context));
      const app = await start(false, { arguments: { ...QUORUM, ...SHORT_TIMEOUT }, done });
      const { channel } = app;
      const [exchange, other] = [randomUUID(), randomUUID()];
      await channel.assertExchange(exchange, 'fanout');
      await channel.assertQueue(other);
      for (const queue of [app.queue, other]) await channel.bindQueue(queue, exchange, '');
      await pause(app);
      const properties = { messageId: 'm', persistent: true, CC: other, headers: { trace: 't' } };
      for (const [id, pattern] of ['patient', 'patient', 'brief'].entries()) {
        const body = JSON.stringify({ pattern, data: { to: 'ann', id } });
        channel.publish(exchange, '', Buffer.from(body), properties);
      }
      await sleep(5000);
      app.clock.advance(60_000);
      await resume(app);
      await until(() => app.handled.length === 3);
      expect(await app.closeAndCount()).toEqual({ queued: 0, dead: 0 });
      expect([sorted(app.handled), app.errors]).toEqual([range(3), []]);
      expect((await channel.checkQueue(other)).messageCount).toBe(3);
      expect(contexts[2].getMessage().properties).toMatchObject({
        messageId: 'm',
        deliveryMode: 2,
        headers: { trace: 't' },
      });
    });

    test.each([false, true])('when the app closes (hybrid: %s)', async (hybrid) => {
      const app = await start(false, { arguments: QUORUM, hybrid }, 10);
      await pause(app);
      app.emitAll('patient', 6);
      app.emitAll('brief', 10);
      await until(() => app.seen.depth === 5 && app.seen.refusals >= 5);
      expect(await app.closeAndCount()).toEqual({ queued: 15, dead: 0 });
      expect(app.errors).toEqual([]);
    });

    test('through restarts, if only the broker knows the type of the queue', async () => {
      const queue = { ...QUORUM, 'x-delivery-limit': 1 };
      const app = await start(false, { arguments: queue, undeclared: true });
      await app.close();
      app.emitAll('brief', 1);
      for (let i = 0; i < 4; i++) {
        const { seen, close } = await app.startAnother((limiter) => pause({ limiter }));
        await until(() => seen.refusals >= 1);
        await close();
      }
      expect(await app.closeAndCount()).toEqual({ queued: 1, dead: 0 });
    });

    test('if it is full, the event is requeued and an error says so', async () => {
      const full = { 'x-max-length': 1, 'x-overflow': 'reject-publish', 'x-delivery-limit': 20 };
      const app = await start(false, { arguments: { ...QUORUM, ...full } }, 1);
      await pause(app);
      app.emitAll('brief', 1);
      await until(() => app.seen.refusals >= 1);
      app.emitAll('brief', 2);
      await until(async () => (await app.channel.checkQueue(app.queue)).messageCount === 2);
      expect(await app.closeAndCount()).toEqual({ queued: 3, dead: 0 });
      expect(app.errors).toEqual([expect.stringContaining('could not be copied')]);
    });
  });

  describe('handlers that share a pattern', () => {
    const EVENT = { to: 'ann', id: 0 };

    test.each(REFUSERS)('run once if one is refused in the %s', async (refuser) => {
      const { setup, runs, pause, resume } = sharedPattern('shared', refuser, ack);
      const app = await start(false, setup);
      await pause(app.limiter);
      app.emit('shared', EVENT);
      await until(() => app.seen.refusals >= 1);
      await resume(app.limiter);
      await until(() => runs.includes('limited'));
      expect(await app.closeAndCount()).toEqual({ queued: 0, dead: 0 });
      expect(runs.toSorted()).toEqual(EACH_ONCE);
    });

    test('run once if another instance takes the event over', async () => {
      const { setup, runs, pause } = sharedPattern('shared', 'guard', ack);
      const app = await start(false, setup);
      await pause(app.limiter);
      app.emit('shared', EVENT);
      await until(() => app.seen.refusals >= 1 && runs.length === 4);
      expect(await app.closeAndCount()).toEqual({ queued: 1, dead: 0 });
      await app.startAnother();
      await until(() => runs.includes('limited'));
      expect(runs.toSorted()).toEqual(EACH_ONCE);
    });

    test('log the loss if another one acknowledges the refused event', async () => {
      const { setup, pause } = sharedPattern('shared', 'guard');
      @Controller()
      class Slow {
        @EventPattern('shared') async slow(@Ctx() context) {
          await sleep(100);
          ack(context);
        }
      }
      const app = await start(false, { controllers: [...setup.controllers, Slow] });
      await pause(app.limiter);
      app.emit('shared', EVENT);
      await until(() => app.lost() === 1);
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
