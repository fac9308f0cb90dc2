import type { CounterKind } from '../../core/model/budget.js';
import { files } from '../lua.generated.js';
import { scriptOf } from '../scripts.js';

/** A bit for each algorithm, to tell which ones a batch uses. */
export const KIND_BITS: Record<CounterKind, number> = { s: 1, t: 2, f: 4 };

/** By the sum of their `KIND_BITS`. Redis rebuilds a script's functions on every call. */
export const DRIVERS = Array.from({ length: 2 ** Object.keys(KIND_BITS).length }, (_, kinds) => {
  const only = (kind: CounterKind, source: string): string =>
    kinds & KIND_BITS[kind] ? source : '';
  const source = [
    files['prelude.lua'],
    only('s', files['sliding-shortcut.lua']),
    files['step.lua'],
    only('s', files['sliding-window.lua']),
    only('t', files['token-bucket.lua']),
    only('f', files['fixed-window.lua']),
    files['judges.lua'],
    files['driver.lua'],
  ].join('\n');
  return { ...scriptOf(source), repliesInBytes: true };
});
