// Turns the Lua files into string constants, so that bundlers keep them.
import './embed-page.js';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { sep } from 'node:path';
import { flatten } from './lua/flatten.js';

const LUA_FOLDER = new URL('../lua/', import.meta.url);
const TARGET = new URL('../src/redis/lua.generated.ts', import.meta.url);
/** Such as `--- @include "includes/clock"`. The path starts at lua/ and has no extension. */
const INCLUDE = /^--- @include "([^"]+)"$/gm;
/** Matches a constant such as `local MAX_ENTRIES = 128`, or else a comment, a string or a name. */
const TOKEN =
  /^local ([A-Z][A-Z_]+) = (-?[\d.e]+|'[^'\n]*')\n|--\[\[[^]*?]]|--.*|'(?:\\.|[^'\n])*'|\w+/gm;

/** Gives a file's text with its includes in place. A file is included only where it is first named. */
function resolve(path, included = new Set()) {
  if (included.has(path)) return '';
  included.add(path);
  const text = readFileSync(new URL(path, LUA_FOLDER), 'utf8').replaceAll('\r\n', '\n');
  return text.replace(INCLUDE, (_, name) => resolve(`${name}.lua`, included));
}

/** Redis would build a variable for each constant on every call, so its value takes its place. */
function inlineConstants(source) {
  const values = new Map();
  return source.replace(TOKEN, (token, name, value) => {
    if (name === undefined) return values.get(token) ?? token;
    values.set(name, `(${value})`);
    return '';
  });
}

const paths = readdirSync(LUA_FOLDER, { recursive: true })
  .map((path) => path.replaceAll(sep, '/'))
  .filter((path) => path.endsWith('.lua') && !path.startsWith('includes/'))
  .sort();
const files = Object.fromEntries(paths.map((path) => [path, inlineConstants(resolve(path))]));

/** For each file in lua/algorithms/, the script of a batch that has only single claims of it. */
const flattened = {};
for (const path of paths.filter((each) => each.startsWith('algorithms/'))) {
  const entry = path.endsWith('-changes.lua') ? 'change.lua' : 'decide.lua';
  flattened[path] = flatten(files[entry].replace('--- @algorithms', () => files[path]));
}

writeFileSync(
  TARGET,
  '// Generated from lua/ by scripts/embed.js.\n' +
    `export const files = ${JSON.stringify(files, null, 2)};\n` +
    `export const flattened = ${JSON.stringify(flattened, null, 2)};\n`,
);
