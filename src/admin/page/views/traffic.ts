import type { Counts, RefusedKey, Step } from '../../api.js';
import { type Content, h } from '../dom.js';
import type { Placed } from '../steady-list.js';
import { emptyNote, figure, rowButton, shadowBadge } from './elements.js';
import { formatInstant, formatNumber, formatSpan } from './format.js';

type Outcome = keyof Counts;

const LABELS: Record<Outcome, string> = {
  allowed: 'Allowed',
  refused: 'Refused',
  'shadow-refused': 'Shadow-refused',
};
/** The parts of a bar, from the bottom up. */
const STACK: readonly Outcome[] = ['allowed', 'shadow-refused', 'refused'];

function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

export function totals(steps: readonly Step[]): Content {
  return (Object.keys(LABELS) as Outcome[]).map((outcome) =>
    figure(LABELS[outcome], formatNumber(sum(steps.map((step) => step[outcome]))), `is-${outcome}`),
  );
}

/** Gives the next round number, for the top of the scale. */
function roundUp(value: number): number {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return magnitude * [1, 2, 3, 4, 6, 8, 10].find((factor) => factor * magnitude >= value)!;
}

/** The chart is 100 high, which stands for `fullCount` decisions, and each bar is 1 wide. */
function bar(step: Step, x: number, fullCount: number): Element {
  const counts = STACK.map((outcome) => `${formatNumber(step[outcome])} ${outcome}`).join(', ');
  let y = 100;
  const parts = STACK.map((outcome) => {
    const height = (100 * step[outcome]) / fullCount;
    y -= height;
    return h('rect', { class: `is-${outcome}`, x: x + 0.12, width: 0.76, y, height });
  });
  const title = h('title', {}, `${formatInstant(step.at)}: ${counts}`);
  return h('g', {}, title, h('rect', { x, width: 1, height: 100 }), parts);
}

export function chart(steps: readonly Step[], stepMs: number): Content {
  const stepSeconds = stepMs / 1000;
  const peak = Math.max(...steps.map((step) => sum(STACK.map((outcome) => step[outcome]))));
  const topRate = roundUp(Math.max(1, peak / stepSeconds));
  const labels = (texts: string[]): Content => texts.map((text) => h('span', {}, text));
  const picture = h(
    'svg',
    {
      viewBox: `0 0 ${steps.length} 100`,
      preserveAspectRatio: 'none',
      role: 'img',
      'aria-label': `Decisions a second, peaking at ${formatNumber(peak / stepSeconds)}`,
    },
    [0.3, 50, 99.7].map((y) => h('line', { x2: steps.length, y1: y, y2: y })),
    steps.map((step, x) => bar(step, x, topRate * stepSeconds)),
  );
  const rates = [topRate, topRate / 2, 0].map((rate) => `${formatNumber(rate)}/s`);
  return [
    h('div', { class: 'scale' }, labels(rates)),
    picture,
    h('div', { class: 'times' }, labels([`${formatSpan(steps.length * stepMs)} ago`, 'now'])),
    peak === 0 && emptyNote('No limited calls in this time.'),
  ];
}

export function refusedKeys(rows: readonly Placed<RefusedKey>[]): Content {
  if (rows.length === 0) return emptyNote('Nobody was refused lately.', 'li');
  return rows.map(({ id, row }) => {
    const rule = h('small', {}, row.name, row.shadow && shadowBadge());
    const key = h('span', {}, h('code', {}, row.key), rule);
    const count = h('b', { class: row.shadow ? 'warning' : 'bad' }, formatNumber(row.count));
    return h('li', { 'data-row': id }, rowButton('open', row, undefined, key, count));
  });
}
