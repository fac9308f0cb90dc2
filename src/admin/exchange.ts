import { HttpException, HttpStatus } from '@nestjs/common';
import {
  BadInputError,
  quote,
  RateLimitConfigError,
  StoreUnavailableError,
} from '../core/input/errors.js';
import { type HttpResponse, setHeader } from '../nest/transports/response/response.js';
import type { HttpRequest } from '../nest/transports/transport.js';

export interface AdminRequest extends HttpRequest {
  /** This comes from `X-Forwarded-Host` if the app trusts its proxy. Fastify 4 includes the port. */
  readonly hostname?: string;
}

export type AdminResponse = HttpResponse & {
  status(code: number): { send(body: string): unknown };
};

const HEADERS = Object.entries({
  'Content-Security-Policy':
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " +
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
    "require-trusted-types-for 'script'",
  'Cache-Control': 'no-store',
  'Cross-Origin-Resource-Policy': 'same-origin',
  // Under 'no-referrer', some browsers send the page's own changes with `Origin: null`.
  'Referrer-Policy': 'same-origin',
  'X-Content-Type-Options': 'nosniff',
});

export function send(response: AdminResponse, status: number, type: string, body: string): void {
  for (const [name, value] of HEADERS) setHeader(response, name, value);
  setHeader(response, 'Content-Type', `${type}; charset=utf-8`);
  response.status(status).send(body);
}

/** Browsers set both headers themselves. A request with neither comes from a tool, such as curl. */
function isSameOrigin({ headers = {}, hostname }: AdminRequest): boolean {
  const { origin, host, 'sec-fetch-site': site, 'x-forwarded-host': forwarded } = headers;
  if (site !== undefined) return site === 'same-origin' || site === 'none';
  if (origin === undefined) return true;
  if (!URL.canParse(origin)) return false;
  const from = new URL(origin);
  if (from.host === host?.toLowerCase()) return true;
  const proxyIsTrusted = hostname === from.hostname || hostname === from.host;
  return proxyIsTrusted && from.host === String(forwarded).split(',')[0]!.trim();
}

function statusOf(error: unknown): number {
  if (error instanceof HttpException) return error.getStatus();
  if (error instanceof StoreUnavailableError) return HttpStatus.SERVICE_UNAVAILABLE;
  if (error instanceof BadInputError || error instanceof RateLimitConfigError) {
    return HttpStatus.BAD_REQUEST;
  }
  throw error;
}

/** Answers a JSON route. Its own errors go out here too, so the app's filters do not reshape them. */
export async function answer(
  request: AdminRequest,
  response: AdminResponse,
  work: () => Promise<object>,
): Promise<void> {
  let statusCode = HttpStatus.OK;
  let body: object;
  try {
    if (!isSameOrigin(request)) {
      throw new HttpException(
        'Requests from other origins are refused. If this is the page itself behind a proxy, ' +
          'serve it over HTTPS, or have the proxy pass on the Host header.',
        HttpStatus.FORBIDDEN,
      );
    }
    body = await work();
  } catch (error) {
    statusCode = statusOf(error);
    body = { statusCode, message: (error as Error).message };
  }
  send(response, statusCode, 'application/json', JSON.stringify(body));
}

/** Names the author of a request, for the log. */
function authorOf({ user, ip }: AdminRequest): string {
  const { id, sub, username, email } = (user ?? {}) as Record<string, unknown>;
  const name = typeof user === 'string' ? user : (username ?? email ?? id ?? sub);
  return `${name === undefined ? 'an operator' : quote(name)} at ${quote(ip)}`;
}

/** Answers a route that takes a body. The body must be JSON, which no HTML form can send. */
export function answerPost(
  request: AdminRequest,
  response: AdminResponse,
  work: (body: Record<string, unknown>, author: string) => Promise<object>,
): Promise<void> {
  return answer(request, response, () => {
    const { headers, body } = request;
    if (!/^application\/json\s*(;|$)/i.test(headers?.['content-type'] ?? '')) {
      throw new HttpException(
        'Send JSON, with the header Content-Type: application/json.',
        HttpStatus.UNSUPPORTED_MEDIA_TYPE,
      );
    }
    if (body === undefined) {
      throw new BadInputError(
        'No JSON body arrived. Send one, and if the app sets bodyParser: false, give this path ' +
          'a JSON parser.',
      );
    }
    return work(body as Record<string, unknown>, authorOf(request));
  });
}
