import { clearTimeout, setTimeout } from 'node:timers';
import type { RedisContext } from './link.js';
import { remedyFor } from './remedies.js';
import { SELF_TEST } from './scripts.js';

const FIRST_PROBE_MS = 25;
const MAX_PROBE_MS = 250;
/** The right server has answered, so another connection would not help. */
const CANNOT_WRITE = /\b(OOM|MISCONF|NOREPLICAS|BUSY)\b/;

/** Knows whether one server is down, and finds out in the background when it is back. */
export class Breaker {
  down = false;
  private downAt = 0;
  private timer: NodeJS.Timeout | undefined;
  private closed = false;

  constructor(
    private readonly link: RedisContext,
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
    this.probeLater(key, FIRST_PROBE_MS);
  }

  close(): void {
    this.closed = true;
    clearTimeout(this.timer);
  }

  private get title(): string {
    return this.link.connection.cluster ? `Redis (${this.shard})` : 'Redis';
  }

  private probeLater(key: string, delayMs: number): void {
    this.timer = setTimeout(() => {
      void this.probe(key).then((problem) => {
        if (this.closed) return;
        if (problem === undefined) return this.recover();
        this.diagnose(problem, key);
        this.probeLater(key, Math.min(MAX_PROBE_MS, 2 * delayMs));
      });
    }, delayMs).unref();
  }

  /** Resolves to what is wrong, or to undefined if the server takes writes. */
  private async probe(key: string): Promise<string | undefined> {
    const { connection, layout } = this.link;
    if (!connection.canAsk(key)) return connection.describe(connection.lastError ?? 'no answer');
    try {
      const reply = await this.link.run(SELF_TEST, [layout.scratch(key)], []);
      return Number(reply) === 1 ? undefined : 'an unexpected reply';
    } catch (error) {
      return connection.describe(error);
    }
  }

  private diagnose(problem: string, key: string): void {
    if (CANNOT_WRITE.test(problem)) return;
    const { connection, options } = this.link;
    const remedy = remedyFor(problem, this.link);
    if (remedy) options.reporter.warnOnce(remedy, `${this.title} answers "${problem}". ${remedy}`);
    connection.noteSilence(key);
    connection.seekServer();
  }

  private recover(): void {
    const { connection, options } = this.link;
    connection.stopSeeking();
    this.down = false;
    const downMs = Math.round(performance.now() - this.downAt);
    options.reporter.log.log(`${this.title} is back after ${downMs} ms.`);
    options.reporter.emit({ type: 'store-up', shard: this.shard, downMs });
  }
}
