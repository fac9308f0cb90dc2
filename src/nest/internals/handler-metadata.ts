import { Controller, Get, type Type } from '@nestjs/common';
import { requireInternal } from './check.js';
import { type ParameterRecords, parameterRecordsOf } from './metadata.js';

// Nest's decorators mark handlers with these metadata keys. Nest publishes no way to read them.

const CONTROLLER = '__controller__';
const ROUTE_PATH = 'path';

const RESOLVER_NAME = 'graphql:resolver_name';
const RESOLVER_TYPE = 'graphql:resolver_type';
const FIELD_MARKS = ['graphql:resolve_property', 'graphql:resolve_reference'];
const ROOT_TYPES: unknown[] = ['Query', 'Mutation', 'Subscription'];

const GATEWAY = 'websockets:is_gateway';
const GATEWAY_SERVER = 'websockets:is_socket';
const SOCKET_HANDLER = 'websockets:message_mapping';
const SOCKET_EVENT = 'message';

const HANDLER_TYPE = 'microservices:handler_type';
const PATTERNS = 'microservices:pattern';
const TRANSPORT = 'microservices:transport';
/** The values of Nest's `PatternHandler`. */
const [MESSAGE_HANDLER, EVENT_HANDLER] = [1, 2];
/** The value of Nest's `Transport.GRPC`. */
const GRPC = 4;

/** The values of Nest's `GrpcMethodStreamingType`. */
const GRPC_STREAMING = { no_stream: 'none', rx_stream: 'observable', pt_stream: 'call' } as const;

/** The values of Nest's `WsParamtype` and `RpcParamtype`. */
const PARAMETER_KINDS = { socket: 0, payload: 3, metadata: 6, grpcCall: 9 };
type ParameterKind = keyof typeof PARAMETER_KINDS;

function read(key: string, target: object): unknown {
  return Reflect.getMetadata(key, target);
}

export function isController(type: Type): boolean {
  return Reflect.hasMetadata(CONTROLLER, type);
}

export function isRoute(method: object, type: Type): boolean {
  return Reflect.hasMetadata(ROUTE_PATH, method) && isController(type);
}

export function isFieldResolver(method: object): boolean {
  return FIELD_MARKS.some((mark) => read(mark, method));
}

export function isRootResolver(method: object, type: Type): boolean {
  return ROOT_TYPES.includes(read(RESOLVER_TYPE, method) ?? read(RESOLVER_TYPE, type));
}

export function isGateway(type: Type): boolean {
  return Reflect.hasMetadata(GATEWAY, type);
}

export function isSocketHandler(method: object, type: Type): boolean {
  return Reflect.hasMetadata(SOCKET_HANDLER, method) && isGateway(type);
}

/** The event that a gateway's handler subscribes to. */
export function socketEventOf(method: object): unknown {
  return read(SOCKET_EVENT, method);
}

/** Does what `@WebSocketServer()` does, without loading its package. */
export function markAsServerProperty(prototype: object, name: string): void {
  Reflect.defineMetadata(GATEWAY_SERVER, true, prototype, name);
}

/** Whether a microservice serves this method, by any transporter. */
export function isMessageHandler(method: object, type: Type): boolean {
  return Reflect.hasMetadata(HANDLER_TYPE, method) && isController(type);
}

/** Marks `target` as a handler of the same messages as `method`, if that handles any. */
export function copyMessageMetadata(method: object, target: object): void {
  for (const key of Reflect.getMetadataKeys(method) as unknown[]) {
    if (isKeyOf('microservices', key)) Reflect.defineMetadata(key, read(key, method), target);
  }
}

export function isEventHandler(method: object): boolean {
  return read(HANDLER_TYPE, method) === EVENT_HANDLER;
}

export function isGrpcMethod(method: object): boolean {
  return read(TRANSPORT, method) === GRPC;
}

export function patternsOf(method: object): readonly unknown[] {
  return (read(PATTERNS, method) as unknown[] | undefined) ?? [];
}

export function patternOf(method: object): unknown {
  return patternsOf(method)[0];
}

/** The form in which a gRPC method gets a stream of requests. Undefined for other methods. */
export function grpcStreamingOf(method: object): 'none' | 'observable' | 'call' | undefined {
  const pattern = patternOf(method) as { streaming?: keyof typeof GRPC_STREAMING } | undefined;
  return pattern?.streaming && GRPC_STREAMING[pattern.streaming];
}

/** Makes the records by which Nest passes these values to a handler, in this order. */
export function parametersFor(...kinds: ParameterKind[]): ParameterRecords {
  const records: ParameterRecords = {};
  kinds.forEach(
    (kind, index) => (records[`${PARAMETER_KINDS[kind]}:${index}`] = { index, pipes: [] }),
  );
  return records;
}

/** Checks the numbers of `parametersFor` against Nest's own decorators, which `names` lists. */
export function checkParameterKinds(
  decorators: Partial<Record<ParameterKind, ParameterDecorator>>,
  names: string,
): void {
  class Probe {}
  Object.values(decorators).forEach((decorate, i) => decorate(Probe.prototype, 'handler', i));
  const written = parameterRecordsOf(Probe, 'handler');
  const expected = parametersFor(...(Object.keys(decorators) as ParameterKind[]));
  const isKnown = Object.keys(expected).every((key) => key in written);
  requireInternal(isKnown, `metadata of ${names}`);
}

/** Checks the keys of HTTP routes against Nest's own decorators. */
export function checkRouteMetadata(): void {
  @Controller()
  class Probe {
    @Get() route(this: void): void {}
  }
  requireInternal(isRoute(Probe.prototype.route, Probe), 'metadata of @Controller and @Get');
}

function isKeyOf(packageName: string, key: unknown): key is string {
  return typeof key === 'string' && key.startsWith(`${packageName}:`);
}

function hasKeyOf(packageName: string, target: object): boolean {
  return Reflect.getMetadataKeys(target).some((key) => isKeyOf(packageName, key));
}

/**
 * Checks the keys of Nest's optional packages, without loading the packages. Each decorator writes
 * several keys, so a method that has any of them must have all those that are read here.
 */
export function checkHandlerMetadata(method: object, type: Type): void {
  if (hasKeyOf('websockets', type)) {
    requireInternal(isGateway(type), 'metadata of @WebSocketGateway');
  }
  if (isGateway(type) && hasKeyOf('websockets', method)) {
    const isKnown = isSocketHandler(method, type) && Reflect.hasMetadata(SOCKET_EVENT, method);
    requireInternal(isKnown, 'metadata of @SubscribeMessage');
  }
  if (hasKeyOf('microservices', method)) {
    const handlerType = read(HANDLER_TYPE, method);
    const isKnown = handlerType === MESSAGE_HANDLER || handlerType === EVENT_HANDLER;
    requireInternal(isKnown && Array.isArray(read(PATTERNS, method)), 'metadata of patterns');
  }
  if (Reflect.hasMetadata(RESOLVER_NAME, method)) {
    const isKnown = isFieldResolver(method) || Reflect.hasMetadata(RESOLVER_TYPE, method);
    requireInternal(isKnown, 'metadata of resolvers');
  }
}
