import { messageOf } from '../../core/input/errors.js';
import { parseUnits } from '../../core/input/parse.js';

/** Asks one rule's `finalCost` about a call's result or each of its chunks, and keeps the last cost. */
export class FinalCost {
  /** The cost is undefined while no chunk has given one. */
  cost: number | undefined;
  /**
   * The message of the function's first error, which matters only if no chunk gives a cost. The
   * error itself would keep a dropped stream from being collected, through its stack trace.
   */
  failure: string | undefined;
  /** The answers of an async function that have yet to come. */
  readonly pending = new Set<Promise<void>>();
  private chunks = 0;
  /** The number of the chunk that gave `cost`, since async answers may come out of order. */
  private costChunk = 0;

  constructor(private readonly read: (result: unknown) => unknown) {}

  noteChunk(chunk: unknown): void {
    this.ask(chunk, ++this.chunks, (error) => (this.failure ??= messageOf(error)));
  }

  /** Asks about the stream itself, as for a file that knows its length. Any chunk's cost wins. */
  noteStream(stream: object): void {
    if (this.cost === undefined) this.ask(stream, 0, () => {});
  }

  private ask(value: unknown, number: number, fail: (error: unknown) => void): void {
    try {
      const cost = this.read(value);
      if (typeof cost !== 'object' || cost === null) return this.take(cost, number);
      const answer = Promise.resolve(cost)
        .then((resolved) => this.take(resolved, number))
        .catch(fail)
        .finally(() => this.pending.delete(answer));
      this.pending.add(answer);
    } catch (error) {
      fail(error);
    }
  }

  private take(cost: unknown, number: number): void {
    if (cost === undefined || cost === null || number < this.costChunk) return;
    this.cost = parseUnits('its result', cost, 0);
    this.costChunk = number;
  }
}
