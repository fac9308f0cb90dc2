// The examples of docs/testing.md.
import { Injectable } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import RedisMock from 'ioredis-mock';
import { RateLimit, RateLimitException, RateLimitModule } from 'nestjs-ratelimit';
import { onEveryStore } from '../support/stores.js';

@Injectable()
class SmsService {
  @RateLimit({ key: '#phone', max: 1, window: '1m' })
  async send(phone: string) {}
}

onEveryStore((store) => {
  it('sends one code a minute', async () => {
    let now = Date.now();
    const module = await Test.createTestingModule({
      imports: [RateLimitModule.forRoot({ ...store(), clock: () => now })],
      providers: [SmsService],
    }).compile();
    const sms = module.get(SmsService);

    await sms.send('555-0100');
    await expect(sms.send('555-0100')).rejects.toThrow(RateLimitException);
    now += 60_000;
    await sms.send('555-0100');
    await module.close();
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
