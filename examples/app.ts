import { Body, Controller, Get, Module, Post, Query, UnauthorizedException } from '@nestjs/common';
import { RateLimit, RateLimitModule } from 'nestjs-ratelimit';

interface SendCodeDto {
  phone: string;
}

interface LoginDto {
  email: string;
  password: string;
}

@Controller()
export class AppController {
  @Get('hello')
  @RateLimit({ max: 5, window: '10s' })
  hello(): string {
    return 'Hello';
  }

  @Post('sms')
  @RateLimit(
    { name: 'sms-minute', key: '#dto.phone', max: 1, window: '1m' },
    { name: 'sms-day', key: '#dto.phone', max: 5, window: '1d' },
  )
  sendCode(@Body() dto: SendCodeDto): { sentTo: string } {
    return { sentTo: dto.phone };
  }

  @Post('login')
  @RateLimit({
    name: 'login',
    key: '$body.email',
    max: 5,
    window: '15m',
    count: 'failures',
    block: '1h',
  })
  login(@Body() dto: LoginDto): { welcome: string } {
    if (dto.password !== 'open sesame') throw new UnauthorizedException();
    return { welcome: dto.email };
  }

  @Get('search')
  @RateLimit('search', 'search-trial')
  search(@Query('q') query = ''): string[] {
    return [query];
  }
}

const redis = process.env.REDIS_URL;

@Module({
  imports: [
    RateLimitModule.forRoot({
      ...(redis && { redis }),
      prefix: 'example',
      policies: {
        search: { key: '$headers.x-api-key', algorithm: 'token-bucket', max: 5, window: '1s' },
        'search-trial': { key: '$headers.x-api-key', max: 20, window: '10s', shadow: true },
      },
    }),
  ],
  controllers: [AppController],
})
export class AppModule {}
