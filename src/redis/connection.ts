import { clearTimeout, setTimeout } from 'node:timers';
import slotOf from 'cluster-key-slot';
import { type Cluster, type Command, Redis, type RedisOptions } from 'ioredis';
import { messageOf, quote, RateLimitConfigError } from '../core/errors.js';
import type { Script } from './scripts.js';

/** A URL or ioredis options, for a client of our own; or the app's client, which we borrow. */
export type RedisSource = string | RedisOptions | Redis | Cluster;

/** A script call under way. */
export interface ScriptCall {
  /** From now on it will not be written to Redis, if it has not been yet. */
  cancel(): void;
}

export type ScriptCallback = (error: Error | undefined, reply?: unknown) => void;

const PING = '*1\r\n$4\r\nping\r\n';
const MAX_RECONNECT_DELAY_MS = 1000;
const CONNECT_TIMEOUT_MS = 3000;
const OWN_CLIENT_OPTIONS: RedisOptions = {
  maxRetriesPerRequest: 0,
  connectTimeout: CONNECT_TIMEOUT_MS,
  disconnectTimeout: 100,
  retryStrategy: (attempt) => Math.min(attempt * 50, MAX_RECONNECT_DELAY_MS),
  sentinelRetryStrategy: (attempt) => Math.min(attempt * 50, MAX_RECONNECT_DELAY_MS),
  sentinelCommandTimeout: 1000,
  failoverDetector: true,
};

function isClient(source: RedisSource): source is Redis | Cluster {
  return typeof (source as Redis).evalsha === 'function';
}

/** The client may come from another copy of ioredis, which takes only its own commands. */
function commandClassOf(client: Redis | Cluster): typeof Command {
  const recorder = { options: {}, sendCommand: (command: Command) => command.constructor };
  return Reflect.apply(Reflect.get(client, 'ping'), recorder, []) as typeof Command;
}

/** Throws, without showing a password, unless `source` can name a server. */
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

/** An ioredis client of any kind, through which a script runs at most once. */
export class Connection {
  readonly client: Redis | Cluster;
  readonly cluster: Cluster | undefined;
  /** ioredis-mock: it has no sockets, and its clock cannot be trusted. */
  readonly isMock: boolean;
  /** ioredis does not add it to commands that are handed over whole. */
  private readonly keyPrefix: string;
  private readonly owned: boolean;
  private lastError: Error | undefined;
  private commandClass: typeof Command | undefined;

  constructor(source: RedisSource) {
    this.owned = !isClient(source);
    if (isClient(source)) this.client = source;
    else if (typeof source === 'string') this.client = new Redis(source, OWN_CLIENT_OPTIONS);
    else this.client = new Redis({ ...OWN_CLIENT_OPTIONS, ...source, lazyConnect: false });
    this.cluster = this.client.isCluster ? (this.client as Cluster) : undefined;
    this.isMock = this.client.status === undefined;
    this.keyPrefix = this.isMock ? '' : String(this.client.options.keyPrefix ?? '');
    if (this.owned) this.client.on('error', this.noteError);
  }

  /** Whether a command would be sent now rather than queued. */
  get ready(): boolean {
    return this.isMock || this.client.status === 'ready';
  }

  /** It has no socket yet, and is trying on its own. */
  get connecting(): boolean {
    return /connecting$/.test(this.client.status);
  }

  /** Resolves once the client is ready or `ms` have passed, or with the error that stops it. */
  firstContact(ms: number): Promise<Error | undefined> {
    const { client } = this;
    if (this.ready) return Promise.resolve(undefined);
    return new Promise((resolve) => {
      const finish = (error?: Error): void => {
        clearTimeout(timer);
        client.off('ready', finish).off('error', finish);
        resolve(error);
      };
      const timer = setTimeout(finish, ms, new Error(`no connection within ${ms} ms`));
      client.on('ready', finish).on('error', finish);
      if (client.status === 'wait') client.connect().catch(finish);
    });
  }

  /** The Cluster slot of a key value, or 0 where all keys are on one server. */
  slotOf(key: string): number {
    if (!this.cluster) return 0;
    return slotOf(this.keyPrefix.includes('{') ? `${this.keyPrefix}{${key}}` : key);
  }

  /** Names the server that holds this slot now. */
  shardOf(slot: number): string {
    return this.cluster ? (this.cluster.slots[slot]?.[0] ?? 'cluster') : 'redis';
  }

  /** On Cluster, makes all that `send` sends one write to each node. */
  pipeline(send: () => void): void {
    const sockets = this.cluster?.nodes('master').map((node) => node.stream) ?? [];
    for (const socket of sockets) socket?.cork();
    try {
      send();
    } finally {
      for (const socket of sockets) socket?.uncork();
    }
  }

  /**
   * ioredis sends a command again when its reply is lost, which would charge twice. So a command
   * of ours is written once; it is armed again only by an error reply, such as a redirection,
   * which proves that it did not run. Any other repeat goes out as a PING, and fails the call.
   */
  run(script: Script, keys: string[], args: string[], callback: ScriptCallback): ScriptCall {
    let [armed, cancelled] = [true, false];
    const prefixed = this.keyPrefix ? keys.map((key) => this.keyPrefix + key) : keys;
    const send = (name: 'evalsha' | 'eval', body: string): void => {
      const all = [body, String(keys.length)].concat(prefixed, args);
      const onError = (error: Error): void => {
        if (name === 'eval' || !error.message.includes('NOSCRIPT')) return callback(error);
        armed = true;
        send('eval', script.source);
      };
      const onReply = (reply: unknown): void =>
        reply === 'PONG' ? callback(new Error('a reply was lost')) : callback(undefined, reply);
      if (this.isMock) {
        return void this.client[name](body, keys.length, ...keys, ...args).then(onReply, onError);
      }
      this.commandClass ??= commandClassOf(this.client);
      const command = new this.commandClass(name, all, { replyEncoding: 'utf8' });
      const toWritable = command.toWritable.bind(command);
      command.toWritable = (socket) => {
        const writable = armed && !cancelled ? toWritable(socket) : PING;
        armed = false;
        return writable;
      };
      command.promise.then(onReply, onError);
      this.client.sendCommand(command);
      const reject = command.reject;
      command.reject = (error) => {
        if (error.name === 'ReplyError') armed = true;
        reject.call(command, error);
      };
    };
    send('evalsha', script.sha);
    return { cancel: () => void (cancelled = true) };
  }

  /** For an outage that the client has not noticed: a frozen server, or a master turned replica. */
  seekServer(): void {
    if (this.cluster) this.cluster.refreshSlotsCache();
    else if (this.owned && /^(ready|connect)$/.test(this.client.status))
      this.client.disconnect(true);
  }

  /** One line that says what went wrong, free of passwords. */
  describe(error: unknown): string {
    const { lastNodeError, name } = error as { lastNodeError?: Error; name?: string };
    const cause = lastNodeError ?? (name === 'MaxRetriesPerRequestError' ? this.lastError : error);
    const code = (cause as NodeJS.ErrnoException | undefined)?.code;
    const line = cause ? messageOf(cause) || String(code) : 'the connection was closed';
    const options = this.client.options as RedisOptions & { redisOptions?: RedisOptions };
    const password = options.redisOptions?.password ?? options.password;
    return (password ? line.replaceAll(password, '***') : line).replace(/\s+/g, ' ');
  }

  close(): void {
    if (this.owned) this.client.disconnect();
  }

  private readonly noteError = (error: Error): void => {
    this.lastError = error;
  };
}
