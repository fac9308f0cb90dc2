import { AsyncResource } from 'node:async_hooks';

/** This resource is made when the package loads, so before the boot and before any call. */
const outside = new AsyncResource('nestjs-ratelimit');

/**
 * Runs `work` outside the caller's `AsyncLocalStorage` contexts, and so outside its trace.
 * Timers, sockets and promises that `work` starts stay outside too. Use it for all that serves
 * more than one call, or outlives the call that starts it.
 */
export function detached<T>(work: () => T): T {
  return outside.runInAsyncScope(work);
}
