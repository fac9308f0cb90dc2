import type { Cluster, Redis } from 'ioredis';
import { type Client, type Command, NotSentError, ONE_SERVER } from './client.js';

export function sendTo(client: Redis | Cluster, command: Command): Promise<unknown> {
  const { name, args, repliesInBytes } = command;
  return repliesInBytes ? client.callBuffer(name, args) : client.call(name, args);
}

/** Holds back the clients' writes until `work` is done. A client that is ready has a `stream`. */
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
  private firstError: Error | undefined;

  constructor(private readonly redis: Redis) {
    redis.removeAllListeners('error').on('error', (error: Error) => (this.firstError ??= error));
    // A client that has ended still holds its connections to the sentinels.
    redis.once('end', () => this.close());
  }

  get isOpen(): boolean {
    return !this.closed && this.redis.status === 'ready';
  }

  async connect(): Promise<void> {
    try {
      await this.redis.connect();
      // ioredis reports a failed AUTH or SELECT only as an event, which comes before this reply.
      await this.redis.ping();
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
    this.redis.disconnect();
  }
}
