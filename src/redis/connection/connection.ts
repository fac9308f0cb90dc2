import { setImmediate } from 'node:timers';
import slotOf from 'cluster-key-slot';
import { detached } from '../../core/detached.js';
import { RateLimitConfigError } from '../../core/input/errors.js';
import { type Client, type ClientSource, ONE_SERVER, UNKNOWN_SHARD } from '../client/client.js';
import { CallError, callErrorOf, unexpectedReply } from './call-error.js';
import { Call, type Request } from './call.js';
import { Session } from './session.js';
import { Watchdog } from './watchdog.js';

/** A new client gets at least this long to connect and log in. */
const CONNECT_MS = 3000;

/** A call whose late reply is of no use. */
class PromisedCall extends Call {
  constructor(
    request: Request,
    slot: number,
    private readonly connection: Connection,
    private readonly timeoutMs: number,
    private readonly resolve: (reply: unknown) => void,
    private readonly reject: (error: Error) => void,
  ) {
    super(request, slot);
  }

  protected onReply(reply: unknown): void {
    this.connection.watchdog.release(this);
    this.resolve(reply);
  }

  onError(error: unknown, sent: boolean): void {
    this.connection.watchdog.release(this);
    if (error instanceof RateLimitConfigError) this.reject(error);
    else this.reject(this.connection.describe(error, sent));
  }

  protected onNoAnswer(sent: boolean): void {
    this.abandon();
    this.reject(timeoutError(this.timeoutMs, sent));
  }
}

export function timeoutError(ms: number, sent: boolean): CallError {
  return sent
    ? new CallError(`no answer within ${ms} ms`, 'unknown', 'timeout')
    : new CallError(`no connection within ${ms} ms`, 'not-run', 'timeout');
}

/**
 * Sends calls through a client that works. It opens one when a call needs it, so an idle process
 * does not reconnect. A replaced client stays open for the replies that it still owes.
 */
export class Connection {
  readonly watchdog: Watchdog;
  /** It is called when a silent server has caught up, or a new client is ready. */
  onHeard: () => void = () => {};
  /** The calls of this turn have already waited this long for Redis. See `chargeWait`. */
  waitedMs = 0;
  private current: Session | undefined;
  private opening: Client | undefined;
  /** These calls wait for `opening`. */
  private unsent: Call[] = [];
  private readonly retired = new Set<Session>();
  /** The latest client that worked still knows the Cluster's slots after it has closed. */
  private lastClient: Client | undefined;
  private closed = false;

  constructor(
    readonly source: ClientSource,
    readonly timeoutMs: number,
  ) {
    this.watchdog = new Watchdog(timeoutMs);
    source.watch(() => detached(() => this.startOver()));
  }

  /** Gives the Cluster slot of a Redis key, or 0 without Cluster. */
  slotOf(name: string): number {
    return this.source.isCluster ? slotOf(name) : 0;
  }

  shardOf(slot: number): string {
    return this.lastClient?.shardOf(slot) ?? (this.source.isCluster ? UNKNOWN_SHARD : ONE_SERVER);
  }

  /** The caller must be `detached`, and must release the call from the watchdog when it ends. */
  send(call: Call, timeoutMs: number): void {
    this.watchdog.watch(call, timeoutMs);
    if (this.current?.client.isOpen) return call.sendOn(this.current);
    this.unsent.push(call);
    this.openAnother();
  }

  /** Makes all that `work` sends one write to each socket. */
  inOneWrite(work: () => void): void {
    if (this.current) this.current.client.inOneWrite(work);
    else work();
  }

  /** Rejects with a `CallError`. It does so at once if the server is silent, so nothing piles up. */
  ask(request: Request, slot: number, timeoutMs = this.timeoutMs): Promise<unknown> {
    return new Promise((resolve, reject) => {
      if (this.current?.client.isOpen && this.current.isSilent(this.shardOf(slot))) {
        return reject(new CallError(`no answer within ${this.timeoutMs} ms`, 'not-run', 'timeout'));
      }
      const call = new PromisedCall(request, slot, this, timeoutMs, resolve, reject);
      detached(() => this.send(call, timeoutMs));
    });
  }

  async readField(key: string, field: string, timeoutMs?: number): Promise<string | null> {
    const request = { command: 'hget', args: [key, field] };
    const reply = await this.ask(request, this.slotOf(key), timeoutMs);
    if (typeof reply !== 'string' && reply !== null) throw unexpectedReply();
    return reply;
  }

  /** Opens a client, which takes over once it is ready. Until then the present one serves. */
  openAnother(): void {
    if (this.opening) return;
    try {
      if (this.closed) throw new Error('the limiter is closed');
      this.opening = this.source.open();
    } catch (error) {
      // The sender of a call does not expect its answer before `send` has returned.
      return void Promise.resolve().then(() => this.failUnsent(error));
    }
    const client = this.opening;
    const ms = Math.max(CONNECT_MS, this.timeoutMs);
    this.watchdog.limit(client.connect(), ms, `no connection within ${ms} ms`).then(
      () => (this.opening === client ? this.adopt(client) : client.close()),
      (error: unknown) => {
        client.close();
        if (this.opening !== client) return;
        this.opening = undefined;
        this.failUnsent(error);
      },
    );
  }

  /** Takes `ms` off the timeout of the decisions that are made in this turn. */
  chargeWait(ms: number): void {
    this.waitedMs = ms;
    setImmediate(() => (this.waitedMs = 0));
  }

  describe(error: unknown, sent: boolean): CallError {
    return error instanceof CallError ? error : callErrorOf(error, sent, this.source.passwords);
  }

  close(): void {
    this.closed = true;
    this.source.unwatch();
    this.startOver();
    for (const session of this.retired) session.close();
    this.watchdog.close();
  }

  private adopt(client: Client): void {
    this.retireCurrent();
    const session = new Session(client, () => this.current === session && this.onHeard());
    this.current = session;
    this.lastClient = client;
    this.opening = undefined;
    for (const call of this.unsent.splice(0)) call.sendOn(session);
    this.onHeard();
  }

  private startOver(): void {
    this.retireCurrent();
    this.opening?.close();
    this.opening = undefined;
    if (this.unsent.length > 0) this.openAnother();
  }

  private retireCurrent(): void {
    const session = this.current;
    if (session === undefined) return;
    this.current = undefined;
    this.retired.add(session);
    session.retire(() => this.retired.delete(session));
  }

  private failUnsent(error: unknown): void {
    for (const call of this.unsent.splice(0)) call.onError(error, false);
  }
}
