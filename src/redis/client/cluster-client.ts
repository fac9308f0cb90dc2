import type { Cluster, Redis } from 'ioredis';
import { RateLimitConfigError } from '../../core/input/errors.js';
import { type Client, type Command, NotSentError, UNKNOWN_SHARD } from './client.js';
import { hasHungUp, inOneWrite, missingSocket, sendTo } from './server-client.js';

const REDIRECTION = /^(MOVED|ASK|TRYAGAIN) /;

/**
 * A client of a Cluster. It sends a command straight to the master of its slot, and leaves it to
 * ioredis only after a redirection, because preparing for one is costly.
 */
export class ClusterClient implements Client {
  /** This holds the latest client of each node, also when that has ended. */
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
    const node = this.masterOf(command);
    if (node === undefined) return this.redirect(command);
    // Nodes connect with their first command, so this is how the boot checks one.
    const unsupported = missingSocket(node);
    if (unsupported) return Promise.reject(unsupported);
    if (hasHungUp(node)) return this.redirect(command);
    return sendTo(node, command).catch((error: Error) => {
      if (!this.everReady.has(node)) throw this.notSent(error);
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
  }

  private masterOf({ slot }: Command): Redis | undefined {
    return this.nodes.get(this.shardOf(slot));
  }

  private async redirect(command: Command): Promise<unknown> {
    // SCAN has no key, so ioredis would send it to any node.
    if (!this.isOpen || command.name === 'scan') throw this.notSent(new Error('no connection'));
    const before = this.masterOf(command);
    const ended = before && hasHungUp(before) ? before : undefined;
    try {
      return await sendTo(this.cluster, command);
    } catch (error) {
      // Other nodes only redirect, so the command has not run unless its master was reached.
      const master = this.masterOf(command);
      const reached = master !== undefined && master !== ended && this.everReady.has(master);
      throw reached || (error as Error).name === 'ReplyError'
        ? error
        : this.notSent(error as Error);
    }
  }

  private notSent(error: Error): NotSentError {
    return new NotSentError((this.nodeError ?? error).message);
  }
}
