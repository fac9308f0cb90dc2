import { clearTimeout, setTimeout } from 'node:timers';
import slotOf from 'cluster-key-slot';
import { type Cluster, type Command, Redis, type RedisOptions } from 'ioredis';
import { messageOf, quote, RateLimitConfigError } from '../../core/input/errors.js';
import { OWN_CLIENT_OPTIONS, reconnect } from './own-client.js';
import { ScriptCall, type ScriptCallback } from './script-call.js';
import type { Script } from '../scripts.js';
import { StandbyClient } from './standby-client.js';

/** A URL or ioredis options, for a client of our own; or the app's client, which we borrow. */
export type RedisSource = string | RedisOptions | Redis | Cluster;

/** How long a socket gets to prove itself during an outage. */
const SOCKET_TRIAL_MS = 2000;
const SLOT_REFRESH_MS = 1000;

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
  readonly cluster: Cluster | undefined;
  /** ioredis-mock: it has no sockets, and its clock cannot be trusted. */
  readonly isMock: boolean;
  /** ioredis does not add it to commands that are handed over whole. */
  readonly keyPrefix: string;
  /** Why a client of ours last failed to connect. */
  lastError: Error | undefined;
  private readonly primary: Redis | Cluster;
  private readonly owned: boolean;
  private readonly spare: StandbyClient | undefined;
  private readonly silentSockets = new WeakSet<object>();
  private soughtAt: number | undefined;
  private commandClass: typeof Command | undefined;

  constructor(source: RedisSource) {
    this.owned = !isClient(source);
    if (isClient(source)) this.primary = source;
    else if (typeof source === 'string') this.primary = new Redis(source, OWN_CLIENT_OPTIONS);
    else this.primary = new Redis({ ...OWN_CLIENT_OPTIONS, ...source, lazyConnect: false });
    const { primary } = this;
    this.cluster = primary.isCluster ? (primary as Cluster) : undefined;
    this.isMock = primary.status === undefined;
    this.keyPrefix = this.isMock ? '' : String(primary.options.keyPrefix ?? '');
    if (this.owned) primary.on('error', this.noteError).on('ready', this.noteError);
    else if (!this.cluster && !this.isMock)
      this.spare = new StandbyClient(primary as Redis, this.noteError);
  }

  get client(): Redis | Cluster {
    return this.spare?.serving ?? this.primary;
  }

  /** Whether a command would be sent now rather than queued. */
  get ready(): boolean {
    return this.isMock || this.client.status === 'ready';
  }

  /** For background work on a key value, which must not pile up behind unanswered commands. */
  canAsk(key: string): boolean {
    const socket = this.nodeOf(key)?.stream;
    return this.ready && !(socket && this.silentSockets.has(socket));
  }

  /** Makes `canAsk` false until the server of this key value speaks again, or is replaced. */
  noteSilence(key: string): void {
    const node = this.nodeOf(key);
    if (node?.status !== 'ready' || this.silentSockets.has(node.stream)) return;
    const socket = node.stream;
    const heard = (): boolean => this.silentSockets.delete(socket);
    this.silentSockets.add(socket);
    socket.once('data', heard);
    node.ping().catch(() => {});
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

  /** `slot`, that of the keys, saves Cluster from working it out. */
  run(
    script: Script,
    keys: string[],
    args: string[],
    callback: ScriptCallback,
    slot?: number,
  ): ScriptCall {
    const { client, keyPrefix } = this;
    if (!this.isMock) this.commandClass ??= commandClassOf(client);
    const prefixed = keyPrefix ? keys.map((key) => keyPrefix + key) : keys;
    const operands = [String(keys.length)].concat(prefixed, args);
    return new ScriptCall(
      client,
      this.commandClass,
      script,
      operands,
      callback,
      this.cluster && slot,
    );
  }

  /**
   * Call again and again during an outage. The client may not have noticed it (a dead socket, a
   * master turned replica), or may be slow to notice its end.
   */
  seekServer(): void {
    const now = performance.now();
    if (this.spare?.takeOver()) this.soughtAt = now;
    this.soughtAt ??= now;
    if (now - this.soughtAt < (this.cluster ? SLOT_REFRESH_MS : SOCKET_TRIAL_MS)) return;
    this.soughtAt = now;
    if (this.owned) reconnect(this.primary as Redis);
    else if (this.cluster && this.ready) this.cluster.refreshSlotsCache();
    else this.spare?.connect();
  }

  /** Call when the outage is over. */
  stopSeeking(): void {
    this.soughtAt = this.lastError = undefined;
    if (!this.spare?.serving) this.spare?.release();
  }

  /** One line that says what went wrong, free of passwords. */
  describe(error: unknown): string {
    const { lastNodeError, name } = error as { lastNodeError?: Error; name?: string };
    const cause = lastNodeError ?? (name === 'MaxRetriesPerRequestError' ? this.lastError : error);
    const code = (cause as NodeJS.ErrnoException | undefined)?.code;
    const line = cause ? messageOf(cause) || String(code) : 'the connection was closed';
    const options = this.client.options as RedisOptions & { redisOptions?: RedisOptions };
    const passwords = [options.redisOptions?.password, options.password, options.sentinelPassword];
    return passwords
      .reduce<string>(
        (text, password) => (password ? text.replaceAll(password, '***') : text),
        line,
      )
      .replace(/\s+/g, ' ');
  }

  close(): void {
    if (this.owned) this.primary.disconnect();
    this.spare?.close();
  }

  private nodeOf(key: string): Redis | undefined {
    if (!this.cluster) return this.client as Redis;
    const shard = this.shardOf(this.slotOf(key));
    return this.cluster.nodes().find(({ options }) => `${options.host}:${options.port}` === shard);
  }

  private readonly noteError = (error?: Error): void => {
    this.lastError = error;
  };
}
