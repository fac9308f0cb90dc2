import { randomBytes } from 'node:crypto';
import { MAX_BLOCKS } from '../../core/catalog/overrides.js';
import { unexpectedReply } from '../connection/call-error.js';
import { sharedKeyValue } from '../key-layout.js';
import { files } from '../lua.generated.js';
import type { RedisParts } from '../redis-parts.js';
import { type Script, scriptOf } from '../scripts.js';

const WRITE = scriptOf(files['overrides/write.lua']);
const FOLLOW = scriptOf(files['overrides/follow.lua']);
const LOAD = scriptOf(files['overrides/load.lua']);

const NAME = 'overrides';
/** The key value that picks the shard of overrides and manual blocks. */
export const OVERRIDES_KEY = sharedKeyValue(NAME);
/** See lua/includes/override-keys.lua. */
const ENTRY = /^(override|block) (\d+) (\d+|-) (\S*) (.*)$/s;

export type EntryKind = 'override' | 'block';

/** An override or a manual block, or the removal of one. */
export interface Entry {
  readonly kind: EntryKind;
  readonly name: string;
  readonly key: string;
  /** A block has no use for it. */
  readonly max: number;
  /** The end by the limiter's clock. It is Infinity for good, and undefined for a removal. */
  readonly until: number | undefined;
}

export interface Changes {
  /** The revision that these entries lead to. It is undefined if the log does not reach back. */
  readonly revision: string | undefined;
  readonly isLatest: boolean;
  /** When the next stored entry ends, by the limiter's clock. */
  readonly nextEnd: number;
  readonly entries: Entry[];
}

interface Page {
  readonly fields: string[];
  readonly entries: Entry[];
  /** Add this to a time of the store's to get the limiter's. */
  readonly skewMs: number;
}

/** Reads and writes overrides and manual blocks in Redis. It keeps nothing. */
export class StoredOverrides {
  private readonly keys: string[];
  private readonly slot: number;

  constructor(private readonly parts: RedisParts) {
    const hash = parts.layout.shared(NAME);
    this.keys = [hash, `${hash}:changes`, `${hash}:ends`, `${hash}:blocks`];
    this.slot = parts.partitions.slotOf(OVERRIDES_KEY);
  }

  /** Every write changes the revision. It is `''` before the first. */
  async revision(timeoutMs: number): Promise<string> {
    return (await this.parts.connection.readField(this.keys[0]!, 'revision', timeoutMs)) ?? '';
  }

  /** Gives a page of the changes after `revision`, and purges some entries that have ended. */
  async changesSince(revision: string, timeoutMs: number): Promise<Changes> {
    const { fields, entries, skewMs } = await this.read(FOLLOW, [revision], 3, timeoutMs);
    const [status, reached, nextEnd] = fields;
    return {
      revision: status === 'lost' ? undefined : reached,
      isLatest: status === 'latest',
      nextEnd: nextEnd ? Number(nextEnd) + skewMs : Infinity,
      entries,
    };
  }

  /** Gives all entries of a kind that are in force. */
  async load(kind: EntryKind, timeoutMs: number): Promise<Entry[]> {
    const loaded: Entry[] = [];
    let cursor = '0';
    do {
      const { fields, entries } = await this.read(LOAD, [kind, cursor], 1, timeoutMs);
      loaded.push(...entries);
      cursor = fields[0]!;
    } while (cursor !== '0');
    return loaded;
  }

  /** `forMs: null` removes the entry. With `always`, a removal is logged even if nothing is there. */
  async write(
    { kind, name, key, max }: Omit<Entry, 'until'>,
    forMs: number | null,
    always: boolean,
  ): Promise<void> {
    const removal = always ? 'remove' : 'remove-if-there';
    const life = forMs === null ? removal : String(forMs === Infinity ? 0 : forMs);
    const revision = randomBytes(9).toString('base64url');
    const args = [kind, `${key} ${name}`, String(max), life, revision, String(MAX_BLOCKS)];
    if ((await this.run(WRITE, args, this.parts.connection.timeoutMs)) !== 1) {
      throw unexpectedReply();
    }
  }

  private run(script: Script, args: string[], timeoutMs: number): Promise<unknown> {
    const { connection, usesOwnClock, clock } = this.parts;
    const now = usesOwnClock ? String(clock()) : '';
    return connection.ask({ script, keys: this.keys, args: [now, ...args] }, this.slot, timeoutMs);
  }

  /** Both reading scripts reply with the store's time, some fields, and then entries. */
  private async read(
    script: Script,
    args: string[],
    fieldCount: number,
    timeoutMs: number,
  ): Promise<Page> {
    const reply = await this.run(script, args, timeoutMs);
    const texts = Array.isArray(reply) ? reply.map(String) : [];
    if (texts.length <= fieldCount || !/^\d+$/.test(texts[0]!)) throw unexpectedReply();
    const skewMs = this.parts.usesOwnClock ? 0 : this.parts.clock() - Number(texts[0]);
    return {
      fields: texts.slice(1, 1 + fieldCount),
      entries: texts.slice(1 + fieldCount).flatMap((text) => parseEntry(text, skewMs) ?? []),
      skewMs,
    };
  }
}

function parseEntry(text: string, skewMs: number): Entry | undefined {
  const match = ENTRY.exec(text);
  if (match === null) return undefined;
  const [, kind, max, end, key = '', name = ''] = match;
  const until = end === '0' ? Infinity : Number(end) + skewMs;
  return {
    kind: kind as EntryKind,
    name,
    key,
    max: Number(max),
    until: end === '-' ? undefined : until,
  };
}
