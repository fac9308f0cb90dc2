import { messageOf } from '../../core/input/errors.js';
import { parseCost } from '../../core/input/parse.js';

/** Asks one rule's `finalCost` about a call's result or each of its chunks, and keeps the last cost. */
export class FinalCost {
  /** The cost, rounded up. It is undefined while no chunk has given one. */
  cost: number | undefined;
  /**
   * The message of the function's first error, which matters only if no chunk gives a cost. The
   * error itself would keep a dropped stream from being collected, through its stack trace.
   */
  failure: string | undefined;
  /** It is set until an async function has answered for every chunk so far. */
  pending: Promise<void> | undefined;
  /** The last cost as it was given, so that a sum of fractions is rounded only once. */
  private soFar = 0;

  constructor(
    private readonly read: (result: unknown, soFar: number) => unknown,
    private readonly onCost: () => void,
  ) {}

  noteChunk(chunk: unknown): void {
    this.inTurn(() => this.ask(chunk, (error) => (this.failure ??= messageOf(error))));
  }

  /** Asks about the stream itself, as for a file that knows its length, if no chunk gave a cost. */
  noteStream(stream: object): void {
    this.inTurn(() => (this.cost === undefined ? this.ask(stream, () => {}) : undefined));
  }

  /** Each question needs the answer to the one before it. */
  private inTurn(question: () => Promise<void> | undefined): void {
    const answer = this.pending ? this.pending.then(question) : question();
    const pending = answer?.then(() => {
      if (this.pending === pending) this.pending = undefined;
    });
    this.pending = pending;
  }

  private ask(value: unknown, fail: (error: unknown) => void): Promise<void> | undefined {
    try {
      const cost = this.read(value, this.soFar);
      if (typeof cost !== 'object' || cost === null) return void this.take(cost);
      return Promise.resolve(cost)
        .then((resolved) => this.take(resolved))
        .catch(fail);
    } catch (error) {
      return void fail(error);
    }
  }

  private take(cost: unknown): void {
    if (cost === undefined || cost === null) return;
    this.cost = parseCost('its result', cost, 0);
    this.soFar = Number(cost);
    this.onCost();
  }
}
