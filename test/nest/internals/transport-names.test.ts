import { jest } from '@jest/globals';
import { Controller } from '@nestjs/common';
import { BaseExceptionFilterContext } from '@nestjs/core/exceptions/base-exception-filter-context.js';
import { Query, Resolver } from '@nestjs/graphql';
import { MessagePattern, ServerRMQ } from '@nestjs/microservices';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { afterTest, startContext } from '../../support/apps.js';

function hostWith(Host: ClassDecorator, Handler: MethodDecorator) {
  @Host
  class Handlers {
    @Handler run() {}
  }
  return Handlers;
}

describe('the boot stops if Nest changes', () => {
  test.each([
    ['microservices:handler_type', Controller(), MessagePattern('a'), 'patterns'],
    ['microservices:pattern', Controller(), MessagePattern('a'), 'patterns'],
    ['websockets:is_gateway', WebSocketGateway(), SubscribeMessage('a'), '@WebSocketGateway'],
    ['message', WebSocketGateway(), SubscribeMessage('a'), '@SubscribeMessage'],
    ['graphql:resolver_type', Resolver() as ClassDecorator, Query('a'), 'resolvers'],
  ])('the metadata key %s', async (key, Host, Handler, name) => {
    const type = hostWith(Host, Handler);
    await startContext({}, { providers: [type] });
    for (const target of [type, type.prototype.run]) Reflect.deleteMetadata(key, target);
    await expect(startContext({}, { providers: [type] })).rejects.toThrow(`metadata of ${name}`);
  });

  test('the records of exception filters', async () => {
    const binder = jest.spyOn(BaseExceptionFilterContext.prototype, 'createConcreteContext');
    afterTest(() => binder.mockRestore());
    binder.mockReturnValue([]);
    await expect(startContext()).rejects.toThrow('way of binding exception filters');
  });

  test('a method of a microservice server', async () => {
    const { handleMessage } = ServerRMQ.prototype;
    afterTest(() => Object.assign(ServerRMQ.prototype, { handleMessage }));
    delete ServerRMQ.prototype.handleMessage;
    const controllers = [hostWith(Controller(), MessagePattern('a'))];
    await expect(startContext({}, { controllers })).rejects.toThrow('ServerRMQ.handleMessage');
  });
});
