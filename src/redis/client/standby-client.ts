import type { Redis } from 'ioredis';
import { OWN_CLIENT_OPTIONS, reconnect } from './own-client.js';

/**
 * A copy of a borrowed client, for the time in which Redis is back and that client is not: it may
 * be backing off, or holding a dead socket or a demoted master. It is not ours to reconnect.
 */
export class StandbyClient {
  /** The copy, while it serves in place of the borrowed client. */
  serving: Redis | undefined;
  private copy: Redis | undefined;
  /** An earlier copy, which may still be waiting for its last replies. */
  private leaving: Redis | undefined;

  constructor(
    private readonly borrowed: Redis,
    private readonly onError: (error: Error) => void,
  ) {}

  /** Opens the copy, or gives it a new socket. A client that the app has ended gets none. */
  connect(): void {
    const { borrowed } = this;
    if (this.copy) return reconnect(this.copy);
    if (borrowed.status === 'end') return;
    const db = borrowed.condition?.select ?? borrowed.options.db;
    const options = { ...OWN_CLIENT_OPTIONS, db, lazyConnect: false, enableOfflineQueue: true };
    this.copy = borrowed.duplicate(options).on('error', this.onError);
    borrowed.on('ready', this.release).on('end', this.release);
  }

  /** True if the copy has just begun to serve. */
  takeOver(): boolean {
    if (this.serving || this.copy?.status !== 'ready') return false;
    this.serving = this.copy;
    return true;
  }

  readonly release = (): void => {
    if (!this.copy) return;
    this.borrowed.off('ready', this.release).off('end', this.release);
    this.leaving?.disconnect();
    const leaving = (this.leaving = this.copy);
    if (this.serving?.status === 'ready') leaving.quit().catch(() => leaving.disconnect());
    else leaving.disconnect();
    this.copy = this.serving = undefined;
  };

  close(): void {
    this.release();
    this.leaving?.disconnect();
  }
}
