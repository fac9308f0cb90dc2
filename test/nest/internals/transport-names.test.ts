import { jest } from '@jest/globals';
import { Controller } from '@nestjs/common';
import { BaseExceptionFilterContext } from '@nestjs/core/exceptions/base-exception-filter-context.js';
import { Query, Resolver } from '@nestjs/graphql';
import { MessagePattern, ServerKafka, ServerRMQ } from '@nestjs/microservices';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { WsParamtype } from '@nestjs/websockets/enums/ws-paramtype.enum.js';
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

  test("the number of a gateway's parameter", async () => {
    afterTest(() => Object.assign(WsParamtype, { PAYLOAD: 3 }));
    Object.assign(WsParamtype, { PAYLOAD: 99 });
    const providers = [hostWith(WebSocketGateway(), SubscribeMessage('a'))];
    await expect(startContext({}, { providers })).rejects.toThrow('@ConnectedSocket');
  });

  test.each<[string, string, () => any]>([
    ['ServerKafka', 'consumer', () => new ServerKafka({})],
    ['ServerRMQ', 'options', () => new ServerRMQ({})],
  ])('the field %s.%s', async (name, field, create) => {
    await startContext({}, { controllers: [hostWith(Controller(), MessagePattern('a'))] });
    const server = create();
    delete server[field];
    expect(() => server.listen(() => {})).toThrow(`${name}.${field}`);
  });

  test('a method of a microservice server', async () => {
    const { handleMessage } = ServerRMQ.prototype;
    afterTest(() => Object.assign(ServerRMQ.prototype, { handleMessage }));
    delete ServerRMQ.prototype.handleMessage;
    const controllers = [hostWith(Controller(), MessagePattern('a'))];
    await expect(startContext({}, { controllers })).rejects.toThrow('ServerRMQ.handleMessage');
  });
});
