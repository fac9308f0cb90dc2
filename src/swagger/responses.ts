import type { HeaderStyle } from '../nest/transports/response/headers.js';
import type { ModuleSettings } from '../nest/module-options.js';
import type { BoundRule } from '../nest/rules/parsed-rule.js';

interface Response {
  readonly $ref?: string;
  readonly description?: string;
  readonly headers?: Headers;
  readonly content?: object;
}

type Headers = Record<string, object>;
export type Responses = Record<string, Response | undefined>;

function header(type: 'integer' | 'string', description: string): object {
  return { description, schema: { type } };
}

function headersOf(style: HeaderStyle): Headers {
  const draft = 'as in draft-ietf-httpapi-ratelimit-headers-10.';
  return {
    ...((style === 'x-ratelimit' || style === 'both') && {
      'X-RateLimit-Limit': header('integer', 'The most that the tightest limit allows at a time.'),
      'X-RateLimit-Remaining': header('integer', 'What is left of that allowance.'),
      'X-RateLimit-Reset': header('integer', 'Seconds until more of it is free.'),
    }),
    ...((style === 'ietf' || style === 'both') && {
      'RateLimit-Policy': header('string', `Each limit's quota and window, ${draft}`),
      RateLimit: header('string', `What is left of each limit, ${draft}`),
    }),
  };
}

/** `isStandard` is false where the app may give a body of its own. */
function refusal(description: string, isStandard: boolean): Response {
  const standard = {
    required: ['statusCode', 'error', 'message'],
    properties: {
      statusCode: { type: 'integer' },
      error: { type: 'string' },
      message: { type: 'string' },
      retryAfter: { type: 'integer', description: 'As the Retry-After header.' },
    },
  };
  const schema = { type: 'object', ...(isStandard && standard) };
  return { description, content: { 'application/json': { schema } } };
}

/** Fills in what `own` leaves out. A reference can have nothing beside it. */
function complete(own: Response | undefined, fallback: Response, headers: Headers): Response {
  if (own?.$ref) return own;
  const known = Object.keys(own?.headers ?? {}).map((name) => name.toLowerCase());
  const added = Object.entries(headers).filter(([name]) => !known.includes(name.toLowerCase()));
  return {
    ...fallback,
    ...own,
    description: own?.description || (fallback.description ?? ''),
    ...(added.length > 0 && { headers: { ...own?.headers, ...Object.fromEntries(added) } }),
  };
}

/** Gives a copy of `own` with the refusals and headers that `rules` bring. */
export function withRefusals(
  own: Responses,
  rules: readonly BoundRule[],
  options: ModuleSettings,
): Responses {
  const settings = rules.map(({ parsed }) => parsed.settings);
  const responses = { ...own };
  // Only the app knows what headers a function of its own sends.
  const style = settings.every(({ headers }) => headers) ? 'false' : options.headers;
  for (const status of Object.keys(own).filter((each) => /^([23]|default$)/.test(each))) {
    responses[status] = complete(own[status], {}, headersOf(style));
  }
  const retryAfter = {
    'Retry-After': header('integer', 'Seconds until a retry can pass. Absent if none ever can.'),
  };
  const isStandard = settings.every(
    ({ message }) => typeof (message ?? options.message ?? '') === 'string',
  );
  responses[429] = complete(own[429], refusal('Too many requests.', isStandard), {
    ...retryAfter,
    ...headersOf(style),
  });
  const denies = settings.some(
    (each) => (each.whenRedisFails ?? options.whenRedisFails) === 'deny',
  );
  if (denies && options.redis !== undefined) {
    responses[503] = own[503] ?? refusal('The rate limit cannot be checked right now.', true);
  }
  return responses;
}
