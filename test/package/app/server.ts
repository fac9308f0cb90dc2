// The smallest app on Redis. It needs no optional package, and prints its URL.
import { Controller, Get, Module, Query } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { RateLimit, RateLimitModule } from 'nestjs-ratelimit';

@Controller()
class AppController {
  @Get()
  @RateLimit({ key: '#key', max: process.env.MAX, window: '1h' })
  hello(@Query('key') key: string) {
    return key;
  }
}

@Module({
  imports: [RateLimitModule.forRoot({ redis: process.env.REDIS_URL, timeout: '10s' })],
  controllers: [AppController],
})
class AppModule {}

async function main() {
  const app = await NestFactory.create(AppModule, { logger: ['error'] });
  await app.listen(0, '127.0.0.1');
  console.log(await app.getUrl());
}

void main();
