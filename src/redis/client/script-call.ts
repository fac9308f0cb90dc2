import type { Cluster, Command, Redis } from 'ioredis';
import type { Script } from '../scripts.js';

export type ScriptCallback = (error: Error | undefined, reply?: unknown) => void;

const PING = '*1\r\n$4\r\nping\r\n';
const REDIRECTION = /^(MOVED|ASK|TRYAGAIN|CLUSTERDOWN) /;

function isPong(reply: unknown): boolean {
  return (
    reply === 'PONG' || (Buffer.isBuffer(reply) && reply.length === 4 && String(reply) === 'PONG')
  );
}

/**
 * A script call under way. ioredis sends a command again when its reply is lost, which would charge
 * twice. So a command of ours is written once; it is armed again only by an error reply, such as a
 * redirection, which proves that it did not run. Any other repeat goes out as a PING, and fails.
 */
export class ScriptCall {
  /** Cluster has put it off, because its keys are on their way to another shard. */
  migrating = false;
  private cancelled = false;

  /**
   * `commandClass` is undefined for ioredis-mock. `operands` are those of EVAL after the script.
   * With a `slot`, Cluster first sends it as it would a pipeline's command: without preparing to
   * follow redirections, which is costly and seldom needed.
   */
  constructor(
    private readonly client: Redis | Cluster,
    private readonly commandClass: typeof Command | undefined,
    private readonly script: Script,
    private operands: string[],
    private callback: ScriptCallback | undefined,
    private slot: number | undefined,
  ) {
    this.send('evalsha', script.sha);
  }

  /** From now on it will not be written to Redis, if it has not been yet. */
  cancel(): void {
    this.cancelled = true;
  }

  private send(name: 'evalsha' | 'eval', body: string): void {
    const replied = this.commandClass
      ? this.sendOnce(this.commandClass, name, body)
      : this.client[name](body, Number(this.operands[0]), ...this.operands.slice(1));
    replied.then(
      (reply) => this.finish(isPong(reply) ? new Error('a reply was lost') : undefined, reply),
      (error: Error) => {
        if (name === 'eval' || !error.message.includes('NOSCRIPT')) this.finish(error);
        else this.send('eval', this.script.source);
      },
    );
  }

  private sendOnce(commandClass: typeof Command, name: string, body: string): Promise<unknown> {
    const replyEncoding = this.script.repliesInBytes ? null : 'utf8';
    const command = new commandClass(name, [], { replyEncoding });
    // The constructor would flatten and convert them, which plain strings do not need.
    // V8 would move a literal to the old heap, where it keeps its keys from being collected.
    command.args = [body].concat(this.operands);
    let [armed, written] = [true, false];
    const toWritable: Command['toWritable'] = (socket) => {
      written = armed && !this.cancelled;
      armed = false;
      return written ? commandClass.prototype.toWritable.call(command, socket) : PING;
    };
    command.toWritable = toWritable;
    if (this.slot !== undefined) {
      this.client.sendCommand(command, undefined, { slot: this.slot });
      return command.promise.catch((error: Error) => {
        const unsent = armed;
        armed = false;
        if (!unsent && !(written && REDIRECTION.test(error.message))) throw error;
        this.slot = undefined;
        return this.sendOnce(commandClass, name, body);
      });
    }
    this.client.sendCommand(command);
    // Only now, since Cluster has just put its own handler there.
    const { reject } = command;
    const rearmAndReject: Command['reject'] = (error) => {
      if (written && error.name === 'ReplyError') armed = true;
      this.migrating ||= error.message.startsWith('TRYAGAIN');
      reject.call(command, error);
    };
    command.reject = rearmAndReject;
    return command.promise;
  }

  /** A command outlives young collections, so it must not keep its batch alive. */
  private finish(error: Error | undefined, reply?: unknown): void {
    const { callback } = this;
    this.callback = undefined;
    this.operands = [];
    callback?.(error, reply);
  }
}
