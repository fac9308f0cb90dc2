import { type HttpResponse, rawOf, setHeader } from './response.js';

const ALLOW_ORIGIN = 'access-control-allow-origin';
const EXPOSE = 'access-control-expose-headers';

function expose(response: HttpResponse, names: readonly string[]): void {
  if (response.getHeader(ALLOW_ORIGIN) === undefined) return;
  const own = String(response.getHeader(EXPOSE) ?? '')
    .split(',')
    .map((name) => name.trim())
    .filter((name) => name !== '');
  const known = new Set(own.map((name) => name.toLowerCase()));
  const added = names.filter((name) => !known.has(name.toLowerCase()));
  if (added.length === 0) return;
  const value = [...own, ...added].join(', ');
  // Fastify writes its own copy of the headers, but for a stream it has already handed them over.
  setHeader(response, EXPOSE, value);
  setHeader(rawOf(response), EXPOSE, value);
}

/**
 * Lets a page on another origin read the headers that `namesOf` gives, if the app allows that
 * origin. The names are added as the headers leave, since a route may set its own list until then.
 */
export function exposeToOtherOrigins(
  response: HttpResponse,
  namesOf: () => readonly string[],
): void {
  const raw = rawOf(response);
  const mayCrossOrigins = raw.req?.headers.origin ?? response.getHeader(ALLOW_ORIGIN);
  if (mayCrossOrigins === undefined) return;
  const writeHead = raw.writeHead.bind(raw) as (...args: unknown[]) => typeof raw;
  raw.writeHead = (...args: unknown[]) => {
    expose(response, namesOf());
    return writeHead(...args);
  };
}
