import type { Cluster, Redis } from 'ioredis';
import { RateLimitConfigError } from '../../core/input/errors.js';
import { type Client, type Command, NotSentError, UNKNOWN_SHARD } from './client.js';
import { inOneWrite, sendTo } from './server-client.js';

const REDIRECTION = /^(MOVED|ASK|TRYAGAIN) /;

/**
 * A client of a Cluster. It sends a command straight to the master of its slot, and leaves it to
 * ioredis only after a redirection, because preparing for one is costly.
 */
export class ClusterClient implements Client {
  private readonly nodes = new Map<string, Redis>();
  private readonly everReady = new WeakSet<Redis>();
  private nodeError: Error | undefined;

  constructor(private readonly cluster: Cluster) {
    if (!Array.isArray(cluster.slots)) {
      throw new RateLimitConfigError(
        'This version of ioredis has no Cluster.slots, so the limiter cannot tell which shard ' +
          'holds a key. Use ioredis 5 or 6.',
      );
    }
    cluster.on('error', () => {});
    cluster.on('node error', (error: Error) => (this.nodeError = error));
    cluster.on('+node', (node: Redis) => this.add(node));
  }

  get isOpen(): boolean {
    return this.cluster.status === 'ready';
  }

  async connect(): Promise<void> {
    try {
      await this.cluster.connect();
    } catch (error) {
      throw this.nodeError ?? error;
    }
  }

  send(command: Command): Promise<unknown> {
    const node = this.nodes.get(this.shardOf(command.slot));
    if (node === undefined) return this.redirect(command);
    return sendTo(node, command).catch((error: Error) => {
      if (!this.everReady.has(node)) throw new NotSentError((this.nodeError ?? error).message);
      if (!REDIRECTION.test(error.message)) throw error;
      if (!error.message.startsWith('MOVED')) command.onMigration();
      return this.redirect(command);
    });
  }

  inOneWrite(work: () => void): void {
    inOneWrite(this.nodes.values(), work);
  }

  shardOf(slot: number): string {
    return this.cluster.slots[slot]?.[0] ?? UNKNOWN_SHARD;
  }

  close(): void {
    this.cluster.disconnect();
  }

  private add(node: Redis): void {
    const name = `${node.options.host}:${node.options.port}`;
    this.nodes.set(name, node);
    node.once('ready', () => this.everReady.add(node));
    node.once('end', () => this.nodes.get(name) === node && this.nodes.delete(name));
  }

  private redirect(command: Command): Promise<unknown> {
    // SCAN has no key, so ioredis would send it to any node.
    if (this.isOpen && command.name !== 'scan') return sendTo(this.cluster, command);
    return Promise.reject(new NotSentError('the connection was closed'));
  }
}
