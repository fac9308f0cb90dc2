import js from '@eslint/js';
import { defineConfig, globalIgnores } from 'eslint/config';
import globals from 'globals';
import tseslint from 'typescript-eslint';

const ENTRIES = ['admin', 'otel', 'swagger'];
const NEST = '^@nestjs/';
const IOREDIS = '^ioredis';

/** Imports run: optional entries → nest → core ← memory, redis. */
function layer(files, folders, packages = [], ignores = []) {
  const patterns = [`^(\\.\\./)+(${folders.join('|')})/`, ...packages].map((regex) => ({
    regex,
    message: 'This import runs against the layers of docs/architecture.md.',
  }));
  return { files: [files], ignores, rules: { 'no-restricted-imports': ['error', { patterns }] } };
}

export default defineConfig(
  globalIgnores(['**/dist/', '.servers/', 'coverage/', '**/*.generated.ts']),
  js.configs.recommended,
  tseslint.configs.recommended,
  { languageOptions: { globals: globals.node } },
  {
    files: ['src/**/*.ts'],
    extends: [tseslint.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
    },
  },
  {
    files: ['test/**'],
    languageOptions: { globals: globals.jest },
    rules: {
      '@typescript-eslint/no-explicit-any': 'off',
      // Handlers declare parameters that only their rules read.
      '@typescript-eslint/no-unused-vars': ['error', { args: 'none' }],
    },
  },
  { files: ['src/admin/assets/*.js'], languageOptions: { globals: globals.browser } },
  layer('src/core/**', ['nest', 'memory', 'redis', ...ENTRIES], [NEST, IOREDIS]),
  layer('src/memory/**', ['nest', 'redis', ...ENTRIES], [NEST, IOREDIS]),
  layer('src/redis/**', ['nest', 'memory', ...ENTRIES], [NEST]),
  layer('src/nest/**', ENTRIES),
  layer('src/nest/**', ['memory', 'redis', ...ENTRIES], [], ['src/nest/open-store.ts']),
  ...ENTRIES.map((entry) =>
    layer(`src/${entry}/**`, ['memory', 'redis', ...ENTRIES.filter((other) => other !== entry)]),
  ),
);
