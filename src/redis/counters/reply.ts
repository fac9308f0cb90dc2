import type { CounterState } from '../../core/model/store.js';
import type { Quota } from '../../core/model/rule.js';

const NUMBER_BYTES = 8;
/** `BRIEF` in lua/sliding-shortcut.lua: the shortest report, and where its fields start. */
const MEMBER = { bytes: 24, used: 8, generation: 12, age: 16 };

export function isReply(reply: unknown): reply is Buffer | string {
  if (typeof reply === 'string') return reply !== '';
  return (
    Buffer.isBuffer(reply) && reply.length >= MEMBER.bytes && reply.length % NUMBER_BYTES === 0
  );
}

/** ioredis-mock gives the numbers as text. */
function bytesOf(text: string): Buffer {
  const numbers = text.trim().split(/\s+/);
  const bytes = Buffer.alloc(numbers.length * NUMBER_BYTES);
  numbers.forEach((number, i) => bytes.writeDoubleBE(Number(number), i * NUMBER_BYTES));
  return bytes;
}

/** Reads the driver's reply, one key after another: see `report` in lua/step.lua. */
export class Reply {
  /** Of the last state: the calls that its operation admitted; negative if a key is no counter. */
  admitted = 0;
  /** Of the last state of a change: the `max` of the counter's last charge. */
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

  nextState(quota: Quota): CounterState {
    if (this.view.getInt8(this.offset) >= 0) return this.nextMember(quota);
    const first = this.next();
    const brief = first < -1;
    const remaining = brief ? -2 - first : this.next();
    const resetMs = this.next();
    const chargeId = this.next();
    const generation = this.next();
    this.admitted = brief ? 1 : this.next();
    const wait = brief ? 0 : this.next();
    const blockedMs = brief ? 0 : Math.max(0, this.next());
    this.max = brief ? 0 : this.next();
    const waitMs = wait < 0 ? Infinity : wait;
    return {
      remaining,
      resetMs,
      waitMs,
      blockedMs,
      chargeId,
      generation,
      storeTime: 0,
      fallback: undefined,
    };
  }

  private nextMember({ max, budget }: Quota): CounterState {
    const { view, offset } = this;
    this.offset += MEMBER.bytes;
    this.admitted = 1;
    return {
      remaining: max - view.getUint16(offset + MEMBER.used),
      resetMs: budget.window.ms - view.getUint32(offset + MEMBER.age),
      waitMs: 0,
      blockedMs: 0,
      chargeId: view.getUint16(offset) * 2 ** 32 + view.getUint32(offset + 2),
      generation: view.getUint32(offset + MEMBER.generation),
      storeTime: 0,
      fallback: undefined,
    };
  }

  private next(): number {
    const number = this.view.getFloat64(this.offset);
    this.offset += NUMBER_BYTES;
    return number;
  }
}
