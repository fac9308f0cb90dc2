// Draws docs/algorithms.svg from real decisions. Run `npm run build` first.
import 'reflect-metadata';
import { writeFileSync } from 'node:fs';
import { NestFactory } from '@nestjs/core';
import { RateLimiter, RateLimitModule } from 'nestjs-ratelimit';

const ALGORITHMS = ['sliding-window', 'token-bucket', 'fixed-window'];
const START = Date.UTC(2030, 0, 1);
const burst = (start, count) => Array.from({ length: count }, (_, i) => start + 60 * i);
const CALL_TIMES = [100, ...burst(790, 11), ...burst(1850, 6), 2700];
const x = (ms) => 130 + ms * 0.22;

function mark(allowed, left, y) {
  return allowed
    ? `<circle cx="${left}" cy="${y}" r="5.5" fill="#1a7f37"/>`
    : `<path d="M${left - 3} ${y - 3}l6 6m0-6l-6 6" stroke="#cf222e" stroke-width="1.5"/>`;
}

function gridLine(second) {
  const left = x(second * 1000);
  return `<path d="M${left} 14v120" stroke="#d0d7de"/><text x="${left - 8}" y="150">${second} s</text>`;
}

async function row(algorithm, y) {
  let now = START;
  const module = RateLimitModule.forRoot({ clock: () => now });
  const app = await NestFactory.createApplicationContext(module, { logger: false });
  const limit = { name: 'calls', algorithm, max: 4, window: '1s' };
  const marks = [`<text x="12" y="${y + 4}">${algorithm}</text>`];
  for (const time of CALL_TIMES) {
    now = START + time;
    const { allowed } = await app.get(RateLimiter).consume(limit);
    marks.push(mark(allowed, Math.round(x(time)), y));
  }
  await app.close();
  return marks;
}

const rows = await Promise.all(ALGORITHMS.map((algorithm, i) => row(algorithm, 34 + 40 * i)));
const lines = [
  '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 810 190" font-family="sans-serif" font-size="13">',
  '<rect width="810" height="190" rx="6" fill="#fff"/>',
  ...[0, 1, 2, 3].map(gridLine),
  ...rows.flat(),
  mark(true, 136, 172),
  '<text x="148" y="176">admitted</text>',
  mark(false, 236, 172),
  '<text x="248" y="176">refused</text>',
  '</svg>\n',
];
writeFileSync(new URL('../docs/algorithms.svg', import.meta.url), lines.join('\n'));
