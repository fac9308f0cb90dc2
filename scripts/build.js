// Builds dist/esm and dist/cjs. Nest 12 is ESM only, while Nest 10 and 11 apps test in CommonJS.
import './embed.js';
import { execFileSync } from 'node:child_process';
import { rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';

const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');

function compile(outDir, ...flags) {
  const emit = ['--noEmit', 'false', '--rootDir', 'src', '--outDir', outDir];
  execFileSync(process.execPath, [tsc, ...emit, ...flags], { stdio: 'inherit' });
}

rmSync('dist', { recursive: true, force: true });
compile('dist/esm');
compile('dist/cjs', '--module', 'commonjs', '--moduleResolution', 'bundler', '--noCheck');
writeFileSync('dist/cjs/package.json', '{ "type": "commonjs" }\n');
