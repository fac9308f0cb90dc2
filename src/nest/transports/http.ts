import type { ArgumentsHost } from '@nestjs/common';
import type { Call } from '../call/call.js';
import {
  CALL,
  type Carrier,
  type HttpRequest,
  type HttpResponse,
  isController,
  rawOf,
  REQUEST_PARTS,
  responseSignal,
  setHeader,
  type Transport,
} from './transport.js';

interface RoutedRequest extends HttpRequest, Carrier {
  /** Express. */
  readonly route?: { readonly path: unknown };
  /** Fastify. */
  readonly routeOptions?: { readonly url?: string };
}

/** Express's response and Fastify's reply. Middleware on Fastify gets neither. */
interface Sender {
  status(code: number): { send(body: string): unknown };
}

function requestOf(host: ArgumentsHost): RoutedRequest {
  return host.getArgByIndex<RoutedRequest>(0);
}

function responseOf(host: ArgumentsHost): HttpResponse {
  return host.getArgByIndex<HttpResponse>(1);
}

/** The matched route with its decoded parameters, so that other spellings of a URL are one key. */
function pathOf({ route, routeOptions, params = {} }: RoutedRequest): string {
  const unplaced = new Map(Object.entries(params));
  const text = (value: unknown): string =>
    [value]
      .flat()
      .map((part) => String(part).replace(/[%/]/g, encodeURIComponent))
      .join('/');
  const path = String(routeOptions?.url ?? route?.path).replace(
    /[:*](\w+)/g,
    (whole, name: string) => {
      const value = unplaced.get(name);
      unplaced.delete(name);
      return value === undefined ? whole : text(value);
    },
  );
  return [path, ...[...unplaced.values()].map(text)].join('/');
}

export function isRequest(value: unknown): boolean {
  const request = value as RoutedRequest | null | undefined;
  return request?.[CALL] !== undefined || (request?.headers !== undefined && 'socket' in request);
}

export function callOfRequest(request: unknown): Call | undefined {
  return (request as Carrier)[CALL];
}

/** Whether the body is of the kind that an interceptor parses, after the guards. */
export function isUpload(host: ArgumentsHost): boolean {
  const { headers, body } = requestOf(host);
  if (!/^\s*multipart\//i.test(headers?.['content-type'] ?? '')) return false;
  return !body || Object.keys(body).length === 0;
}

export const http: Transport = {
  kind: 'http',
  title: 'an HTTP handler',
  parts: REQUEST_PARTS,
  takesGlobalRules: true,
  needsOwnEnhancers: false,
  handles: (method, type) => Reflect.hasMetadata('path', method) && isController(type),
  hasEnhancers: () => true,
  keep: (host, call) => void (requestOf(host)[CALL] = call),
  callOf: (host) => requestOf(host)[CALL],
  request: requestOf,
  read: (part, context) =>
    part === 'path' ? pathOf(requestOf(context)) : requestOf(context)[part],
  response: responseOf,
  hangUpSignal: (host) => responseSignal(responseOf(host)),
  refuse(exception, host) {
    const response = responseOf(host) as HttpResponse & Partial<Sender>;
    const raw = rawOf(response);
    // Ending it would pass a reply that was cut short off as whole.
    if (raw.headersSent) return void (raw.writableEnded || raw.destroy());
    const body = JSON.stringify(exception.getResponse());
    setHeader(response, 'content-type', 'application/json; charset=utf-8');
    if (response.status) response.status(exception.getStatus()).send(body);
    else raw.writeHead(exception.getStatus()).end(body);
  },
};
