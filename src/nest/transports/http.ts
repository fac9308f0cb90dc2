import type { ArgumentsHost } from '@nestjs/common';
import { isRoute } from '../internals/handler-metadata.js';
import { responseSignal } from './hang-up.js';
import { type HttpResponse, rawOf, removeHeader, setHeader } from './response/response.js';
import {
  CALL,
  type Carrier,
  type HttpRequest,
  REQUEST_PARTS,
  type Transport,
} from './transport.js';

interface RoutedRequest extends HttpRequest, Carrier {
  /** Express keeps the matched route here. */
  readonly route?: { readonly path: unknown };
  /** Fastify keeps the matched route here. */
  readonly routeOptions?: { readonly url?: string };
}

/** A route may have set these headers for the body that it meant to send. */
const BODY_HEADERS = ['content-disposition', 'content-encoding', 'content-length'];

function requestOf(host: ArgumentsHost): RoutedRequest {
  return host.getArgByIndex<RoutedRequest>(0);
}

function responseOf(host: ArgumentsHost): HttpResponse {
  return host.getArgByIndex<HttpResponse>(1);
}

/** Fills the matched route with its decoded parameters, so all spellings of a URL are one key. */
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

export function callOfRequest(request: unknown): object | undefined {
  return (request as Carrier)[CALL];
}

/** Tells whether the body is multipart and has yet to be parsed, which an interceptor does. */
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
  handles: isRoute,
  hasEnhancers: () => true,
  keep: (host, call) => void (requestOf(host)[CALL] = call),
  callOf: (host) => requestOf(host)[CALL],
  request: requestOf,
  read: (part, context) =>
    part === 'path' ? pathOf(requestOf(context)) : requestOf(context)[part],
  response: responseOf,
  hangUpSignal: (host) => responseSignal(responseOf(host)),
  refuse(exception, host) {
    const response = responseOf(host);
    const raw = rawOf(response);
    // Ending a response that has begun would pass its partial body off as whole.
    if (raw.headersSent) return void (raw.writableEnded || raw.destroy());
    const body = JSON.stringify(exception.getResponse());
    for (const name of BODY_HEADERS) if (response.hasHeader(name)) removeHeader(response, name);
    setHeader(response, 'content-type', 'application/json; charset=utf-8');
    if ('raw' in response) return void response.status(exception.getStatus()).send(body);
    // Express's `send` would add an ETag, which a response that is never stored has no use for.
    raw.statusCode = exception.getStatus();
    raw.end(body);
  },
};
