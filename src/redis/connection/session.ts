import { clearTimeout, setTimeout } from 'node:timers';
import type { Client } from '../client/client.js';
import type { Script } from '../scripts.js';

/** This long after its timeout, the reply to a call is given up for lost. */
export const LATE_REPLY_MS = 60_000;

/** One client from its login to its end, and what has been sent through it. */
export class Session {
  private readonly scriptsByShard = new Map<string, Set<Script['sha']>>();
  private readonly overdueByShard = new Map<string, number>();
  /** The number of replies that someone still waits for. */
  private awaited = 0;
  private retirement: { readonly timer: NodeJS.Timeout; readonly onClosed: () => void } | undefined;

  constructor(
    readonly client: Client,
    /** It is called when a silent server has caught up. */
    private readonly onHeard: () => void,
  ) {}

  /** Gives true the first time for each script and shard, when the source must be sent. */
  isFirstUse({ sha }: Script, shard: string): boolean {
    let known = this.scriptsByShard.get(shard);
    if (known === undefined) this.scriptsByShard.set(shard, (known = new Set()));
    if (known.has(sha)) return false;
    known.add(sha);
    return true;
  }

  /** A server that lacks one script has probably lost them all. */
  forgetScripts(shard: string): void {
    this.scriptsByShard.delete(shard);
  }

  /** A server is silent while it owes the reply to a call that has timed out. */
  isSilent(shard: string): boolean {
    return this.overdueByShard.has(shard);
  }

  countOverdue(shard: string, change: 1 | -1): void {
    const count = (this.overdueByShard.get(shard) ?? 0) + change;
    if (count > 0) return void this.overdueByShard.set(shard, count);
    this.overdueByShard.delete(shard);
    this.onHeard();
  }

  countAwaited(change: 1 | -1): void {
    this.awaited += change;
    if (this.awaited === 0 && this.retirement) this.close();
  }

  /** Closes the client once the awaited replies have come, or cannot be expected any more. */
  retire(onClosed: () => void): void {
    this.retirement = { timer: setTimeout(() => this.close(), LATE_REPLY_MS).unref(), onClosed };
    if (this.awaited === 0) this.close();
  }

  close(): void {
    clearTimeout(this.retirement?.timer);
    this.retirement?.onClosed();
    this.retirement = undefined;
    this.client.close();
  }
}
