import { type Cluster, type ClusterOptions, Redis, type RedisOptions } from 'ioredis';
import { quote, RateLimitConfigError } from '../../core/input/errors.js';
import type { Client, ClientSource } from './client.js';
import { ClusterClient } from './cluster-client.js';
import { mockSource } from './mock-source.js';
import { ServerClient } from './server-client.js';

/** A URL, ioredis options, or a client of the app's, whose settings we copy. */
export type RedisSource = string | RedisOptions | Redis | Cluster;

/** These options apply to a URL or to options, unless the app gives its own. */
const DEFAULTS = {
  // ioredis 5.3 looks up only IPv4 addresses by default.
  family: 0,
  connectTimeout: 3000,
} satisfies RedisOptions;

/** With these options, a client sends each command once and ends when its socket closes. */
const SEND_ONCE = {
  lazyConnect: true,
  retryStrategy: null,
  reconnectOnError: null,
  autoResendUnfulfilledCommands: false,
  enableAutoPipelining: false,
  disconnectTimeout: 100,
  // These two timeouts would throw away late replies.
  commandTimeout: undefined,
  socketTimeout: undefined,
  // The key layout adds the prefix, and replies must have their plain form.
  keyPrefix: '',
  stringNumbers: false,
  showFriendlyErrorStack: false,
  // twemproxy hangs up on INFO, CLIENT and HELLO.
  enableReadyCheck: false,
  disableClientInfo: true,
  protocol: 2,
  replyMapping: 'legacy',
  maintNotifications: 'disabled',
};

const SENTINEL = {
  // The ready check makes sure that the server is the master.
  enableReadyCheck: true,
  failoverDetector: true,
  sentinelRetryStrategy: () => null,
} satisfies RedisOptions;

/** With these options, a Cluster repeats a command only after a redirection. */
const CLUSTER = {
  lazyConnect: true,
  clusterRetryStrategy: null,
  clusterNodeRetryStrategy: null,
  retryDelayOnFailover: 0,
  retryDelayOnClusterDown: 0,
  enableOfflineQueue: true,
  enableAutoPipelining: false,
  enableReadyCheck: false,
  slotsRefreshInterval: 0,
  shardedSubscribers: false,
  scaleReads: 'master',
  keyPrefix: '',
} satisfies ClusterOptions;

/** An idle process sends no commands, so only TCP keep-alive stops a gateway from dropping it. */
const KEEP_ALIVE_MS = 30_000;

function optionsOfCopy<T extends RedisOptions>(options: T): T {
  return { ...options, ...SEND_ONCE, keepAlive: options.keepAlive || KEEP_ALIVE_MS };
}

function isClient(source: RedisSource): source is Redis | Cluster {
  return typeof (source as Redis).evalsha === 'function';
}

/** Throws unless `source` can name a server. The message shows no password. */
export function checkRedisSource(source: unknown): RedisSource {
  if (typeof source === 'string') {
    const url = source.trim();
    const scheme = /^([a-z][\w+-]*):\/\//i.exec(url)?.[1]?.toLowerCase();
    if (
      scheme === undefined
        ? /^[\w.:/[\]-]+$/.test(url)
        : /^rediss?$/.test(scheme) && URL.canParse(url)
    ) {
      return scheme ? scheme + url.slice(scheme.length) : url;
    }
    throw new RateLimitConfigError(
      "redis is not a Redis URL. Write it as 'redis://user:password@host:6379' (rediss:// for " +
        'TLS), with special characters of the password percent-encoded.',
    );
  }
  const foreign = typeof source !== 'object' || Array.isArray(source) || 'evalSha' in source!;
  if (foreign || 'then' in source! || ('url' in source! && !isClient(source as RedisSource))) {
    throw new RateLimitConfigError(
      `redis is ${quote(source)} that ioredis cannot use. Give a URL, ioredis options such as ` +
        '{ host, port }, or an ioredis Redis or Cluster.',
    );
  }
  return source as RedisSource;
}

/** Reads the database that the app may have chosen with `select`. Only a private name tells it. */
function selectedDatabase(client: Redis): number | undefined {
  if (client.condition && 'select' in client.condition) return client.condition.select;
  if (client.status !== 'ready') return client.options.db;
  throw new RateLimitConfigError(
    'This version of ioredis has no condition.select, so the limiter cannot tell which database ' +
      'the client uses. Give a URL as the redis option, or use ioredis 5 or 6.',
  );
}

/** Opens copies of a client. It never sends a command through that client, nor changes it. */
class CopySource implements ClientSource {
  readonly isMock = false;
  readonly isCluster: boolean;
  readonly isSentinel: boolean;
  readonly keyPrefix: string;
  private database: number | undefined;
  /** Sentinel only: the last copy that worked. It knows the sentinels that it has discovered. */
  private lastReady: Redis | undefined;
  private onChange: (() => void) | undefined;

  constructor(private readonly original: Redis | Cluster) {
    this.isCluster = original.isCluster;
    this.isSentinel = Boolean((original.options as RedisOptions).sentinels);
    this.keyPrefix = String(original.options.keyPrefix ?? '');
    this.database = this.isCluster ? undefined : selectedDatabase(original as Redis);
  }

  get passwords(): string[] {
    const options = this.original.options as RedisOptions & ClusterOptions;
    const passwords = [options.redisOptions?.password, options.password, options.sentinelPassword];
    return passwords.filter((password): password is string => Boolean(password));
  }

  open(): Client {
    if (this.original.status === 'end') throw new Error('the app has ended its ioredis client');
    return this.isCluster
      ? new ClusterClient(this.copyCluster(this.original as Cluster))
      : new ServerClient(this.copyServer(this.original as Redis));
  }

  watch(onChange: () => void): void {
    this.onChange = onChange;
    this.original.on('end', this.ended).on('select', this.selected);
  }

  unwatch(): void {
    this.original.off('end', this.ended).off('select', this.selected);
  }

  private copyCluster(original: Cluster): Cluster {
    const redisOptions = optionsOfCopy(original.options.redisOptions ?? {});
    return original.duplicate([], { ...CLUSTER, redisOptions });
  }

  private copyServer(original: Redis): Redis {
    const options = {
      ...optionsOfCopy(original.options),
      enableOfflineQueue: true,
      db: this.database,
    };
    if (!this.isSentinel) return original.duplicate(options);
    if (this.lastReady?.status === 'end') return this.lastReady;
    const sentinelCommandTimeout = original.options.sentinelCommandTimeout ?? 1000;
    const copy = original.duplicate({ ...options, ...SENTINEL, sentinelCommandTimeout });
    return copy.on('ready', () => (this.lastReady = copy));
  }

  private readonly ended = (): void => this.onChange?.();

  private readonly selected = (database: number): void => {
    if (database === this.database) return;
    this.database = database;
    this.lastReady = undefined;
    this.onChange?.();
  };
}

export function clientSourceOf(source: RedisSource): ClientSource {
  if (isClient(source)) {
    // ioredis-mock has no status, since it has no socket.
    return source.status === undefined ? mockSource(source) : new CopySource(source);
  }
  return new CopySource(
    typeof source === 'string'
      ? new Redis(source, { ...DEFAULTS, lazyConnect: true })
      : new Redis({ ...DEFAULTS, ...source, lazyConnect: true }),
  );
}
