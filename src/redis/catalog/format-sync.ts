import { randomUUID } from 'node:crypto';
import { setTimeout } from 'node:timers';
import type { Catalog } from '../../core/catalog/catalog.js';
import type { FormatSync, PublishedFormat } from '../../core/catalog/key-format.js';
import { detached } from '../../core/detached.js';
import type { Reporter } from '../../core/model/events.js';
import { files } from '../lua.generated.js';
import type { RedisContext } from '../redis-context.js';
import { scriptOf } from '../scripts.js';
import { readHash } from './hashes.js';

const PUBLISH = scriptOf(files['catalog/publish-formats.lua']);
const REVISION = 'revision';
const RULE = 'rule ';
const RULES_PER_SCRIPT = 200;
/** A copy of this age is checked in the background, and a call waits for one of twice this age. */
const FRESH_MS = 500;

function parseFormat(text: string): PublishedFormat | undefined {
  try {
    const format = JSON.parse(text) as Partial<PublishedFormat>;
    const valid = Array.isArray(format.folds) && Array.isArray(format.lengths);
    return valid ? (format as PublishedFormat) : undefined;
  } catch {
    return undefined;
  }
}

/**
 * Publishes how this process's declared rules treat their keys, and gives the catalog the formats
 * of the other processes. Only the use of an undeclared name makes it ask Redis.
 */
export class RedisFormatSync implements FormatSync {
  private readonly hash: string;
  private revision: string | null = null;
  private checkedAt = -Infinity;
  /** A timer clears this, which spares each call a look at the clock. */
  private isFresh = false;
  private checking: Promise<boolean> | undefined;
  private publishing: Promise<void> | undefined;

  constructor(
    private readonly context: RedisContext,
    private readonly catalog: Catalog,
    private readonly reporter: Reporter,
  ) {
    this.hash = context.layout.shared('rules');
  }

  declared(): void {
    // A lazy module declares many rules in one turn, and they are published together.
    this.publishing ??= Promise.resolve().then(() => {
      this.publishing = undefined;
      return this.publish();
    });
  }

  learned(): void {
    this.isFresh = false;
    this.checkedAt = -Infinity;
  }

  check(): Promise<boolean> | undefined {
    if (this.isFresh) return undefined;
    this.checking ??= this.load()
      // While Redis is away, the last known formats hold.
      .catch(() => false)
      .finally(() => {
        this.checking = undefined;
        this.checkedAt = performance.now();
        this.isFresh = true;
        detached(() => setTimeout(() => (this.isFresh = false), FRESH_MS).unref());
      });
    return performance.now() - this.checkedAt < 2 * FRESH_MS ? undefined : this.checking;
  }

  /** It never rejects, since it is called again when Redis returns. */
  async publish(): Promise<void> {
    const fields = [...this.catalog.declaredFormats()].map(([name, format]) => [
      RULE + name,
      JSON.stringify(format),
    ]);
    try {
      for (let i = 0; i < fields.length; i += RULES_PER_SCRIPT) {
        const args = [randomUUID(), ...fields.slice(i, i + RULES_PER_SCRIPT).flat()];
        const replaced = (await this.context.run(PUBLISH, [this.hash], args)) as string[];
        for (const field of replaced) this.warnOfChange(field.slice(RULE.length));
      }
    } catch {
      // The store reports the outage.
    }
  }

  private async load(): Promise<boolean> {
    const revision = await this.context.readField(this.hash, REVISION);
    // If Redis has lost the hash, the declarations still exist, so what was adopted stays.
    if (revision === null || revision === this.revision) return false;
    const formats = new Map<string, PublishedFormat>();
    for (const [field, text] of await readHash(this.context, this.hash)) {
      const format = field.startsWith(RULE) ? parseFormat(text) : undefined;
      if (format) formats.set(field.slice(RULE.length), format);
    }
    this.revision = revision;
    this.catalog.adopt(formats);
    return true;
  }

  private warnOfChange(name: string): void {
    this.reporter.warnOnce(
      `key format ${name}`,
      `Rate limit ${JSON.stringify(name)} folds or hashes its keys in another way than the last ` +
        'process that declared it, so the two may count a caller apart. After a change to the ' +
        'rule this ends with the deploy. Otherwise declare it alike in both.',
    );
  }
}
