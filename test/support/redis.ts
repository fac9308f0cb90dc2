import { RedisProcess, startCluster } from '../../scripts/redis-process.js';
import { findTwemproxy, startTwemproxy } from '../../scripts/redis-twemproxy.js';

export { freePort, HOST, RedisProcess, startCluster, until } from '../../scripts/redis-process.js';

export { startTwemproxy } from '../../scripts/redis-twemproxy.js';

export const REDIS_SERVER = process.env.TEST_REDIS_SERVER;
export const REDIS_VERSIONS: Record<string, string> = JSON.parse(process.env.TEST_REDIS_VERSIONS);

/** `describe`, unless this machine has no Redis. */
export const describeWithRedis = REDIS_SERVER ? describe : describe.skip;

const hasTwemproxy = Boolean(REDIS_SERVER && findTwemproxy());
/** `describe`, unless this machine has no twemproxy. CI must have it. */
export const describeWithTwemproxy = hasTwemproxy || process.env.CI ? describe : describe.skip;

function useService(start: () => Promise<{ url: string; nodes: any[]; stop(): Promise<unknown> }>) {
  const holder = {} as Awaited<ReturnType<typeof start>>;
  beforeAll(async () => void Object.assign(holder, await start()));
  afterAll(() => holder.stop());
  return holder;
}

/** One address that answers CROSSSLOT, as sharded services do, for the enclosing suite. */
export const useOneNodeCluster = () => useService(() => startCluster(REDIS_SERVER, { shards: 1 }));

/** twemproxy in front of two servers, for the enclosing suite. */
export const useTwemproxy = () => useService(() => startTwemproxy(REDIS_SERVER));

/** One server for the enclosing suite. Its fields are set once the suite has started. */
export function useRedis(program = REDIS_SERVER, config: string[] = []) {
  const holder = {} as { server: RedisProcess; url: string; admin: any };
  beforeAll(async () => {
    const server = await RedisProcess.start(program, { config });
    Object.assign(holder, { server, url: server.url, admin: server.admin });
  });
  afterAll(() => holder.server.stop());
  return holder;
}
