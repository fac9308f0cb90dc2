import type { Dated, Routes } from '../api.js';
import { setClock } from './clock.js';

const TIMEOUT_MS = 15_000;
// This leaves out any user name and password of the page's own URL, which fetch refuses.
const BASE_URL = `${location.origin}${location.pathname.replace(/\/+$/, '')}/api/`;

/**
 * - `'rejected'`: the app answered that it will not do it.
 * - `'signed-out'`: a guard or a proxy turned the request away.
 * - `'store-down'`, `'app-down'`: Redis or the app gave no answer, so a change may still apply.
 */
export type Failure = 'rejected' | 'signed-out' | 'store-down' | 'app-down';

export class RequestError extends Error {
  constructor(
    readonly failure: Failure,
    message: string,
  ) {
    super(message);
  }
}

function errorFor({ status, type, ok }: Response, body: unknown): RequestError {
  const { message } = (body ?? {}) as { message?: unknown };
  const text = typeof message === 'string' ? message : undefined;
  // A proxy with single sign-on redirects to its sign-in page, or serves it in place of the JSON.
  if (type === 'opaqueredirect' || ok || status === 401 || status === 403) {
    const reason = text ? ` The app said: ${text}` : '';
    return new RequestError(
      'signed-out',
      `Your session may have ended. Reload the page to sign in again.${reason}`,
    );
  }
  if (status === 503 && text) return new RequestError('store-down', text);
  if (status >= 500) return new RequestError('app-down', `The app failed with status ${status}.`);
  return new RequestError('rejected', text ?? `The app answered with status ${status}.`);
}

function notAnswering(): never {
  throw new RequestError(
    'app-down',
    'The app is not answering. Check that it is running, and your connection.',
  );
}

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** Calls a JSON route. It rejects only with a `RequestError`. */
export async function request<Route extends keyof Routes>(
  route: Route,
  body: Routes[Route]['request'],
): Promise<Routes[Route]['answer'] & Dated> {
  const response = await fetch(BASE_URL + route, {
    ...(body && {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify(body),
    }),
    redirect: 'manual',
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(notAnswering);
  const answer = parseJson(await response.text().catch(notAnswering)) as Partial<Dated> | undefined;
  if (!response.ok || typeof answer?.now !== 'number') throw errorFor(response, answer);
  setClock(answer.now);
  return answer as Routes[Route]['answer'] & Dated;
}
