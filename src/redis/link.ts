import type { Reporter } from '../core/model/events.js';
import type { Clock } from '../core/model/store.js';
import { Connection, type RedisSource } from './client/connection.js';
import { KeyLayout, sharedKeyValue } from './key-layout.js';
import type { ScriptCall } from './client/script-call.js';
import type { Script } from './scripts.js';
import { Watchdog } from './client/watchdog.js';

export interface RedisContextOptions {
  readonly source: RedisSource;
  readonly prefix: string;
  readonly timeoutMs: number;
  readonly clock: Clock;
  readonly clockIsInjected: boolean;
  readonly reporter: Reporter;
}

/** All that is needed to talk to one app's data in Redis. */
export class RedisContext {
  readonly connection: Connection;
  readonly layout: KeyLayout;
  readonly watchdog: Watchdog;
  /** Time comes from this process, not from Redis. */
  readonly usesOwnClock: boolean;

  constructor(readonly options: RedisContextOptions) {
    this.connection = new Connection(options.source);
    this.layout = new KeyLayout(options.prefix);
    this.watchdog = new Watchdog(options.timeoutMs);
    this.usesOwnClock = options.clockIsInjected || this.connection.isMock;
  }

  /** Runs a script at most once, and rejects if Redis does not answer in time. */
  run(script: Script, keys: string[], args: string[], leastTimeoutMs = 0): Promise<unknown> {
    let call: ScriptCall;
    const reply = new Promise((resolve, reject) => {
      call = this.connection.run(script, keys, args, (error, value) =>
        error ? reject(error) : resolve(value),
      );
    });
    const patient = leastTimeoutMs > this.options.timeoutMs;
    const watchdog = patient ? new Watchdog(leastTimeoutMs) : this.watchdog;
    return watchdog.limit(reply, () => call.cancel()).finally(() => watchdog.rest());
  }

  /** Background work on the key of `name`, and that key with each suffix. It never piles up. */
  async runShared(
    script: Script,
    name: string,
    suffixes: readonly string[],
    args: string[],
  ): Promise<unknown> {
    const { connection, layout } = this;
    const key = sharedKeyValue(name);
    if (!connection.canAsk(key)) throw new Error('Redis is not answering');
    try {
      return await this.run(
        script,
        ['', ...suffixes].map((suffix) => layout.shared(name) + suffix),
        args,
      );
    } catch (error) {
      connection.noteSilence(key);
      throw error;
    }
  }

  close(): void {
    this.connection.close();
    this.watchdog.rest();
  }
}
