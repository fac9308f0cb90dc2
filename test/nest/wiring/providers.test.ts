import { PassThrough } from 'node:stream';
import { Injectable, Scope } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { RateLimit, RateLimitException, RateLimitModule } from 'nestjs-ratelimit';
import { firstValueFrom, lastValueFrom, Observable, of, Subject, toArray } from 'rxjs';
import { afterTest, startContext } from '../../support/apps.js';
import { until } from '../../support/redis.js';
import { gate, onBothStores } from '../../support/stores.js';

const once = { key: '#id', max: 1, window: '1m' };

class Partner {
  @RateLimit(once)
  async fetch(id: string) {
    return id;
  }
}

async function expectLimited(call: (id: string) => Promise<unknown>) {
  expect(await call('a')).toBe('a');
  await expect(call('a')).rejects.toThrow(RateLimitException);
  expect(await call('b')).toBe('b');
}

describe('the kind of provider', () => {
  const later = () => new Promise((resolve) => setTimeout(resolve, 20, new Partner()));

  it.each<any>([
    ['class', () => ({ useClass: Partner })],
    ['value', () => ({ useValue: new Partner() })],
    ['factory', () => ({ useFactory: () => new Partner() })],
    ['async factory', () => ({ useFactory: later })],
    ['request-scoped class', () => ({ useClass: Partner, scope: Scope.REQUEST })],
    ['transient class', () => ({ useClass: Partner, scope: Scope.TRANSIENT })],
    ['request-scoped factory', () => ({ useFactory: later, scope: Scope.REQUEST })],
  ])('%s', async (_kind, provider) => {
    const { app } = await startContext({}, { providers: [{ provide: Partner, ...provider() }] });
    await expectLimited(async (id) => (await app.resolve(Partner)).fetch(id));
  });

  it('one that is called while the app is still being built', async () => {
    const useFactory = (partner) => expectLimited((id) => partner.fetch(id)).then(() => 'checked');
    const providers = [
      { provide: 'early', useFactory, inject: [Partner] },
      { provide: Partner, useFactory: later },
    ];
    expect((await startContext({}, { providers })).app.get('early')).toBe('checked');
  });

  it('one in a testing module that is never initialised', async () => {
    const imports = [RateLimitModule.forRoot()];
    const module = await Test.createTestingModule({ imports, providers: [Partner] }).compile();
    afterTest(() => module.close());
    await expectLimited((id) => module.get(Partner).fetch(id));
  });

  it('a subclass, also through super, with a budget of its own', async () => {
    class Retrying extends Partner {
      override fetch(id: string) {
        return super.fetch(id);
      }
    }
    const { app } = await startContext({}, { providers: [Partner, Retrying] });
    await expectLimited((id) => app.get(Retrying).fetch(id));
    await expectLimited((id) => app.get(Partner).fetch(id));
  });

  it('is limited by its own app, and not at all outside one', async () => {
    const apps = [
      await startContext({}, { providers: [Partner] }),
      await startContext({}, { providers: [Partner] }),
    ];
    for (const { app } of apps) await expectLimited((id) => app.get(Partner).fetch(id));
    const unmanaged = new Partner();
    expect([await unmanaged.fetch('a'), await unmanaged.fetch('a')]).toEqual(['a', 'a']);
  });
});

describe('the form of the result', () => {
  @Injectable()
  class Forms {
    calls = 0;
    @RateLimit(once) typed(id: string): Observable<string> {
      this.calls++;
      return of(id);
    }
    @RateLimit(once) inferredObservable(id: string) {
      return of(id);
    }
    @RateLimit(once) inferredPromise(id: string) {
      return Promise.resolve(id);
    }
    @RateLimit(once) async *generated(id: string) {
      yield id;
    }
  }
  const start = async () => (await startContext({}, { providers: [Forms] })).app.get(Forms);

  it.each<any>([
    ['an Observable', (forms, id) => firstValueFrom(forms.typed(id))],
    [
      'an undeclared Observable',
      (forms, id) => firstValueFrom(forms.inferredObservable(id).pipe()),
    ],
    ['an undeclared promise', (forms, id) => forms.inferredPromise(id).then((value) => value)],
    ['an async generator', async (forms, id) => (await forms.generated(id).next()).value],
  ])('%s', async (_form, call) => {
    const forms = await start();
    await expectLimited((id) => call(forms, id));
  });

  it('counts each subscription, and nothing without one', async () => {
    const forms = await start();
    forms.typed('a');
    for (const result of [forms.typed('a'), forms.inferredObservable('a')]) {
      expect(await lastValueFrom(result.pipe(toArray()))).toEqual(['a']);
      await expect(firstValueFrom(result)).rejects.toThrow(RateLimitException);
    }
    expect(forms.calls).toBe(1);
  });

  it('rejects a call without its key, since it has no address', async () => {
    await expect((await start()).inferredPromise(undefined)).rejects.toThrow(/no client address/);
  });
});

describe('a slot lasts as long as the work', () => {
  onBothStores((store) => {
    @Injectable()
    class Worker {
      @RateLimit({ name: 'slot', algorithm: 'concurrency', max: 1 })
      run(work: () => any) {
        return work();
      }
    }
    async function start() {
      const { app, limiter } = await startContext(store(), { providers: [Worker] });
      return {
        worker: app.get(Worker),
        free: async () => (await limiter.peek({ name: 'slot' })).allowed,
      };
    }

    it.each(['resolves', 'rejects'])('a promise that %s', async (end) => {
      const { worker, free } = await start();
      const work = gate();
      const running = worker.run(() =>
        work.pass().then(() => end === 'rejects' && Promise.reject(new Error())),
      );
      await until(() => work.entered);
      expect(await free()).toBe(false);
      work.open();
      await running.catch(() => {});
      expect(await free()).toBe(true);
    });

    it.each(['complete', 'error', 'unsubscribe'])('an Observable, until %s', async (end) => {
      const { worker, free } = await start();
      const source = new Subject();
      const subscription = worker.run(() => source).subscribe({ error() {} });
      await until(() => source.observed);
      source.next(1);
      expect(await free()).toBe(false);
      (end === 'unsubscribe' ? subscription : source)[end]();
      expect(await free()).toBe(true);
    });

    it('a stream', async () => {
      const { worker, free } = await start();
      const stream = await worker.run(async () => new PassThrough());
      expect(await free()).toBe(false);
      stream.end().resume();
      expect(await until(free)).toBe(true);
    });

    it('an async iterator', async () => {
      const { worker, free } = await start();
      const iterator = await worker.run(async function* () {
        yield* [1, 2];
      });
      for await (const item of iterator) expect([item > 0, await free()]).toEqual([true, false]);
      expect(await free()).toBe(true);
    });
  });
});
