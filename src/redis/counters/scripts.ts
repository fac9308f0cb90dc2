import type { CounterKind } from '../../core/model/budget.js';
import { files } from '../lua.generated.js';
import { type Script, scriptOf } from '../scripts.js';

/** The line of an entry file that stands for the algorithms of a batch. */
const ALGORITHMS_LINE = '--- @algorithms';

/** The file of each algorithm in lua/algorithms/. */
const ALGORITHM_FILES = {
  s: 'sliding-window',
  t: 'token-bucket',
  f: 'fixed-window',
} as const satisfies Record<CounterKind, string>;

const scripts = { decide: new Map<string, Script>(), change: new Map<string, Script>() };

/** An entry file in lua/. */
export type Entry = keyof typeof scripts;

function assemble(entry: Entry, kinds: readonly CounterKind[]): Script {
  const blocks = kinds.map((kind) => {
    const name = ALGORITHM_FILES[kind];
    const source = files[`algorithms/${name}${entry === 'change' ? '-changes' : ''}.lua`];
    return `do\n${source}end`;
  });
  const source = files[`${entry}.lua`].replace(ALGORITHMS_LINE, () => blocks.join('\n'));
  return { ...scriptOf(source), repliesInBytes: true };
}

/** Redis builds all of a script's functions on every call, so a script holds only these algorithms. */
export function scriptFor(entry: Entry, kinds: readonly CounterKind[]): Script {
  const id = kinds.length === 1 ? kinds[0]! : [...kinds].sort().join('');
  let script = scripts[entry].get(id);
  if (script === undefined) scripts[entry].set(id, (script = assemble(entry, [...kinds].sort())));
  return script;
}
