import { Controller, Get } from '@nestjs/common';
import { Query, ResolveField, Resolver } from '@nestjs/graphql';
import { GrpcStreamCall, GrpcStreamMethod, MessagePattern } from '@nestjs/microservices';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { RateLimit } from 'nestjs-ratelimit';
import { startContext } from '../../support/apps.js';

const ONCE = { max: 1, window: '1m' };

describe('a rule that cannot be enforced stops the boot', () => {
  test.each([
    ['$ip', MessagePattern('job'), 'a message handler'],
    ['$headers.x-api-key', MessagePattern('job'), 'a message handler'],
    ['$body.id', GrpcStreamMethod(), 'a gRPC method that takes a stream'],
    ['$body.id', GrpcStreamCall(), 'a gRPC method that takes a stream'],
  ])('%s on a microservice (%#)', async (key, Handler, place) => {
    @Controller()
    class Jobs {
      @Handler @RateLimit({ key, ...ONCE }) run() {}
    }
    await expect(startContext({}, { controllers: [Jobs] })).rejects.toThrow(
      `Jobs.run: ${key.split('.')[0]} cannot be read in ${place}. Use $user`,
    );
  });

  test('$params on a gateway', async () => {
    @WebSocketGateway()
    class Chat {
      @SubscribeMessage('say') @RateLimit({ key: '$params.id', ...ONCE }) say() {}
    }
    await expect(startContext({}, { providers: [Chat] })).rejects.toThrow(
      'Chat.say: $params cannot be read in a gateway',
    );
  });

  test("a gateway's connection hook", async () => {
    @WebSocketGateway()
    class Chat {
      @RateLimit(ONCE) async handleConnection() {}
    }
    await expect(startContext({}, { providers: [Chat] })).rejects.toThrow(
      /Chat.handleConnection: .* RateLimiter.consume/,
    );
  });

  test('a class rule on a resolver that has only field resolvers', async () => {
    @Resolver('Book')
    @RateLimit(ONCE)
    class Books {
      @ResolveField() title() {}
    }
    await expect(startContext({}, { providers: [Books] })).rejects.toThrow(
      /Books: .* Put it on the methods/,
    );
  });

  test.each([MessagePattern('job'), Query('job')])(
    'a method on two transports (%#)',
    async (Handler) => {
      @Controller()
      class Jobs {
        @Get() @Handler @RateLimit(ONCE) run() {}
      }
      await expect(startContext({}, { controllers: [Jobs] })).rejects.toThrow(
        'Jobs.run: it is a handler on two transports',
      );
    },
  );
});
