import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describeWithRedis, useRedis } from '../support/redis.js';

const filesIn = (folder: string, pattern: RegExp) =>
  (readdirSync(folder, { recursive: true }) as string[])
    .filter((name) => pattern.test(name) && !/(^|\/)(dist|node_modules)\//.test(name))
    .map((name) => join(folder, name));
const read = (file: string) => readFileSync(file, 'utf8');
/** Leaves out what the formatter decides by line width. */
const squeeze = (code: string) => code.replace(/\s+/g, '').replace(/,(?=[)\]}])/g, '');

/** Gives the anchors that GitHub makes of a page's headings. */
const anchorsOf = (page: string) =>
  [...read(page).matchAll(/^#+ (.+)$/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

const pages = ['README.md', 'CHANGELOG.md', ...filesIn('docs', /\.md$/)];
const testedCode = ['test', 'examples']
  .flatMap((folder) => filesIn(folder, /\.[cm]?[jt]s$/))
  .map(read)
  .map(squeeze);

describe.each(pages)('%s', (page) => {
  it('shows only code that the tests compile or run', () => {
    const examples = [...read(page).matchAll(/```ts\n(.*?)```/gs)].map(([, code]) => code);
    expect(
      examples.filter((code) => !testedCode.some((file) => file.includes(squeeze(code)))),
    ).toEqual([]);
  });

  it('links only to files and headings that exist', () => {
    const links = [...read(page).matchAll(/\]\((?!https?:)([^)]+)\)/g)].map(([, link]) => link);
    const broken = links.filter((link) => {
      const [path, anchor] = link.split('#');
      const target = path ? join(dirname(page), path) : page;
      return !existsSync(target) || (anchor !== undefined && !anchorsOf(target).includes(anchor));
    });
    expect(broken).toEqual([]);
  });
});

it('lists every page in the README', () => {
  expect(pages.slice(1).filter((page) => !read('README.md').includes(`(${page})`))).toEqual([]);
});

function expectDemo(REDIS_URL: string) {
  const env = { ...process.env, REDIS_URL };
  const output = execFileSync('npm', ['run', '-s', 'demo'], {
    env,
    encoding: 'utf8',
    timeout: 100_000,
  });
  expect(output.match(/^\d{3}/gm)).toEqual(['200', '200', '200', '200', '200', '429']);
  expect(output).toMatch(/retry-after: \d+/);
}

it('runs the demo in memory', () => expectDemo(''), 120_000);

describeWithRedis('with REDIS_URL', () => {
  const redis = useRedis();

  it('runs the demo on Redis', async () => {
    expectDemo(redis.url);
    expect(await redis.admin.keys('example:*hello*')).toHaveLength(1);
  }, 120_000);
});
