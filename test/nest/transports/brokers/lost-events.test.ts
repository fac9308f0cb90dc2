import { setTimeout as sleep } from 'node:timers/promises';
import { ServerMqtt, Transport } from '@nestjs/microservices';
import { EMPTY, firstValueFrom } from 'rxjs';
import { describeWithRedis, HOST, until, useRedis } from '../../../support/redis.js';
import { openProxy } from '../clients.js';
import { tcpOptions } from '../kits.js';
import { type ConsumerSetup, range, startConsumer } from './consumer.js';
import { describeWith, useNats } from './programs.js';
import { EACH_ONCE, sharedPattern } from './shared-pattern.js';

type Emit = (pattern: string, payload: object) => Promise<unknown>;

function viaProxy(serverOptions: () => any) {
  return async (): Promise<[any, Emit]> => {
    const server = await serverOptions();
    const proxy = openProxy(server);
    return [server, (pattern, payload) => firstValueFrom(proxy.emit(pattern, payload))];
  };
}

function withoutRedelivery(open: () => Promise<[any, Emit]>) {
  async function start(setup?: ConsumerSetup) {
    const [server, emit] = await open();
    const consumer = await startConsumer(server, setup);
    const emitAll = async (pattern: string, count: number, to: unknown = 'ann') => {
      for (const id of range(count)) await emit(pattern, { to, id });
    };
    return { ...consumer, emit, emitAll };
  }

  test('dropped events are not logged, and the consumer goes on', async () => {
    const { emit, emitAll, handled, errors, close } = await start();
    await emitAll('drop', 20);
    await emit('drop', { to: 'bob', id: 'last' });
    await until(() => handled.includes('last'));
    await close();
    expect([handled, errors]).toEqual([[0, 'last'], []]);
  });

  test('events that cannot wait long enough are logged as lost, in a few lines', async () => {
    const { emitAll, handled, errors, lost, seen, close } = await start();
    await emitAll('brief', 100);
    await until(() => seen.refusals === 99 && errors.length > 0);
    await close();
    expect([handled, lost()]).toEqual([[0], 99]);
    expect(errors.length).toBeLessThan(5);
    expect(errors[0]).toMatch(/lost by Consumer\.brief\. .*"brief".*drop: true/);
  });

  test.each([false, true])(
    'the queue is logged as lost at shutdown (hybrid: %s)',
    async (hybrid) => {
      const { emitAll, seen, errors, close } = await start({ hybrid });
      await emitAll('patient', 10);
      await until(() => seen.depth === 9);
      await close();
      expect(errors).toEqual([expect.stringMatching(/^9 events were lost by Consumer\.patient/)]);
    },
  );

  test.each([
    ['with a bad key', 'drop', ['ann'], 3],
    ['without a key', 'brief', null, 3],
    ['that a provider refuses', 'relay', 'ann', 2],
    ['sent to a @MessagePattern', 'ask', 'ann', 2],
  ])(
    "events %s are counted, under the app's catch-all filter too",
    async (_, pattern, to, count) => {
      const caught = [];
      const filter = (error) => (caught.push(error), EMPTY);
      const { emitAll, lost, close } = await start({ filter });
      await emitAll(pattern, 3, to);
      await until(() => caught.length === count);
      await sleep(0);
      await close();
      expect(lost()).toBe(count);
    },
  );
}

describe('TCP', () => {
  withoutRedelivery(viaProxy(tcpOptions));

  test('handlers may share a pattern', async () => {
    const { setup, runs } = sharedPattern('shared', 'guard');
    const [server, emit] = await viaProxy(tcpOptions)();
    await startConsumer(server, setup);
    await emit('shared', { to: 'ann', id: 0 });
    await until(() => runs.length === EACH_ONCE.length);
    expect(runs.toSorted()).toEqual(EACH_ONCE);
  });
});

describeWith('nats-server')('NATS', () => {
  const nats = useNats();
  withoutRedelivery(
    viaProxy(() => ({ transport: Transport.NATS, options: { servers: [nats.url] } })),
  );
});

describeWithRedis('Redis as the broker', () => {
  const redis = useRedis();
  const options = () => ({ host: HOST, port: redis.server.port });
  withoutRedelivery(viaProxy(() => ({ transport: Transport.REDIS, options: options() })));
});

describe("Nest's MQTT server, without a broker", () => {
  class Unconnected extends ServerMqtt {
    override listen = async (ready) => ready();
  }
  withoutRedelivery(async () => {
    const strategy = new Unconnected({});
    const emit: Emit = async (pattern, data) =>
      void strategy.handleMessage(pattern, Buffer.from(JSON.stringify({ pattern, data })), {}, {});
    return [{ strategy }, emit];
  });
});
