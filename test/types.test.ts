import { resolve } from 'node:path';
import ts from 'typescript';

const ACCEPTED = resolve('test/types/accepted.ts');
const CURSOR = '/*|*/';

const onMethod = (rules: string, parameters = 'dto: Dto') =>
  `class Example { @RateLimit(${rules}) async method(${parameters}) {} }`;
const forRoot = (options: string) => `RateLimitModule.forRoot(${options});`;
const HOURLY = "max: 1, window: '1h'";
const NEEDS_BUCKET = /'algorithm' is missing.*burst.*BucketOptions/;
const NO_FIT = /does not fit the parameters of the method/;

const REJECTED: [name: string, code: string, message: RegExp][] = [
  ['a misspelt option', onMethod(`{ ${HOURLY}, blok: '1h' }`), /at <blok>/],
  ['a misspelt window', onMethod("{ max: 1, widow: '1h' }"), /at <widow>/],
  ['a misspelt second rule', onMethod(`'a', { ${HOURLY}, ky: 'a' }`), /at <ky>/],
  [
    'a misspelt option beside a function',
    onMethod(`{ key: (dto) => dto.phone, ${HOURLY}, blok: '1h' }`),
    /at <blok>/,
  ],
  [
    'a misspelt option in a variable',
    `const rule = { ${HOURLY}, blok: '1h' }; ${onMethod('rule')}`,
    /blok.*no such option/,
  ],
  ['a misspelt algorithm', onMethod(`{ algorithm: 'bucket', ${HOURLY} }`), /at <algorithm>/],
  ['a misspelt count', onMethod(`{ count: 'failure', ${HOURLY} }`), /at <count>/],
  ['no max', onMethod("{ window: '1h' }"), /'max' is missing/],
  ['no window', onMethod('{ max: 1 }'), /at <{ max: 1 }>/],
  ['burst on the default window', onMethod(`{ ${HOURLY}, burst: 5 }`), NEEDS_BUCKET],
  [
    'burst on a fixed window',
    onMethod(`{ algorithm: 'fixed-window', ${HOURLY}, burst: 5 }`),
    /at <burst>/,
  ],
  ['a window on concurrency', onMethod(`{ algorithm: 'concurrency', ${HOURLY} }`), /at <window>/],
  ['a key function of another type', onMethod(`{ key: (id: number) => id, ${HOURLY} }`), NO_FIT],
  [
    'a key function with too many parameters',
    onMethod(`{ key: (dto: Dto, id: number) => id, ${HOURLY} }`),
    NO_FIT,
  ],
  ['a function in a key list', onMethod(`{ key: ['$ip', (id: number) => id], ${HOURLY} }`), NO_FIT],
  [
    'one misfit among several rules',
    onMethod(`{ key: (dto: Dto) => dto.phone, ${HOURLY} }, { cost: (n: number) => n, ${HOURLY} }`),
    NO_FIT,
  ],
  [
    'a misfit beside an unannotated function',
    onMethod(`{ key: (dto) => dto.phone, cost: (n: number) => n, ${HOURLY} }`),
    NO_FIT,
  ],
  ['a skip that is no test', onMethod(`{ skip: (dto: Dto) => dto.phone, ${HOURLY} }`), /boolean/],
  ['a property', `class Example { @RateLimit({ ${HOURLY} }) field = 1; }`, /property decorator/],
  ['a misspelt module option', forRoot("{ prefx: 'a' }"), /at <prefx>/],
  ['a misspelt header style', forRoot("{ headers: 'itef' }"), /"itef"/],
  [
    'a misspelt option of a policy',
    forRoot(`{ policies: { a: { ${HOURLY}, blok: 1 } } }`),
    /at <blok>/,
  ],
  ['burst in a policy', forRoot(`{ policies: { a: { ${HOURLY}, burst: 5 } } }`), NEEDS_BUCKET],
  ['a misspelt global rule', forRoot(`{ global: [{ ${HOURLY}, count: 'fail' }] }`), /"fail"/],
  ['a misspelt period', onMethod("{ max: 1, period: 'mnth' }"), /at <period>/],
  ['period with window', onMethod(`{ ${HOURLY}, period: 'day' }`), /period|window/],
  [
    'period with window beside limits',
    onMethod(`{ ${HOURLY}, period: 'day', limits: '$user.limits' }`),
    /period|window/,
  ],
  [
    'period with window in a policy',
    forRoot(`{ policies: { a: { ${HOURLY}, period: 'day' } } }`),
    /period|window/,
  ],
  [
    'period with window in a list',
    onMethod(`{ limits: [{ ${HOURLY}, period: 'day' }] }`),
    /period|window/,
  ],
  ['a time zone without a period', onMethod(`{ ${HOURLY}, timeZone: 'UTC' }`), /timeZone|period/],
  [
    'a misspelt time zone option',
    onMethod("{ max: 1, period: 'day', timezone: 'UTC' }"),
    /timezone/,
  ],
  ['a source as window', onMethod("{ max: 1, window: fromUser(() => '1m') }"), /ContextReader/],
  ['a misspelt option in a list', onMethod(`{ limits: [{ ${HOURLY}, blok: '1h' }] }`), /blok/],
  ['a misspelt option in one limit', onMethod(`{ limits: { ${HOURLY}, blok: '1h' } }`), /blok/],
  ['a misspelt period in a list', onMethod("{ limits: [{ max: 1, period: 'mnth' }] }"), /mnth/],
  [
    'a misspelt option in the list of a policy',
    forRoot(`{ policies: { a: { limits: [{ ${HOURLY}, blok: 1 }] } } }`),
    /blok/,
  ],
  [
    'a misspelt option in what a service returns',
    `const rows: PlanLimit[] = [{ ${HOURLY}, blok: 1 }];`,
    /blok/,
  ],
  ['limits that are no limits', onMethod('{ limits: fromUser(() => 7) }'), /number/],
  [
    'a limits function of another type',
    onMethod('{ limits: (id: number) => [{ max: id }] }'),
    NO_FIT,
  ],
  [
    'a method that the provider lacks',
    onMethod('{ limits: fromProvider(Date, (date) => date.limitsOf()) }'),
    /limitsOf/,
  ],
  [
    'a misspelt option of match',
    forRoot(`{ global: [{ ${HOURLY}, match: { paht: '/a' } }] }`),
    /paht/,
  ],
  [
    'a misspelt option of except',
    forRoot(`{ global: [{ ${HOURLY}, match: { except: { paht: '/a' } } }] }`),
    /paht/,
  ],
  ['a skip of the module that is no test', forRoot("{ skip: fromUser(() => 'yes') }"), /boolean/],
  ['a misspelt option of consume', "limiter.consume({ name: 'a', ky: 'a' });", /at <ky>/],
  [
    'burst on a window in consume',
    `limiter.consume({ name: 'a', ${HOURLY}, burst: 5 });`,
    NEEDS_BUCKET,
  ],
];

