import type { Cluster, Command, Redis } from 'ioredis';
import type { Script } from './scripts.js';

export type ScriptCallback = (error: Error | undefined, reply?: unknown) => void;

const PING = '*1\r\n$4\r\nping\r\n';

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

  /** `commandClass` is undefined for ioredis-mock. `operands` are those of EVAL after the script. */
  constructor(
    private readonly client: Redis | Cluster,
    private readonly commandClass: typeof Command | undefined,
    private readonly script: Script,
    private operands: string[],
    private callback: ScriptCallback | undefined,
  ) {
    this.send('evalsha', script.sha);
  }

  /** From now on it will not be written to Redis, if it has not been yet. */
  cancel(): void {
    this.cancelled = true;
  }

  private send(name: 'evalsha' | 'eval', body: string): void {
    const [keyCount, ...rest] = this.commandClass ? [] : this.operands;
    const replied = this.commandClass
      ? this.sendOnce(this.commandClass, name, body)
      : this.client[name](body, Number(keyCount), ...rest);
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
    const command = new commandClass(name, [body], { replyEncoding });
    // The constructor would flatten and convert them, which plain strings do not need.
    command.args = [body].concat(this.operands);
    let [armed, written] = [true, false];
    const toWritable: Command['toWritable'] = (socket) => {
      written = armed && !this.cancelled;
      armed = false;
      return written ? commandClass.prototype.toWritable.call(command, socket) : PING;
    };
    command.toWritable = toWritable;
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
