import { setTimeout as sleep } from 'node:timers/promises';
import { RateLimit, RateLimitException } from 'nestjs-ratelimit';
import { startContext } from '../../support/apps.js';

class Partner {
  @RateLimit({ max: 1, window: '1h' })
  async call() {}
}

test.each<[string, () => object]>([
  ['a value', () => ({ useValue: new Partner() })],
  ['a resolved promise', () => ({ useValue: Promise.resolve(new Partner()) })],
  ['a promise that resolves late', () => ({ useValue: sleep(200, new Partner()) })],
  ['a factory', () => ({ useFactory: () => new Partner() })],
  ['a slow factory', () => ({ useFactory: () => sleep(200, new Partner()) })],
])('the instance of %s is limited', async (_name, provider) => {
  const consumer = {
    provide: 'consumer',
    inject: [Partner],
    useFactory: (partner) => ({ partner }),
  };
  const providers: any[] = [{ provide: Partner, ...provider() }, consumer];
  const { partner } = (await startContext({}, { providers })).app.get('consumer');
  await partner.call();
  await expect(partner.call()).rejects.toThrow(RateLimitException);
});
