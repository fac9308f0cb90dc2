import RedisMock from 'ioredis-mock';
import type { RateLimitModuleOptions } from 'nestjs-ratelimit';
import { describeWithRedis, useRedis } from './redis.js';

type Suite = (store: () => RateLimitModuleOptions) => void;

/** Runs a suite on a real Redis. `'deny'` keeps the fallback from passing for it. */
export function onRedis(suite: Suite) {
  describeWithRedis('on Redis', () => {
    const redis = useRedis();
    suite(() => ({ redis: redis.url, timeout: '5s', whenRedisFails: 'deny' }));
  });
}

export function onBothStores(suite: Suite) {
  describe('in memory', () => suite(() => ({})));
  onRedis(suite);
}

export function onEveryStore(suite: Suite) {
  onBothStores(suite);
  describe('on ioredis-mock', () => {
    // Every mock adds a listener to the data that all of them share.
    const redis = new RedisMock();
    suite(() => ({ redis, timeout: '5s', whenRedisFails: 'deny' }));
  });
}

/** Work that lasts until the test lets it end. */
export function gate() {
  let open: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  const state = {
    entered: 0,
    open: () => open(),
    pass() {
      state.entered++;
      return opened;
    },
  };
  return state;
}
