import {
  createParamDecorator,
  type ExecutionContext,
  Headers,
  Req,
  Sse,
  UseFilters,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { requireInternal } from './check.js';

const ENHANCER_KEYS = {
  guards: '__guards__',
  interceptors: '__interceptors__',
  filters: '__exceptionFilters__',
};
const PARAMETERS = '__routeArguments__';
const CUSTOM_PARAMETER = '__customRouteArgs__';
const REQUEST_PARAMETER = 0;
const HEADERS_PARAMETER = 6;

export type EnhancerKind = keyof typeof ENHANCER_KEYS;

/** Nest's records of a handler's parameter decorators, by `<kind>:<index>`. */
export type ParameterRecords = Record<string, { index: number; pipes: []; factory?: unknown }>;

/** Gives the enhancers that are bound to a class or a method, in Nest's order. */
export function enhancersOf(kind: EnhancerKind, target: object): unknown[] {
  return (Reflect.getMetadata(ENHANCER_KEYS[kind], target) ?? []) as unknown[];
}

/** Binds an enhancer once. Nest's own decorators can only append, and would bind it again. */
export function bindEnhancer(
  kind: EnhancerKind,
  target: object,
  enhancer: unknown,
  place: 'first' | 'last',
): void {
  const others = enhancersOf(kind, target).filter((other) => other !== enhancer);
  const all = place === 'first' ? [enhancer, ...others] : [...others, enhancer];
  Reflect.defineMetadata(ENHANCER_KEYS[kind], all, target);
}

export function isEventStream(handler: object): boolean {
  return Reflect.getMetadata('__sse__', handler) === true;
}

export function parameterRecordsOf(type: object, name: string): ParameterRecords {
  return (Reflect.getMetadata(PARAMETERS, type, name) ?? {}) as ParameterRecords;
}

export function setParameterRecords(type: object, name: string, records: ParameterRecords): void {
  // Nest passes a transport's default arguments only if the metadata is absent.
  const isEmpty = Object.keys(records).length === 0;
  Reflect.defineMetadata(PARAMETERS, isEmpty ? undefined : records, type, name);
}

/** Makes the record of `@Req()`, whose value pipes do not see. */
export function requestParameter(index: number): ParameterRecords {
  return { [`${REQUEST_PARAMETER}:${index}`]: { index, pipes: [] } };
}

/** Makes the record of a custom parameter decorator. */
export function customParameter(
  index: number,
  read: (context: ExecutionContext) => unknown,
): ParameterRecords {
  const factory = (_data: unknown, context: ExecutionContext): unknown => read(context);
  return { [`rateLimit${CUSTOM_PARAMETER}:${index}`]: { index, factory, pipes: [] } };
}

/** Tells whether a parameter of an HTTP handler has `@Headers()`. */
export function isHeadersParameter(records: ParameterRecords, index: number): boolean {
  return `${HEADERS_PARAMETER}:${index}` in records;
}

/** Applies Nest's public decorators to a class, and stops the boot unless we read what they wrote. */
export function checkMetadata(): void {
  class Probe {}
  const descriptor = { value: (): void => {} };
  const enhancer = { canActivate: () => true, intercept: () => undefined, catch: () => undefined };
  const decorators = { guards: UseGuards, interceptors: UseInterceptors, filters: UseFilters };
  for (const kind of ['guards', 'interceptors', 'filters'] as const) {
    decorators[kind](enhancer as never)(Probe.prototype, 'handler', descriptor);
    requireInternal(enhancersOf(kind, descriptor.value)[0] === enhancer, `metadata of ${kind}`);
  }
  Sse()(Probe.prototype, 'handler', descriptor);
  requireInternal(isEventStream(descriptor.value), 'metadata of @Sse');

  Req()(Probe.prototype, 'handler', 0);
  Headers()(Probe.prototype, 'handler', 1);
  createParamDecorator(() => undefined)()(Probe.prototype, 'handler', 2);
  const records = parameterRecordsOf(Probe, 'handler');
  const custom = Object.keys(records).find((key) => key.endsWith(`${CUSTOM_PARAMETER}:2`));
  requireInternal(
    records[`${REQUEST_PARAMETER}:0`]?.index === 0 &&
      isHeadersParameter(records, 1) &&
      typeof records[custom ?? '']?.factory === 'function',
    'metadata of parameter decorators',
  );
}
