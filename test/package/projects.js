// The apps that the package is installed in. Each project is one install, built in several ways.

const nest = (major, ...names) => names.map((name) => `@nestjs/${name}@${major}`);
const base = (major) => [
  ...nest(major, 'common', 'core', 'platform-express'),
  'rxjs@7',
  '@types/node@20',
];
const full = (major) => [
  ...base(major),
  ...nest(major, 'testing', 'websockets', 'platform-socket.io', 'microservices'),
  'graphql@16',
  'socket.io-client@4',
  '@opentelemetry/api@1',
  '@opentelemetry/sdk-metrics@2',
];
const APOLLO_5 = ['@apollo/server@5', '@as-integrations/express5@1'];

const COMMONJS = { type: 'commonjs', compilerOptions: { module: 'nodenext' } };
const ESM = { type: 'module', compilerOptions: { module: 'nodenext' } };
/** Its module resolution ignores `exports`. */
const OLD_COMMONJS = { type: 'commonjs', compilerOptions: { module: 'commonjs' } };

const TSC = [['tsc'], ['node', 'dist/main.js']];
/** Checks the published declarations as well as their use. */
const typeCheck = (format) => ({ ...format, commands: [['tsc', '--skipLibCheck', 'false']] });
const jest = (transformer) => ({
  files: {
    'jest.config.json': JSON.stringify({
      transform: { '\\.ts$': transformer },
      moduleNameMapper: { '^(\\./.*)\\.js$': ['$1.js', '$1'] },
    }),
  },
  commands: [['jest', '--runInBand', '--no-cache']],
});

const SWC = {
  jsc: {
    target: 'es2022',
    parser: { syntax: 'typescript', decorators: true },
    transform: { legacyDecorator: true, decoratorMetadata: true },
  },
};

/** The Nest CLI's defaults, except that this package and its dependencies go into the bundle. */
const WEBPACK_CONFIG = `module.exports = (options) => ({
  ...options,
  externals: /^(@nestjs\\/|@opentelemetry\\/|rxjs|ioredis|socket\\.io-client)/,
  externalsType: 'commonjs',
  resolve: { ...options.resolve, extensionAlias: { '.js': ['.js', '.ts'] } },
});`;

const VITEST_CONFIG = `import swc from 'unplugin-swc';
export default { test: { globals: true }, plugins: [swc.vite()] };`;

export const PROJECTS = [
  {
    name: 'Nest 10, ioredis 5.3, TypeScript 5.1',
    packages: [
      ...full(10),
      ...nest(12, 'graphql', 'apollo'),
      ...nest(7, 'swagger'),
      ...['@apollo/server@4', 'reflect-metadata@0.1.13', 'ioredis@5.3.0', 'typescript@5.1'],
      ...['jest@29', 'ts-jest@29', '@types/jest@29'],
    ],
    typeCheck: typeCheck(OLD_COMMONJS),
    builds: {
      'CommonJS, tsc': { ...OLD_COMMONJS, commands: TSC },
      'CommonJS, ts-jest': { ...OLD_COMMONJS, types: ['jest'], ...jest('ts-jest') },
    },
  },
  {
    name: 'Nest 11, ioredis 6, TypeScript 5',
    packages: [
      ...full(11),
      ...nest(13, 'graphql', 'apollo'),
      ...nest(11, 'swagger', 'cli'),
      ...[...APOLLO_5, 'reflect-metadata@0.2', 'ioredis@6', 'typescript@5'],
      ...['jest@30', '@swc/jest', '@swc/core', '@swc/cli@0.7', 'ts-loader@9'],
    ],
    typeCheck: typeCheck(COMMONJS),
    builds: {
      'ESM, tsc': { ...ESM, commands: TSC },
      'CommonJS, swc': {
        ...COMMONJS,
        commands: [
          ['nest', 'build', '--builder', 'swc'],
          ['node', 'dist/src/main.js'],
        ],
      },
      'CommonJS, webpack': {
        ...COMMONJS,
        files: { 'webpack.config.js': WEBPACK_CONFIG },
        commands: [['nest', 'build', '--webpack'], TSC[1]],
      },
      'CommonJS, jest with swc': { ...COMMONJS, ...jest(['@swc/jest', SWC]) },
    },
  },
  {
    name: 'Nest 12, ioredis 6, TypeScript 6',
    packages: [
      ...full(12),
      ...nest(14, 'graphql', 'apollo'),
      ...nest(12, 'swagger'),
      ...[...APOLLO_5, 'reflect-metadata@0.2', 'ioredis@6', 'typescript@6'],
      ...['vitest@4', 'unplugin-swc@2', '@swc/core'],
    ],
    typeCheck: typeCheck(COMMONJS),
    builds: {
      'ESM, tsc': { ...ESM, commands: TSC },
      'CommonJS, tsc': { ...COMMONJS, commands: TSC },
      'ESM, vitest': {
        ...ESM,
        files: { 'vitest.config.js': VITEST_CONFIG },
        commands: [['vitest', 'run']],
      },
    },
  },
];

/** An app with the required peers and nothing optional. */
export const MINIMAL = {
  packages: [...base(12), 'reflect-metadata@0.2', 'ioredis@5', 'typescript@6'],
  build: { ...ESM, include: ['src/server.ts'], commands: [['tsc']] },
};
