import { randomUUID } from 'node:crypto';
import { clearTimeout, setTimeout } from 'node:timers';
import { StoreUnavailableError } from '../core/input/errors.js';
import type { Override, OverrideStore, Overrides } from '../core/catalog/overrides.js';
import { sharedKeyValue } from './key-layout.js';
import type { RedisContext } from './link.js';
import { READ_TIME, WRITE_OVERRIDE } from './scripts.js';

/** Leaves most of a second for loading 10,000 overrides. */
const POLL_MS = 250;
const FIELDS_PER_SCAN = 500;
const PURGES_PER_LOAD = 100;
const NAME = 'overrides';
const REVISION = 'revision';
const VALUE = /^\d{1,13} \d{1,16}$/;

/**
 * Keeps a process's overrides equal to a Redis hash, by watching the hash's revision.
 * A field is `<key> <name>`, and its value `<max> <until>`, by Redis's clock; 0 is for good.
 */
export class OverrideSync implements OverrideStore {
  private readonly hash: string;
  private revision: string | null = null;
  /** Our own writes since the load under way began. It may have missed them. */
  private written = new Set<string>();
  private timer: NodeJS.Timeout | undefined;
  private stopped = false;

  constructor(
    private readonly link: RedisContext,
    private readonly overrides: Overrides,
  ) {
    this.hash = link.layout.shared(NAME);
  }

  /** Loads what is there, then keeps watching. While Redis is away, the last known ones hold. */
  async poll(): Promise<void> {
    const { connection, watchdog } = this.link;
    const key = sharedKeyValue(NAME);
    try {
      if (connection.canAsk(key)) {
        const revision = await watchdog.limit(connection.client.hget(this.hash, REVISION));
        if (revision !== this.revision) await this.load();
        this.revision = revision;
      }
    } catch {
      if (!this.stopped) connection.noteSilence(key);
    }
    if (!this.stopped) this.timer = setTimeout(() => void this.poll(), POLL_MS).unref();
  }

  async write(name: string, key: string, max: number | null, forMs: number): Promise<void> {
    const field = `${key} ${name}`;
    try {
      const until = forMs === Infinity ? 0 : (await this.storeTime()) + forMs;
      await this.change(field, max === null ? '' : `${max} ${until}`);
    } catch {
      throw new StoreUnavailableError();
    }
    this.written.add(field);
    this.revision = '';
    if (max === null) this.overrides.delete(name, key);
    else this.overrides.set({ name, key, max, until: this.link.options.clock() + forMs });
  }

  writeBlock(name: string, key: string, ms: number | null): Promise<void> {
    if (ms === null) this.overrides.liftBlock(name, key);
    else this.overrides.setBlock({ name, key, until: this.link.options.clock() + ms });
    return Promise.resolve();
  }

  refresh(): undefined {
    return undefined;
  }

  stop(): void {
    this.stopped = true;
    clearTimeout(this.timer);
  }

  private change(field: string, value: string, ...expected: string[]): Promise<unknown> {
    return this.link.run(WRITE_OVERRIDE, [this.hash], [field, value, randomUUID(), ...expected]);
  }

  private async storeTime(): Promise<number> {
    const { usesOwnClock, options } = this.link;
    if (usesOwnClock) return options.clock();
    const [seconds, microseconds] = (await this.link.run(READ_TIME, [this.hash], [])) as string[];
    return Number(seconds) * 1000 + Math.floor(Number(microseconds) / 1000);
  }

  private async load(): Promise<void> {
    const { connection, watchdog, options } = this.link;
    const written = (this.written = new Set());
    const storeNow = await this.storeTime();
    const skewMs = options.clock() - storeNow;
    const loaded: Override[] = [];
    let [cursor, purges] = ['0', 0];
    do {
      const scan = connection.client.hscan(this.hash, cursor, 'COUNT', FIELDS_PER_SCAN);
      const [next, pairs] = await watchdog.limit(scan);
      for (let i = 0; i < pairs.length; i += 2) {
        const [field, value] = [pairs[i]!, pairs[i + 1]!];
        if (field === REVISION || !VALUE.test(value)) continue;
        const [max, until] = value.split(' ').map(Number) as [number, number];
        const key = field.slice(0, field.indexOf(' '));
        if (until === 0 || until > storeNow) {
          const name = field.slice(key.length + 1);
          loaded.push({ name, key, max, until: until === 0 ? Infinity : until + skewMs });
        } else if (purges++ < PURGES_PER_LOAD) this.change(field, '', value).catch(() => {});
      }
      cursor = next;
    } while (cursor !== '0');
    const isOurs = ({ key, name }: Override): boolean => written.has(`${key} ${name}`);
    this.overrides.replaceAll(
      written.size === 0
        ? loaded
        : [...loaded.filter((each) => !isOurs(each)), ...this.overrides.list().filter(isOurs)],
      this.overrides.listBlocks(),
    );
  }
}
