import type { Redis, RedisOptions } from 'ioredis';

const MAX_RECONNECT_DELAY_MS = 500;

function retryDelayMs(attempt: number): number {
  return Math.min(attempt * 50, MAX_RECONNECT_DELAY_MS);
}

/** For the clients that we open: they fail fast and never stop trying. */
export const OWN_CLIENT_OPTIONS = {
  maxRetriesPerRequest: 0,
  connectTimeout: 3000,
  disconnectTimeout: 100,
  retryStrategy: retryDelayMs,
  sentinelRetryStrategy: retryDelayMs,
  sentinelCommandTimeout: 1000,
  failoverDetector: true,
} satisfies RedisOptions;

/** Starts over on a new socket, unless the client is already on its way to one. */
export function reconnect(client: Redis): void {
  if (client.status === 'end') client.connect().catch(() => {});
  else if (client.status === 'ready' || client.status === 'connect') client.disconnect(true);
}
