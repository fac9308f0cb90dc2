import { RateLimitConfigError } from '../input/errors.js';
import { DEFAULT_FOLD, type KeyFold } from '../model/key.js';
import type { Settings } from '../model/settings.js';

/** A key format as instances tell it to each other. A function cannot travel, so it is a flag. */
export interface PublishedFormat {
  readonly folds: readonly (Omit<KeyFold, 'normalize'> & { readonly normalize: boolean })[];
  readonly lengths: readonly number[];
}

/** Shares key formats with other processes, so that a name means the same keys in all of them. */
export interface FormatSync {
  /** This process has declared a named rule. */
  declared(): void;
  /** A call has brought a name that this process does not declare. */
  learned(): void;
  /**
   * Call this on each use of an undeclared name. It gives a promise only if the adopted formats may
   * be a second old. That promise never rejects, and tells whether any format has changed.
   */
  check(): Promise<boolean> | undefined;
}

/** How the keys of one name become stored keys. All its rules and calls must agree on this. */
export class KeyFormat {
  /** The budgets of the name share this list, so it is changed in place. */
  readonly folds: KeyFold[] = [];
  /** The numbers of parts that its declared keys have. It is empty if no declaration is known. */
  readonly lengths = new Set<number>();
  /** Another process declares `normalize`, and this one has not been given the function. */
  lacksNormalize = false;

  constructor(private readonly name: string) {}

  /** Takes in a declared rule, whose key has these parts. */
  declare(settings: Settings, parts: readonly KeyFold[]): void {
    this.lengths.add(parts.length);
    parts.forEach((part, index) => this.merge(index, part, settings));
  }

  /** Takes in the options of a call by hand. A declaration decides, and a call must not go against it. */
  admit(settings: Settings): void {
    if (this.lengths.size === 0) return this.merge(0, DEFAULT_FOLD, settings);
    if (this.lacksNormalize && settings.normalize) {
      for (const fold of this.folds) fold.normalize = settings.normalize;
      this.lacksNormalize = false;
    }
    const values = this.folds.filter(({ address }) => !address);
    const goesWithout = (option: 'secret' | 'normalize'): boolean =>
      Boolean(settings[option]) &&
      !(values.length > 0 ? values : this.folds).every((f) => f[option]);
    const option = (['secret', 'normalize'] as const).find(goesWithout);
    if (option === undefined) return;
    throw new RateLimitConfigError(
      `this call gives ${option}, but the rule "${this.name}" is declared without it, so their ` +
        `keys would differ. Add ${option} to the declaration, or use another name.`,
    );
  }

  publish(): PublishedFormat {
    return {
      folds: this.folds.map((fold) => ({ ...fold, normalize: fold.normalize !== undefined })),
      lengths: [...this.lengths].sort((a, b) => a - b),
    };
  }

  /** Replaces this format with the one that the name is declared with elsewhere. */
  adopt({ folds, lengths }: PublishedFormat): void {
    const own = this.folds[0]?.normalize;
    const adopted = folds.map((fold) => ({ ...fold, normalize: fold.normalize ? own : undefined }));
    this.folds.splice(0, Infinity, ...adopted);
    this.lacksNormalize = own === undefined && folds.some(({ normalize }) => normalize);
    this.lengths.clear();
    for (const length of lengths) this.lengths.add(length);
  }

  private merge(index: number, part: KeyFold, settings: Settings): void {
    const fold = (this.folds[index] ??= { ...DEFAULT_FOLD, address: part.address });
    const ignoreCase = part.ignoreCase ?? settings.ignoreCase;
    const { normalize } = settings;
    if (ignoreCase !== undefined && ignoreCase !== (fold.ignoreCase ?? ignoreCase)) {
      this.disagree('ignoreCase both on and off');
    }
    // The same function may be written in place at several sites.
    if (normalize && fold.normalize && String(normalize) !== String(fold.normalize)) {
      this.disagree('two different normalize functions');
    }
    fold.ignoreCase ??= ignoreCase;
    fold.normalize ??= normalize;
    fold.foldsByDefault ||= part.foldsByDefault;
    fold.secret ||= part.secret || settings.secret;
    fold.address &&= part.address;
  }

  private disagree(what: string): never {
    throw new RateLimitConfigError(
      `the name "${this.name}" is used with ${what}. Make them agree.`,
    );
  }
}
