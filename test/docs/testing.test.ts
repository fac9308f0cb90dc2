// The examples of docs/testing.md.
import { Injectable } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import RedisMock from 'ioredis-mock';
import { RateLimit, RateLimitException, RateLimitModule } from 'nestjs-ratelimit';
import { fakeClock, startContext } from '../support/apps.js';
import { onEveryStore } from '../support/stores.js';

@Injectable()
class SmsService {
  @RateLimit({ key: '#phone', max: 1, window: '1m' })
  async send(phone: string) {}
}

it('sends one code a minute', async () => {
  let now = Date.now();
  const module = await Test.createTestingModule({
    imports: [RateLimitModule.forRoot({ clock: () => now })],
    providers: [SmsService],
  }).compile();
  const sms = module.get(SmsService);

  await sms.send('555-0100');
  await expect(sms.send('555-0100')).rejects.toThrow(RateLimitException);
  now += 60_000;
  await sms.send('555-0100');
  await module.close();
});

onEveryStore((store) => {
  it('follows the same clock', async () => {
    const clock = fakeClock();
    const { limiter } = await startContext({ ...store(), clock });
    const call = async () => (await limiter.consume({ name: 'a', max: 1, window: '1m' })).allowed;
    expect([await call(), await call()]).toEqual([true, false]);
    clock.advance(60_000);
    expect(await call()).toBe(true);
  });
});

it('runs the scripts on ioredis-mock, or switches all limits off', async () => {
  const onMock = RateLimitModule.forRoot({ redis: new RedisMock(), prefix: 'test-1' });
  const switchedOff = RateLimitModule.forRoot({ enabled: false });

  const secondCalls = [];
  for (const limits of [onMock, switchedOff]) {
    const module = await Test.createTestingModule({
      imports: [limits],
      providers: [SmsService],
    }).compile();
    const send = () => module.get(SmsService).send('555-0100');
    secondCalls.push(
      await send()
        .then(send)
        .then(
          () => 'sent',
          (error) => error.decision.degraded,
        ),
    );
    await module.close();
  }
  expect(secondCalls).toEqual([false, 'sent']);
});

it('needs the policies for a call by name, even with limits switched off', async () => {
  const search = { name: 'search', key: 'ann' };
  const policies = { search: { max: 0, window: '1m' } };
  const without = await startContext({ enabled: false });
  await expect(without.limiter.consume(search)).rejects.toThrow(/declare it under policies/);
  const { limiter } = await startContext({ enabled: false, policies });
  expect((await limiter.consume(search)).allowed).toBe(true);
});
