import { performance } from 'node:perf_hooks';
import { clearTimeout, setTimeout } from 'node:timers';
import type { CallError } from '../connection/call-error.js';
import type { Outage, OutageCause } from '../redis-context.js';
import type { RedisParts } from '../redis-parts.js';
import { inspect } from './inspector.js';
import { adviceFor } from './remedies.js';

const FIRST_PROBE_MS = 25;
const MAX_PROBE_MS = 250;
const IDLE_PROBE_MS = 1000;
/** An outage that lasts this long gets a new connection, and then one at each interval. */
const FIRST_REPLACEMENT_MS = 500;
const REPLACEMENT_INTERVAL_MS = 2000;
/** These errors come from the right server, so another connection would not help. */
const RIGHT_SERVER = /\b(OOM|MISCONF|NOREPLICAS|BUSY|LOADING)\b/;

function causeOf({ kind, message }: CallError): OutageCause {
  if (/\bOOM\b/.test(message)) return 'full';
  if (/\b(READONLY|MISCONF|NOREPLICAS)\b/.test(message)) return 'read-only';
  return kind === 'error-reply' ? 'rejected' : 'silent';
}

/** Knows whether one server is down, and probes it in the background until it is back. */
export class Breaker {
  outage: Outage | undefined;
  /** The probes have paused, because the process is idle. */
  isPaused = false;
  /** This key value lives on the server. */
  private key = '';
  private downAt = 0;
  private replaceAt = 0;
  private delayMs = FIRST_PROBE_MS;
  private timer: NodeJS.Timeout | undefined;
  private probing: Promise<void> | undefined;
  private probedWhileIdle = false;
  /** The latest probe failed by a timeout, and not by an error. */
  private isSilent = false;
  private readonly returnListeners = new Set<() => void>();
  private closed = false;

  constructor(
    private readonly parts: RedisParts,
    private readonly shard: string,
    private readonly onRecovery: () => void,
  ) {}

  /** Begins an outage. `key` is a key value that lives on this server. */
  trip(error: CallError, key: string): void {
    if (this.outage || this.closed) return;
    const { shard } = this;
    const reason = error.message;
    this.outage = { shard, cause: causeOf(error), reason };
    this.key = key;
    this.downAt = performance.now();
    this.replaceAt = this.downAt + FIRST_REPLACEMENT_MS;
    this.delayMs = FIRST_PROBE_MS;
    this.probedWhileIdle = false;
    this.probeAfter(FIRST_PROBE_MS);
    const { reporter } = this.parts;
    reporter.log.warn(`${this.title} is unavailable (${reason}). Limits follow whenRedisFails.`);
    reporter.emit({ type: 'store-down', shard, reason });
  }

  /** Ends the outage if the server is back. It never rejects. */
  probe(): Promise<void> {
    if (!this.outage || this.closed) return Promise.resolve();
    const { parts } = this;
    clearTimeout(this.timer);
    this.isPaused = false;
    return (this.probing ??= inspect(parts, this.key, parts.connection.timeoutMs).then(
      () => this.recover(),
      (error: unknown) => this.stayDown(parts.connection.describe(error, true)),
    ));
  }

  /**
   * Probes now, and takes at most one timeout. A server that owes replies is not asked, so this
   * waits for it to catch up, which starts a probe.
   */
  async awaitReturn(): Promise<void> {
    if (!this.outage || this.closed) return;
    const { watchdog, timeoutMs } = this.parts.connection;
    let onReturn!: () => void;
    const returned = new Promise<void>((resolve) => this.returnListeners.add((onReturn = resolve)));
    const probed = this.probe().then(() => (this.isSilent ? returned : undefined));
    await watchdog.limit(probed, timeoutMs, 'the server is still down').catch(() => {});
    this.returnListeners.delete(onReturn);
  }

  /** The server has shown life. An idle process probes it once, to write back what it owes. */
  onHeard(): void {
    const idle = this.parts.activity.isIdle;
    if (idle && this.probedWhileIdle) return;
    this.probedWhileIdle = idle;
    void this.probe();
  }

  close(): void {
    this.closed = true;
    clearTimeout(this.timer);
  }

  private get title(): string {
    return this.parts.connection.source.isCluster ? `Redis (${this.shard})` : 'Redis';
  }

  private probeAfter(ms: number): void {
    this.timer = setTimeout(() => void this.probe(), ms).unref();
  }

  private stayDown(error: CallError): void {
    this.probing = undefined;
    if (this.closed) return;
    const { activity, connection, reporter } = this.parts;
    this.outage = { shard: this.shard, cause: causeOf(error), reason: error.message };
    this.isSilent = error.kind === 'timeout';
    const advice = adviceFor(error.message, this.parts);
    if (advice) reporter.warnOnce(advice, advice);
    if (!activity.isIdle) {
      this.replaceConnectionIfDue(error);
      this.delayMs = Math.min(MAX_PROBE_MS, 2 * this.delayMs);
      return this.probeAfter(this.delayMs);
    }
    this.isPaused = true;
    // Trying an address that takes no connection sends nothing, so an idle process may go on.
    const { isCluster, isSentinel } = connection.source;
    if (error.kind === 'unreachable' && !isCluster && !isSentinel) this.probeAfter(IDLE_PROBE_MS);
  }

  /** The socket may be dead, or lead to a master that has become a replica. */
  private replaceConnectionIfDue({ kind, message }: CallError): void {
    const { connection } = this.parts;
    const now = performance.now();
    // A Cluster follows a failover by itself.
    const mayHelp = connection.source.isCluster ? kind === 'timeout' : !RIGHT_SERVER.test(message);
    if (!mayHelp || now < this.replaceAt) return;
    this.replaceAt = now + REPLACEMENT_INTERVAL_MS;
    connection.openAnother();
  }

  private recover(): void {
    this.probing = undefined;
    if (this.closed) return;
    const { reporter } = this.parts;
    const downMs = Math.round(performance.now() - this.downAt);
    this.outage = undefined;
    this.onRecovery();
    for (const listener of this.returnListeners) listener();
    reporter.log.log(`${this.title} is back after ${downMs} ms.`);
    reporter.emit({ type: 'store-up', shard: this.shard, downMs });
  }
}
