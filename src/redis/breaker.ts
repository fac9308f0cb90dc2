import { clearTimeout, setTimeout } from 'node:timers';
import type { Link } from './link.js';
import { SELF_TEST } from './scripts.js';

const FIRST_PROBE_MS = 25;
const MAX_PROBE_MS = 1000;
/** Failed probes after which a connection that looks healthy is no longer believed. */
const PROBES_PER_SEEK = 3;

/** Knows whether one server is down, and finds out in the background when it is back. */
export class Breaker {
  down = false;
  private downAt = 0;
  private timer: NodeJS.Timeout | undefined;
  private closed = false;

  constructor(
    private readonly link: Link,
    private readonly shard: string,
  ) {}

  /** `key` is a key value that lives on this server. */
  trip(error: unknown, key: string): void {
    if (this.down || this.closed) return;
    this.down = true;
    this.downAt = performance.now();
    const { reporter } = this.link.options;
    const reason = this.link.connection.describe(error);
    reporter.log.warn(`${this.title} is unavailable (${reason}). Limits follow whenRedisFails.`);
    reporter.emit({ type: 'store-down', shard: this.shard, reason });
    this.probeLater(key, 0, 0);
  }

  close(): void {
    this.closed = true;
    clearTimeout(this.timer);
  }

  private get title(): string {
    return this.link.connection.cluster ? `Redis (${this.shard})` : 'Redis';
  }

  private probeLater(key: string, attempts: number, failures: number): void {
    if (this.closed) return;
    const delayMs = Math.min(MAX_PROBE_MS, FIRST_PROBE_MS * 2 ** attempts);
    this.timer = setTimeout(() => void this.probe(key, attempts + 1, failures), delayMs).unref();
  }

  private async probe(key: string, attempts: number, failures: number): Promise<void> {
    const { connection, layout, options } = this.link;
    try {
      if (!connection.ready) throw new Error('not connected');
      await this.link.run(SELF_TEST, [layout.scratch(key)], []);
    } catch {
      const failed = connection.connecting ? 0 : failures + 1;
      const seeking = failed > 0 && (connection.cluster || failed % PROBES_PER_SEEK === 0);
      if (seeking && !this.closed) connection.seekServer();
      return this.probeLater(key, attempts, failed);
    }
    if (this.closed) return;
    this.down = false;
    const downMs = Math.round(performance.now() - this.downAt);
    options.reporter.log.log(`${this.title} is back after ${downMs} ms.`);
    options.reporter.emit({ type: 'store-up', shard: this.shard, downMs });
  }
}
