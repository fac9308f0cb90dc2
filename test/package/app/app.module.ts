import { randomUUID } from 'node:crypto';
import { ApolloDriver } from '@nestjs/apollo';
import { Module } from '@nestjs/common';
import { GraphQLModule } from '@nestjs/graphql';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { Redis } from 'ioredis';
import { RateLimitModule } from 'nestjs-ratelimit';
import { RateLimitAdminModule } from 'nestjs-ratelimit/admin';
import { otelMetrics } from 'nestjs-ratelimit/otel';
import {
  ClassService,
  FactoryService,
  Gateway,
  HttpController,
  ItemResolver,
  MessageController,
  PromisedService,
  ScopedController,
  ScopedService,
  UserGuard,
  ValueService,
} from './features.js';

class Reader extends MetricReader {
  protected async onShutdown() {}
  protected async onForceFlush() {}
}

export const metricReader: MetricReader = new Reader();
const meter = new MeterProvider({ readers: [metricReader] }).getMeter('app');

@Module({
  providers: [{ provide: Redis, useFactory: () => new Redis(process.env.REDIS_URL!) }],
  exports: [Redis],
})
class RedisModule {}

@Module({
  imports: [
    RateLimitModule.forRootAsync({
      imports: [RedisModule],
      inject: [Redis],
      useFactory: async (redis: Redis) => ({
        redis,
        prefix: randomUUID(),
        timeout: '10s',
        whenRedisFails: 'deny',
        onEvent: otelMetrics(meter),
        global: [{ name: 'api', max: 1000, window: '1h' }],
      }),
    }),
    RateLimitAdminModule.register({ path: 'admin', guards: [UserGuard] }),
    GraphQLModule.forRoot({ driver: ApolloDriver, autoSchemaFile: true }),
  ],
  controllers: [HttpController, ScopedController, MessageController],
  providers: [
    ClassService,
    ScopedService,
    { provide: FactoryService, useFactory: async () => new FactoryService() },
    { provide: ValueService, useValue: new ValueService() },
    { provide: PromisedService, useValue: Promise.resolve(new PromisedService()) },
    Gateway,
    ItemResolver,
  ],
})
export class AppModule {}
