import type { Reading } from '../core/store.js';

const NUMBER_BYTES = 8;
/** The length of a brief report, in numbers. */
const SHORTEST_REPORT = 4;

export function isReply(reply: unknown): reply is Buffer | string {
  if (typeof reply === 'string') return reply !== '';
  const numbers = Buffer.isBuffer(reply) ? reply.length / NUMBER_BYTES : 0;
  return numbers >= SHORTEST_REPORT && Number.isInteger(numbers);
}

/** ioredis-mock gives the numbers as text. */
function bytesOf(text: string): Buffer {
  const numbers = text.trim().split(/\s+/);
  const bytes = Buffer.alloc(numbers.length * NUMBER_BYTES);
  numbers.forEach((number, i) => bytes.writeDoubleLE(Number(number), i * NUMBER_BYTES));
  return bytes;
}

/** Reads the driver's reply, one key after another: see `report` in lua/prelude.lua. */
export class Reply {
  /** Of the last reading: the calls that its operation admitted; negative if a key is no counter. */
  admitted = 0;
  /** Of the last reading of a change: the `max` of the counter's last charge. */
  max = 0;
  private readonly view: DataView;
  private offset = 0;

  constructor(reply: Buffer | string) {
    const bytes = typeof reply === 'string' ? bytesOf(reply) : reply;
    this.view = new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength);
  }

  get ended(): boolean {
    return this.offset >= this.view.byteLength;
  }

  nextReading(): Reading {
    const first = this.next();
    const brief = first >= 0;
    const room = brief ? first : this.next();
    const resetMs = this.next();
    const mark = this.next();
    const generation = this.next();
    this.admitted = brief ? 1 : this.next();
    const wait = brief ? 0 : this.next();
    const blockedMs = brief ? 0 : Math.max(0, this.next());
    this.max = brief ? 0 : this.next();
    const waitMs = wait < 0 ? Infinity : wait;
    return { room, resetMs, waitMs, blockedMs, mark, generation, standIn: undefined };
  }

  private next(): number {
    const number = this.view.getFloat64(this.offset, true);
    this.offset += NUMBER_BYTES;
    return number;
  }
}
