import type { CounterKind } from '../../core/model/budget.js';
import { files, flattened } from '../lua.generated.js';
import { type Script, scriptOf } from '../scripts.js';

/** The line of an entry file that stands for the algorithms of a batch. */
const ALGORITHMS_LINE = '--- @algorithms';

/** The file of each algorithm in lua/algorithms/. */
const ALGORITHM_FILES = {
  s: 'sliding-window',
  t: 'token-bucket',
  f: 'fixed-window',
  p: 'billing-period',
} as const satisfies Record<CounterKind, string>;

const scripts = { decide: new Map<string, Script>(), change: new Map<string, Script>() };

/** An entry file in lua/. */
export type Entry = keyof typeof scripts;

function pathOf(entry: Entry, kind: CounterKind): keyof typeof flattened {
  return `algorithms/${ALGORITHM_FILES[kind]}${entry === 'change' ? '-changes' : ''}.lua`;
}

function assemble(entry: Entry, kinds: readonly CounterKind[]): string {
  const blocks = [...kinds].sort().map((kind) => `do\n${files[pathOf(entry, kind)]}end`);
  return files[`${entry}.lua`].replace(ALGORITHMS_LINE, () => blocks.join('\n'));
}

/**
 * Redis builds all of a script's functions on every call, so a script holds only these algorithms.
 * Single claims of one algorithm get the faster form of it that scripts/lua/flatten.js makes.
 */
export function scriptFor(
  entry: Entry,
  kinds: readonly CounterKind[],
  hasSingleClaims: boolean,
): Script {
  const isFlat = hasSingleClaims && kinds.length === 1;
  const id = isFlat ? kinds[0]! : `claims of ${[...kinds].sort().join('')}`;
  let script = scripts[entry].get(id);
  if (script === undefined) {
    const source = isFlat ? flattened[pathOf(entry, kinds[0]!)] : assemble(entry, kinds);
    scripts[entry].set(id, (script = { ...scriptOf(source), repliesInBytes: true }));
  }
  return script;
}
