// docs/algorithms.svg is drawn from real decisions. To redraw it, run with UPDATE_DOCS=1.
import { readFileSync, writeFileSync } from 'node:fs';
import { fakeClock, startContext } from './support/apps.js';

const ALGORITHMS = ['sliding-window', 'token-bucket', 'fixed-window'] as const;
const burst = (start, count) => Array.from({ length: count }, (_, i) => start + 60 * i);
const CALL_TIMES = [100, ...burst(790, 11), ...burst(1850, 6), 2700];
const x = (ms) => 130 + ms * 0.22;

async function row(algorithm, y) {
  const clock = fakeClock();
  const start = clock();
  const { limiter } = await startContext({ clock });
  const marks = [`<text x="12" y="${y + 4}">${algorithm}</text>`];
  for (const time of CALL_TIMES) {
    clock.advance(start + time - clock());
    const { allowed } = await limiter.consume({ algorithm, max: 4, window: '1s' });
    marks.push(mark(allowed, Math.round(x(time)), y));
  }
  return marks;
}

function mark(allowed, left, y) {
  return allowed
    ? `<circle cx="${left}" cy="${y}" r="5.5" fill="#1a7f37"/>`
    : `<path d="M${left - 3} ${y - 3}l6 6m0-6l-6 6" stroke="#cf222e" stroke-width="1.5"/>`;
}

it('shows what the algorithms admit', async () => {
  const parts = ['<rect width="810" height="190" rx="6" fill="#fff"/>'];
  for (const second of [0, 1, 2, 3]) {
    const left = x(second * 1000);
    parts.push(
      `<path d="M${left} 14v120" stroke="#d0d7de"/><text x="${left - 8}" y="150">${second} s</text>`,
    );
  }
  for (const [i, algorithm] of ALGORITHMS.entries())
    parts.push(...(await row(algorithm, 34 + 40 * i)));
  parts.push(mark(true, 136, 172), '<text x="148" y="176">admitted</text>');
  parts.push(mark(false, 236, 172), '<text x="248" y="176">refused</text>');
  const root =
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 810 190" font-family="sans-serif" font-size="13">';
  const picture = [root, ...parts, '</svg>\n'].join('\n');
  if (process.env.UPDATE_DOCS) writeFileSync('docs/algorithms.svg', picture);
  expect(readFileSync('docs/algorithms.svg', 'utf8')).toBe(picture);
});
