// ESLint rules for the structure that docs/architecture.md describes. They count type imports too,
// which the usual `no-cycle` rule leaves out.
import { existsSync, readFileSync } from 'node:fs';
import { dirname, relative, resolve, sep } from 'node:path';
import { fileURLToPath } from 'node:url';
import ts from 'typescript';

const SOURCE = fileURLToPath(new URL('../src', import.meta.url));

/** A folder imports only from itself, its own row and the rows below it. */
const ROWS = [
  ['', 'admin', 'otel', 'swagger'],
  ['nest'],
  ['nest/wiring'],
  ['nest/call'],
  ['nest/rules'],
  ['nest/transports'],
  ['nest/internals'],
  ['memory'],
  ['redis'],
  ['redis/client'],
  ['core'],
  ['core/stores'],
  ['core/waiting', 'core/settlement', 'core/catalog'],
  ['core/model'],
  ['core/input', 'core/detached.ts'],
];

/** What only some files may import, each as a pattern of the import and one of those files. */
const RESTRICTED = [
  [/^memory\//, /^(memory\/|nest\/open-store)/],
  [/^redis\//, /^(redis\/|nest\/(open-store|module-options))/],
  [/^admin\//, /^admin\//],
  [/^otel\//, /^otel\//],
  [/^swagger\//, /^swagger\//],
  [/^ioredis/, /^redis\/client\//],
  [/^@nestjs\//, /^(nest|admin|swagger)\//],
  [/^@nestjs\/\w+\//, /^nest\/internals\//],
];

const nameOf = (file) => relative(SOURCE, file).replaceAll(sep, '/');

function rowOf(name) {
  for (let folder = name; folder !== '.'; folder = dirname(folder)) {
    const row = ROWS.findIndex((folders) => folders.includes(folder));
    if (row >= 0) return row;
  }
  return 0;
}

/** Each import of a file, with its place in the text. `target` is undefined for a package. */
function importsOf(file, text) {
  return ts.preProcessFile(text).importedFiles.map(({ fileName, pos }) => ({
    specifier: fileName,
    position: pos,
    target: fileName.startsWith('.')
      ? resolve(dirname(file), fileName.replace(/\.js$/, '.ts'))
      : undefined,
  }));
}

const targets = new Map();

function targetsOf(file) {
  if (!targets.has(file)) {
    const imports = existsSync(file) ? importsOf(file, readFileSync(file, 'utf8')) : [];
    targets.set(
      file,
      imports.flatMap(({ target }) => target ?? []),
    );
  }
  return targets.get(file);
}

/** The files on some chain of imports from `from` to `to`; undefined if there is none. */
function chainOf(from, to, visited = new Set()) {
  if (from === to) return [to];
  if (visited.has(from)) return undefined;
  visited.add(from);
  for (const next of targetsOf(from)) {
    const chain = chainOf(next, to, visited);
    if (chain) return [from, ...chain];
  }
  return undefined;
}

/** Makes a rule from a function that says what is wrong with one import, if anything. */
function importRule(problemOf) {
  return {
    create: ({ filename, sourceCode, report }) => ({
      Program() {
        for (const each of importsOf(filename, sourceCode.text)) {
          const message = problemOf(filename, each);
          if (message) report({ loc: sourceCode.getLocFromIndex(each.position), message });
        }
      },
    }),
  };
}

const layers = importRule((file, { specifier, target }) => {
  const [from, to] = [nameOf(file), target ? nameOf(target) : specifier];
  const forbidden = RESTRICTED.some(
    ([imported, importer]) => imported.test(to) && !importer.test(from),
  );
  const upwards = target && rowOf(to) < rowOf(from);
  return (forbidden || upwards) && `${from} may not import ${to}: see docs/architecture.md.`;
});

const noCycle = importRule((file, { target }) => {
  const chain = target && chainOf(target, file);
  return chain && `This import closes a circle: ${chain.map(nameOf).join(' → ')}.`;
});

export const structure = { rules: { layers, 'no-cycle': noCycle } };
