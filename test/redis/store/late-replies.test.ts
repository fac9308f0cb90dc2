import { setTimeout as sleep } from 'node:timers/promises';
import { NoAnswer, NOT_RUN } from '../../../src/core/model/remote-store.js';
import { CLIENTS, limit, proxyTo, startRedis } from '../../support/faults.js';
import { describeWithRedis, freePort, HOST, until } from '../../support/redis.js';
import { claimsOf, openLayer } from '../open.js';

const outcomeOf = (answer: unknown) => {
  expect(answer).toBeInstanceOf(NoAnswer);
  return (answer as NoAnswer).outcome;
};

describeWithRedis('an operation that gets no answer in time', () => {
  it('gives each merged call its own late reply after a long stall, with every client', async () => {
    const server = await startRedis();
    const layers = [];
    for (const [i, client] of Object.values(CLIENTS).entries()) {
      layers.push(await openLayer(client(server.url), { prefix: `app${i}`, timeoutMs: 300 }));
    }
    const claims = await claimsOf(limit('a', 2));
    server.freeze();
    const answers = await Promise.all(
      layers.map(({ store }) => Promise.all([1, 2, 3].map(() => store.decide(claims)))),
    );
    for (const { store } of layers) expect(store.decide(claims)).toBe(NOT_RUN);
    // A new connection is tried and given up in this time.
    await sleep(4000);
    server.thaw();
    for (const each of answers) {
      expect(await Promise.all(each.map(outcomeOf))).toMatchObject([
        [{ remaining: 1, waitMs: 0 }],
        [{ remaining: 0, waitMs: 0 }],
        [{ remaining: 0, chargeId: -1 }],
      ]);
    }
  });

  it('is still read from a connection that has been replaced, which then closes', async () => {
    const server = await startRedis();
    const proxy = await proxyTo(server);
    const { store, context } = await openLayer(proxy.url, { timeoutMs: 300 });
    const claims = await claimsOf(limit('a'));
    const deliver = proxy.holdReplies();
    const answer = await store.decide(claims);
    await until(() => context.outages().length === 0);
    expect(await store.decide(claims)).toMatchObject([{ remaining: 3 }]);
    expect(proxy.connections()).toBe(2);
    deliver();
    expect(await outcomeOf(answer)).toMatchObject([{ remaining: 4 }]);
    await until(() => proxy.connections() === 1);
  });

  it('is unknown if it was sent and its connection broke, and not run if never sent', async () => {
    const server = await startRedis();
    const [busy, quiet] = [await openLayer(server.url), await openLayer(server.url)];
    const claims = await claimsOf(limit('a'));
    server.freeze();
    const answer = await busy.store.decide(claims);
    await server.kill();
    expect(await quiet.store.decide(claims)).toBe(NOT_RUN);
    expect(await outcomeOf(answer)).toBe('unknown');
  });

  it('is unknown, and an outage, if its reply has the wrong shape', async () => {
    const server = await startRedis();
    const proxy = await proxyTo(server);
    const { store, context } = await openLayer(proxy.url);
    const claims = await claimsOf(limit('a'));
    await store.decide(claims);
    const sha = await server.admin.script('LOAD', 'return { 1, "x" }');
    proxy.rewrite = (text: string) => text.replace(/\b[\da-f]{40}\b/, sha);
    expect(await outcomeOf(await store.decide(claims))).toBe('unknown');
    expect(context.outages()).toMatchObject([{ cause: 'rejected', reason: 'an unexpected reply' }]);
  });

  it.each([
    ['full', (admin: any) => admin.config('SET', 'maxmemory', '1')],
    ['read-only', async (admin: any) => admin.replicaof(HOST, await freePort())],
  ])('was not run by a Redis that is %s, and the outage says so', async (cause, spoil) => {
    const server = await startRedis();
    const [caller, watcher] = [await openLayer(server.url), await openLayer(server.url)];
    await spoil(server.admin);
    expect(await caller.store.decide(await claimsOf(limit('a')))).toBe(NOT_RUN);
    expect(caller.context.outages()).toMatchObject([{ shard: 'redis', cause }]);
    expect(watcher.context.outages()).toEqual([]);
    expect(await watcher.context.checkHealth()).toMatchObject([{ cause }]);
    server.freeze();
    await until(() => caller.context.outages()[0].cause === 'silent');
  });

  it('lets a recovery listener send before anyone else', async () => {
    const server = await startRedis();
    const { store } = await openLayer(server.url);
    const claims = await claimsOf(limit('a'));
    const sent = [];
    store.onRecovery(() => sent.push(store.decide(claims)));
    await server.kill();
    await store.decide(claims);
    await server.restart();
    const first = await until(async () => {
      const answer = await store.decide(claims);
      return !(answer instanceof NoAnswer) && answer;
    });
    expect(await Promise.all([...sent, first])).toMatchObject([
      [{ remaining: 4 }],
      [{ remaining: 3 }],
    ]);
  });
});
