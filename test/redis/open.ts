import { Overrides } from '../../src/core/catalog/overrides.js';
import { Reporter } from '../../src/core/model/events.js';
import { Losses } from '../../src/core/model/losses.js';
import { Reservation } from '../../src/core/settlement/reservation.js';
import { openRedis } from '../../src/redis/open-redis.js';
import { afterTest, startContext } from '../support/apps.js';

/** The Redis layer alone, without the limiter's fallback above it. */
export async function openLayer(source: any, settings = {}) {
  const overrides = new Overrides(Date.now);
  const reporter = new Reporter({ log() {}, warn() {}, error() {} });
  const defaults = { prefix: 'app', timeoutMs: 1000, clock: Date.now, clockIsInjected: false };
  const layer = await openRedis(
    { source, reporter, losses: new Losses(reporter), ...defaults, ...settings },
    overrides,
  );
  afterTest(() => layer.store.close());
  return { ...layer, overrides };
}

/** The claims that `consume` makes of these limits. */
export async function claimsOf(limits: any) {
  const { limiter } = await startContext({});
  return Reservation.claimsOf((await limiter.consume(limits)) as any);
}

/** Counts the commands that a server has been sent, apart from those that steer it. */
export async function commandCount(admin: any, pattern = /^(?!info|config|client)/) {
  const lines = [...(await admin.info('commandstats')).matchAll(/cmdstat_(\S+):calls=(\d+)/g)];
  return lines.reduce((sum, [, name, calls]) => sum + (pattern.test(name) ? Number(calls) : 0), 0);
}
