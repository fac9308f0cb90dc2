import type { Cluster, Redis } from 'ioredis';
import { RateLimitConfigError } from '../../core/input/errors.js';
import { type Client, type Command, NotSentError, ONE_SERVER } from './client.js';

export function sendTo(client: Redis | Cluster, command: Command): Promise<unknown> {
  const { name, args, repliesInBytes } = command;
  return repliesInBytes ? client.callBuffer(name, args) : client.call(name, args);
}

/** Only a private name leads to a client's socket. */
export function missingSocket({ status, stream }: Redis): Error | undefined {
  if (status !== 'ready' || typeof stream?.cork === 'function') return undefined;
  return new RateLimitConfigError(
    'This version of ioredis has no Redis.stream, so the limiter cannot join its writes. ' +
      'Use ioredis 5 or 6.',
  );
}

/**
 * ioredis stays ready for a moment after the server has hung up. A command given to it then would
 * fail like one whose reply was lost, although it cannot have run.
 */
export function hasHungUp({ status, stream }: Redis): boolean {
  return status === 'end' || (status === 'ready' && (!stream.writable || stream.readableEnded));
}

/** Holds back the clients' writes until `work` is done. This saves a Cluster a fifth of its CPU. */
export function inOneWrite(clients: Iterable<Redis>, work: () => void): void {
  const sockets = [...clients].filter(({ status }) => status === 'ready').map((c) => c.stream);
  for (const socket of sockets) socket.cork();
  try {
    work();
  } finally {
    for (const socket of sockets) socket.uncork();
  }
}

/** A client of one address, or of the master that Sentinel names. */
export class ServerClient implements Client {
  private closed = false;
  private hasConnected = false;
  private firstError: Error | undefined;

  constructor(private readonly redis: Redis) {
    // A Sentinel client is used again after it has ended, so it may have listeners of ours.
    redis.removeAllListeners('error').on('error', (error: Error) => (this.firstError ??= error));
    redis.removeAllListeners('connect').on('connect', () => (this.hasConnected = true));
    redis.once('end', () => this.close());
  }

  get isOpen(): boolean {
    return !this.closed && this.redis.status === 'ready' && !hasHungUp(this.redis);
  }

  async connect(): Promise<void> {
    try {
      await this.redis.connect();
      // ioredis reports a failed AUTH or SELECT only as an event, which comes before this reply.
      await this.redis.ping();
      this.firstError ??= missingSocket(this.redis);
    } catch (error) {
      this.firstError ??= error as Error;
    }
    if (this.firstError) throw this.firstError;
  }

  send(command: Command): Promise<unknown> {
    if (!this.isOpen) return Promise.reject(new NotSentError('the connection was closed'));
    return sendTo(this.redis, command);
  }

  inOneWrite(work: () => void): void {
    inOneWrite([this.redis], work);
  }

  shardOf(): string {
    return ONE_SERVER;
  }

  close(): void {
    if (this.closed) return;
    this.closed = true;
    // A client that has ended still listens to the sentinels, if it ever reached a master.
    if (this.redis.status !== 'end' || this.hasConnected) this.redis.disconnect();
  }
}
