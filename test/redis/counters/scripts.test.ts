import { readdirSync, readFileSync } from 'node:fs';
import { scriptFor } from '../../../src/redis/counters/scripts.js';

const MAX_LINES = 40;
const LUA_FOLDER = new URL('../../../lua/', import.meta.url);
const paths = readdirSync(LUA_FOLDER, { recursive: true, encoding: 'utf8' }).filter((path) =>
  path.endsWith('.lua'),
);

/** The length in lines of each function, found by pairing the words that open and close a block. */
function functionLengths(source: string): number[] {
  const code = source.replace(/--\[\[[^]*?]]|--.*|'(?:\\.|[^'\n])*'/g, (text) =>
    text.replace(/./g, ''),
  );
  const open: { word: string; line: number }[] = [];
  const lengths: number[] = [];
  for (const [line, text] of code.split('\n').entries()) {
    for (const word of text.match(/\b(function|do|if|end)\b/g) ?? []) {
      if (word !== 'end') open.push({ word, line });
      else {
        const block = open.pop();
        if (block.word === 'function') lengths.push(line - block.line + 1);
      }
    }
  }
  expect(open).toEqual([]);
  return lengths;
}

it('measures a function from its first line to its last', () => {
  const source =
    "local function f()\n  if a then return 'end' end -- end\n  for _ in b do end\nend";
  expect(functionLengths(source)).toEqual([4]);
});

it.each(paths)(`has no function over ${MAX_LINES} lines in %s`, (path) => {
  const lengths = functionLengths(readFileSync(new URL(path, LUA_FOLDER), 'utf8'));
  expect(lengths.filter((lines) => lines > MAX_LINES)).toEqual([]);
});

it('puts into a script only what its verb and algorithms need', () => {
  const holds = (source: string) =>
    ['ZADD', 'counter.debt', 'applyChange', '.amend('].filter((word) => source.includes(word));
  expect(holds(scriptFor('decide', ['s'], false).source)).toEqual(['ZADD']);
  expect(holds(scriptFor('change', ['t'], false).source)).toEqual([
    'counter.debt',
    'applyChange',
    '.amend(',
  ]);
  expect(scriptFor('decide', ['t', 's'], false)).toBe(scriptFor('decide', ['s', 't'], false));
});
