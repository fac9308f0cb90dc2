import { type HttpResponse, removeHeader, setHeader } from './response.js';

/** CDNs obey headers such as `CDN-Cache-Control` and `Surrogate-Control` before `Cache-Control`. */
const CACHING_HEADER =
  /.-cache-control$|^(?:surrogate-control|edge-control|x-accel-expires|expires|etag|last-modified)$/;

/** Keeps caches from serving one caller's refusal to others, whatever the route has declared. */
export function preventCaching(response: HttpResponse): void {
  for (const name in response.getHeaders()) {
    if (CACHING_HEADER.test(name)) removeHeader(response, name);
  }
  setHeader(response, 'cache-control', 'no-store');
}
