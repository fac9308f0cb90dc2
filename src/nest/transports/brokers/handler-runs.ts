/** Remembers which handlers of a pattern have had one event, so that none gets it twice. */
export class HandlerRuns {
  private readonly finished: Set<string>;
  private readonly running = new Map<string, Promise<unknown>>();

  constructor(finished: readonly string[] = []) {
    this.finished = new Set(finished);
  }

  get finishedHandlers(): string[] {
    return [...this.finished];
  }

  get isEmpty(): boolean {
    return this.finished.size + this.running.size === 0;
  }

  has(handler: string): boolean {
    return this.finished.has(handler) || this.running.has(handler);
  }

  finish(handler: string): void {
    this.finished.add(handler);
  }

  /** Runs `work`, unless the handler has finished or is still at it. Work that fails does not count. */
  once(handler: string, work: () => Promise<unknown>): Promise<unknown> {
    if (this.finished.has(handler)) return Promise.resolve();
    return this.running.getOrInsertComputed(handler, () =>
      work()
        .then((result) => (this.finish(handler), result))
        .finally(() => this.running.delete(handler)),
    );
  }
}
