import type { ServerResponse } from 'node:http';

interface FastifyReply {
  readonly raw: ServerResponse;
  header(name: string, value: string): unknown;
  getHeader(name: string): ReturnType<ServerResponse['getHeader']>;
  getHeaders(): object;
  hasHeader(name: string): boolean;
  removeHeader(name: string): unknown;
  status(code: number): { send(body: string): unknown };
}

/** Express's response, Fastify's reply or Node's own response. */
export type HttpResponse = ServerResponse | FastifyReply;

export function rawOf(response: HttpResponse): ServerResponse {
  return 'raw' in response ? response.raw : response;
}

/** Sets a header, unless the headers have been sent. */
export function setHeader(response: HttpResponse, name: string, value: string): void {
  if ('raw' in response) response.header(name, value);
  else if (!response.headersSent) response.setHeader(name, value);
}

/** Removes a header, unless the headers have been sent. */
export function removeHeader(response: HttpResponse, name: string): void {
  const raw = rawOf(response);
  if (raw.headersSent) return;
  raw.removeHeader(name);
  if (raw !== response) response.removeHeader(name);
}
