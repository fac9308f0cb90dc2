import { Redis } from 'ioredis';
import RedisMock from 'ioredis-mock';
import { Redis as Redis6 } from 'ioredis6';
import { afterTest } from '../support/apps.js';
import {
  describeWithRedis,
  describeWithTwemproxy,
  REDIS_VERSIONS,
  useOneNodeCluster,
  useRedis,
  useTwemproxy,
} from '../support/redis.js';
import { behavesAsAStore, behavesAsRedis } from './contract.js';

function borrow(Client: any, url: string, options = {}) {
  const client = new Client(url, options);
  afterTest(() => client.disconnect());
  return { redis: client };
}

describe('memory', () => behavesAsAStore(() => ({})));

describe('ioredis-mock', () => {
  const redis = new RedisMock();
  behavesAsAStore(() => ({ redis }));
});

describeWithRedis('Redis', () => {
  const redis = useRedis();

  describe('by URL', () => {
    behavesAsAStore(() => ({ redis: redis.url }));
    behavesAsRedis(redis, () => ({ redis: redis.url }));
  });

  describe.each([
    [5, Redis],
    [6, Redis6],
  ])('on a borrowed ioredis %d client', (_, Client) => {
    describe.each([{ keyPrefix: 'app:' }, { stringNumbers: true }, { enableAutoPipelining: true }])(
      'with %j',
      (options) => behavesAsAStore(() => borrow(Client, redis.url, options)),
    );
  });
});

describeWithRedis('a one-node cluster, on a plain client', () => {
  const cluster = useOneNodeCluster();
  behavesAsAStore(() => ({ redis: cluster.url }));
});

describeWithTwemproxy('two shards behind twemproxy', () => {
  const proxy = useTwemproxy();
  behavesAsAStore(() => ({ redis: proxy.url }));
});

for (const [version, program] of Object.entries(REDIS_VERSIONS)) {
  describe(version, () => {
    const redis = useRedis(program);

    describe('with ioredis 5', () => {
      behavesAsAStore(() => ({ redis: redis.url }));
      behavesAsRedis(redis, () => ({ redis: redis.url }));
    });

    describe('with ioredis 6', () => {
      behavesAsAStore(() => borrow(Redis6, redis.url));
      behavesAsRedis(redis, () => borrow(Redis6, redis.url));
    });
  });
}
