import { availableParallelism } from 'node:os';
import type { Config } from 'jest';

const config: Config = {
  roots: ['<rootDir>/test'],
  testMatch: ['**/*.test.ts'],
  testTimeout: 30_000,
  // The suites mostly wait for servers and timers, so two cores keep four workers going.
  maxWorkers: Math.max(4, availableParallelism() - 1),
  // Node never frees the modules of a finished suite, so the worker is replaced when it has grown.
  workerIdleMemoryLimit: '1GB',
  // A worker can take over the default half second to exit on a busy machine.
  workerGracefulExitTimeout: 3000,
  globalSetup: '<rootDir>/test/support/global-setup.js',
  testSequencer: '<rootDir>/test/support/sequencer.js',
  extensionsToTreatAsEsm: ['.ts'],
  transform: {
    '\\.ts$': ['ts-jest', { useESM: true, tsconfig: '<rootDir>/test/tsconfig.json' }],
  },
  moduleNameMapper: {
    // Apollo requires it while our source imports it, which jest takes for a cycle in its ESM build.
    '^lru-cache$': '<rootDir>/node_modules/lru-cache/dist/commonjs/index.js',
    '^nestjs-ratelimit$': '<rootDir>/src/index.ts',
    '^nestjs-ratelimit/(\\w+)$': '<rootDir>/src/$1/index.ts',
    '^(\\.{1,2}/.*)\\.js$': '$1',
  },
};

export default config;
