// One consumer that every broker's suite serves.
import { Catch, Controller, Inject, Injectable, type Type, UseFilters } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Ctx, EventPattern, MessagePattern, Payload } from '@nestjs/microservices';
import { RateLimit, RateLimiter, type RateLimitModuleOptions } from 'nestjs-ratelimit';
import { afterTest, fakeClock, rootModule } from '../../../support/apps.js';

const ONCE = { max: 1, window: '1m' } as const;

export interface ConsumerSetup {
  /** Runs at the end of each handler, with the message's context. */
  done?(context: any): void;
  /** Becomes the consumer's catch-all filter. */
  filter?(error: any, context: any): unknown;
  hybrid?: boolean;
  /** These are served in the place of the consumer. */
  controllers?: Type[];
  options?: RateLimitModuleOptions;
  /** Runs before the server listens. */
  prepare?(limiter: RateLimiter): Promise<unknown>;
}

/** Each payload is `{ to, id }`, where `to` is the key. */
export async function startConsumer(server: any, setup: ConsumerSetup = {}) {
  const { done, filter, hybrid, controllers, options } = setup;
  const handled: unknown[] = [];
  const handle = (payload, context) => {
    handled.push(payload.id);
    done?.(context);
    return 'ok';
  };

  @Injectable()
  class Partner {
    @RateLimit({ name: 'partner', ...ONCE }) async call() {}
  }

  @Catch()
  class CatchAll {
    catch = (error, host) => filter(error, host.getArgByIndex(1));
  }

  @Controller()
  @UseFilters(...(filter ? [new CatchAll()] : []))
  class Consumer {
    constructor(@Inject(Partner) private readonly partner: Partner) {}

    @EventPattern('drop')
    @RateLimit({ name: 'drop', key: '$body.to', ...ONCE, drop: true })
    drop(@Payload() payload, @Ctx() context) {
      handle(payload, context);
    }

    @EventPattern('brief')
    @RateLimit({ name: 'brief', key: '#payload.to', cost: (p) => p.cost ?? 1, ...ONCE, wait: '1s' })
    brief(@Payload() payload, @Ctx() context) {
      handle(payload, context);
    }

    @EventPattern('patient')
    @RateLimit({ name: 'patient', ...ONCE, wait: '10h' })
    patient(@Payload() payload, @Ctx() context) {
      handle(payload, context);
    }

    @EventPattern('relay')
    async relay(@Payload() payload, @Ctx() context) {
      if (payload.early) done?.(context);
      await this.partner.call();
      handle(payload, payload.early ? undefined : context);
    }

    @MessagePattern('ask')
    @RateLimit({ name: 'ask', ...ONCE })
    ask(@Payload() payload, @Ctx() context) {
      return handle(payload, context);
    }
  }

  const [clock, seen, errors] = [fakeClock(), { depth: 0, refusals: 0 }, [] as string[]];
  const onEvent = (event) => {
    if (event.type === 'queue') seen.depth = event.depth;
    if (event.type === 'decision' && !event.decision.allowed) seen.refusals++;
  };
  const logger = { log() {}, warn() {}, error: (line) => errors.push(String(line)) };
  const module = rootModule(
    { clock, onEvent, ...options },
    { controllers: controllers ?? [Consumer], providers: [Partner] },
  );
  const settings = { logger, abortOnError: false };
  const app: any = hybrid
    ? await NestFactory.create(module, settings)
    : await NestFactory.createMicroservice(module, { ...server, ...settings });
  let closing: Promise<void>;
  const close = () => (closing ??= app.close());
  afterTest(close);
  const limiter: RateLimiter = app.get(RateLimiter);
  await setup.prepare?.(limiter);
  if (hybrid) await app.connectMicroservice(server).listen();
  await (hybrid ? app.init() : app.listen());

  /** Sums the counts in the error log. */
  const lost = () =>
    errors.reduce((sum, line) => sum + Number(/^(\d+) events? \w+ lost/.exec(line)?.[1] ?? 0), 0);
  return { limiter, handled, clock, seen, errors, lost, close };
}

export const range = (count: number) => Array.from({ length: count }, (_, i) => i);