const SHARED =
  'block cost count ignoreCase key message name shadow wait whenRedisFails drop headers normalize notifyAt prefetch secret';
const RULE = `${SHARED} finalCost skip limits`;
const COMPLETED: [name: string, code: string, options: string][] = [
  ['an empty rule', onMethod(`{ ${CURSOR} }`), `${RULE} algorithm burst max window`],
  ['a second rule', onMethod(`'a', { ${HOURLY}, ${CURSOR} }`), `${RULE} algorithm`],
  ['a bucket', onMethod(`{ algorithm: 'token-bucket', ${HOURLY}, ${CURSOR} }`), `${RULE} burst`],
  ['a policy', forRoot(`{ policies: { a: { ${CURSOR} } } }`), `${RULE} algorithm burst max window`],
  ['consume', `limiter.consume({ ${CURSOR} });`, `${SHARED} ip algorithm burst max window`],
  [
    'the module',
    forRoot(`{ ${CURSOR} }`),
    'redis prefix policies global headers whenRedisFails timeout maxMemoryKeys clock onEvent ' +
      'enabled message ipv6Prefix skip clientAddress prefetch',
  ],
];
const CHOICES = onMethod(`{ algorithm: '${CURSOR}' }`);

const PRELUDE = `import { fromProvider, fromUser, type PlanLimit, RateLimit, RateLimiter, RateLimitModule } from 'nestjs-ratelimit';
interface Dto { phone: string }
declare const limiter: RateLimiter;
`;
const snippets = [...[...REJECTED, ...COMPLETED].map(([, code]) => code), CHOICES];
const fileOf = (code: string) => resolve(`test/types/snippet-${snippets.indexOf(code)}.ts`);
const texts = new Map(snippets.map((code) => [fileOf(code), PRELUDE + code.replace(CURSOR, '')]));
const cursorIn = (code: string) => PRELUDE.length + code.indexOf(CURSOR);
const readFile = (file: string) => texts.get(file) ?? ts.sys.readFile(file);

const service = ts.createLanguageService({
  ...ts.sys,
  useCaseSensitiveFileNames: () => ts.sys.useCaseSensitiveFileNames,
  readFile,
  getScriptFileNames: () => [ACCEPTED, ...texts.keys()],
  getScriptVersion: () => '1',
  getScriptSnapshot: (file) => ts.ScriptSnapshot.fromString(readFile(file) ?? ''),
  getDefaultLibFileName: ts.getDefaultLibFilePath,
  getCompilationSettings: () => ({
    strict: true,
    experimentalDecorators: true,
    resolveJsonModule: true,
    target: ts.ScriptTarget.ES2023,
    module: ts.ModuleKind.ESNext,
    moduleResolution: ts.ModuleResolutionKind.Bundler,
    types: ['node'],
    paths: { 'nestjs-ratelimit': [resolve('src/index.ts')] },
  }),
});
afterAll(() => service.dispose());

function errorsIn(file: string) {
  return [...service.getSyntacticDiagnostics(file), ...service.getSemanticDiagnostics(file)].map(
    ({ file, start, length, messageText }) =>
      `line ${file.getLineAndCharacterOfPosition(start).line + 1}, ` +
      `at <${file.text.slice(start, start + length)}>: ` +
      ts.flattenDiagnosticMessageText(messageText, '\n'),
  );
}

test('every documented form compiles under strict', () => {
  expect(errorsIn(ACCEPTED)).toEqual([]);
}, 120_000);

test.each(REJECTED)('%s fails to compile', (_name, code, message) => {
  expect(errorsIn(fileOf(code)).join('\n')).toMatch(message);
});

test.each(COMPLETED)(
  'an editor completes and documents the options of %s',
  (_name, code, options) => {
    const [file, position] = [fileOf(code), cursorIn(code)];
    const offered = service.getCompletionsAtPosition(file, position, {}).entries.map((e) => e.name);
    expect(offered).toEqual(expect.arrayContaining(options.split(' ')));
    const undocumented = options.split(' ').filter((name) => {
      const details = service.getCompletionEntryDetails(
        file,
        position,
        name,
        {},
        undefined,
        {},
        undefined,
      );
      return ts.displayPartsToString(details.documentation) === '';
    });
    expect(undocumented).toEqual([]);
  },
);

test('an editor completes the algorithms', () => {
  const { entries } = service.getCompletionsAtPosition(fileOf(CHOICES), cursorIn(CHOICES), {});
  expect(entries.map(({ name }) => name).sort()).toEqual([
    'concurrency',
    'fixed-window',
    'sliding-window',
    'token-bucket',
  ]);
});
