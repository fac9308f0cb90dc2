import type { Argument, Command } from '../client/client.js';
import type { Script } from '../scripts.js';
import type { Session } from './session.js';
import type { Watched } from './watchdog.js';

/** A script with its keys and arguments, or a plain command. */
export type Request =
  | {
      readonly script: Script;
      readonly keys: readonly string[];
      readonly args: readonly Argument[];
    }
  | { readonly command: string; readonly args: readonly Argument[] };

/**
 * One request on its way to Redis. It runs at most once: the only repeat follows NOSCRIPT, which
 * proves that it did not run. Subclasses say what becomes of the reply.
 */
export abstract class Call implements Command, Watched {
  name = '';
  args: Argument[] = [];
  repliesInBytes = false;
  dueMs = 0;
  position = -1;
  /** Cluster has put it off, because its keys are on their way to another shard. */
  protected migrating = false;
  protected timedOut = false;
  /** It is set from when the request is sent until its reply is no longer awaited. */
  private session: Session | undefined;
  private shard = '';
  private overdue = false;

  constructor(
    private readonly request: Request,
    readonly slot: number,
  ) {}

  /** These two may come after `onNoAnswer`. */
  protected abstract onReply(reply: unknown): void;
  abstract onError(error: unknown, sent: boolean): void;
  /** The time is up. If the request was not sent, it never will be. */
  protected abstract onNoAnswer(sent: boolean): void;

  sendOn(session: Session): void {
    if (this.timedOut) return;
    this.session = session;
    this.shard = session.client.shardOf(this.slot);
    session.countAwaited(1);
    this.write(session);
  }

  onMigration(): void {
    this.migrating = true;
  }

  onTimeout(): void {
    const { session } = this;
    this.timedOut = true;
    this.overdue = session !== undefined && !this.migrating;
    if (this.overdue) session!.countOverdue(this.shard, 1);
    this.onNoAnswer(session !== undefined);
  }

  /** Lets a replaced connection close without waiting for this reply. */
  protected abandon(): void {
    this.session?.countAwaited(-1);
    this.session = undefined;
  }

  private write(session: Session): void {
    const { request } = this;
    if ('script' in request) {
      const { script, keys, args } = request;
      const withSource = session.isFirstUse(script, this.shard);
      this.name = withSource ? 'eval' : 'evalsha';
      this.args = [withSource ? script.source : script.sha, String(keys.length), ...keys, ...args];
      this.repliesInBytes = script.repliesInBytes === true;
    } else {
      this.name = request.command;
      this.args = [...request.args];
    }
    session.client.send(this).then(
      (reply) => {
        this.onReply(reply);
        this.end(session);
      },
      (error: Error) => {
        const unknownScript = this.name === 'evalsha' && error.message.includes('NOSCRIPT');
        if (unknownScript) session.forgetScripts(this.shard);
        if (unknownScript && !this.timedOut) return this.write(session);
        this.onError(error, true);
        this.end(session);
      },
    );
  }

  private end(session: Session): void {
    this.abandon();
    if (this.overdue) session.countOverdue(this.shard, -1);
  }
}
