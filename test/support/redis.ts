import { RedisProcess } from '../../scripts/redis-process.js';

export { freePort, HOST, RedisProcess, startCluster, until } from '../../scripts/redis-process.js';

export const REDIS_SERVER = process.env.TEST_REDIS_SERVER;
export const REDIS_VERSIONS: Record<string, string> = JSON.parse(process.env.TEST_REDIS_VERSIONS);

/** `describe`, unless this machine has no Redis. */
export const describeWithRedis = REDIS_SERVER ? describe : describe.skip;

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
