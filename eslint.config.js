import js from '@eslint/js';
import { defineConfig, globalIgnores } from 'eslint/config';
import globals from 'globals';
import tseslint from 'typescript-eslint';
import { structure } from './scripts/lint-structure.js';

export default defineConfig(
  globalIgnores(['**/dist/', '.servers/', 'coverage/', '**/*.generated.ts']),
  js.configs.recommended,
  tseslint.configs.recommended,
  { languageOptions: { globals: globals.node } },
  {
    files: ['src/**/*.ts'],
    extends: [tseslint.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    plugins: { structure },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      'structure/layers': 'error',
      'structure/no-cycle': 'error',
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
  {
    files: ['src/admin/page/**/*.ts'],
    languageOptions: { globals: globals.browser },
  },
);
