import { NestFactory } from '@nestjs/core';
import { Body, Controller, Module, Post } from '@nestjs/common';
import { RateLimit, RateLimitModule } from 'nestjs-ratelimit';

@Controller()
class SmsController {
  @Post('sms')
  @RateLimit({ key: '#dto.phone', max: 1, window: '1m' })
  send(@Body() dto: { phone: string }) {}
}

@Module({
  imports: [RateLimitModule.forRoot()], // or forRoot({ redis: 'redis://localhost' })
  controllers: [SmsController],
})
class AppModule {}

it('gets from the first screen of the README to a 429', async () => {
  const app = await NestFactory.create(AppModule, { logger: false });
  await app.listen(0, '127.0.0.1');
  const url = `${await app.getUrl()}/sms`;
  const send = () => fetch(url, { method: 'POST', body: new URLSearchParams({ phone: '1' }) });
  const answers = [(await send()).status, await (await send()).json()];
  await app.close();
  expect(answers).toEqual([201, expect.objectContaining({ statusCode: 429, retryAfter: 60 })]);
});
