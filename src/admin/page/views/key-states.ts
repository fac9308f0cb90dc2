// The part of the dialog that tells how a key stands under each of its rules.
import type { Dated, KeyState, LimitUse, RuleView } from '../../api.js';
import { now } from '../clock.js';
import { type Content, h } from '../dom.js';
import { badge, figure, shadowBadge, smallPrint, type Tone } from './elements.js';
import { formatInstant, formatList, formatNumber, formatSpan, formatWindow } from './format.js';
import { isSharedByAll } from './rules.js';

type State = KeyState & Dated;

/** A quota's meter turns amber from this share of its max. */
const NEARLY_SPENT = 0.8;

function statusOf({ allowed, shadow, reason, block }: KeyState): { label: string; tone: Tone } {
  if (allowed) return { label: 'Allowed', tone: 'good' };
  if (shadow) return { label: 'Would refuse', tone: 'warning' };
  return { label: reason === 'blocked' || block ? 'Blocked' : 'Refused', tone: 'bad' };
}

function retryAtOf(state: State): number {
  return state.now + (state.retryAfterMs ?? Infinity);
}

/** Only the app can say that a wait is over, so a countdown that has run out waits for it. */
function formatWait(end: number): string {
  if (end === Infinity) return 'Never';
  return end > now() ? formatSpan(end - now()) : 'a moment';
}

/** Tells what the enforced rules together would say, in as many lines whatever that is. */
export function verdict(states: readonly State[]): Content {
  const refusing = states.filter(({ allowed, shadow }) => !allowed && !shadow);
  const [longest] = refusing.sort((a, b) => retryAtOf(b) - retryAtOf(a));
  if (!longest) {
    return [
      h('dl', { class: 'figures' }, figure('Next call', 'Allowed', 'good')),
      h(
        'p',
        { class: 'muted' },
        'None of the enforced rules below would refuse a call by this key now.',
      ),
    ];
  }
  const retryAt = retryAtOf(longest);
  const when =
    retryAt === Infinity
      ? 'Its max is too low for any call, so waiting does not help.'
      : `A retry can pass from ${formatInstant(retryAt)}.`;
  return [
    h(
      'dl',
      { class: 'figures' },
      figure('Next call', statusOf(longest).label, 'bad'),
      figure('Retry in', formatWait(retryAt)),
    ),
    h('p', { class: 'muted' }, `By ${formatList(refusing.map(({ name }) => name))}. ${when}`),
  ];
}

export interface Findings {
  readonly states: readonly KeyState[];
  readonly unsearched: number;
  readonly problem: string | undefined;
}

/** Tells all that could make the operator misread the verdict. */
export function keyNotes(findings: Findings, rule: RuleView | undefined): Content {
  const { states, unsearched, problem } = findings;
  const forEveryone = rule !== undefined && isSharedByAll(rule);
  const degraded = states.some((state) => state.degraded);
  const notes = [
    problem && `This is not up to date. ${problem}`,
    degraded && 'Redis is unavailable: this is what this instance alone would say.',
    forEveryone && 'All callers share this budget, so a change here applies to everyone.',
    !forEveryone &&
      !degraded &&
      !states.some(({ recorded }) => recorded) &&
      'Nothing is counted for this key now. It may be quiet, or mistyped.',
    unsearched > 0 &&
      `${formatNumber(unsearched)} more ${unsearched === 1 ? 'rule' : 'rules'} could not be ` +
        'searched with this key alone. Choose a rule in the look-up to ask it.',
  ];
  return notes.map((note) => note && h('p', { class: 'notice warning' }, note));
}

function quotaUse({ max, used, resetsAt }: LimitUse): Content {
  const share = max === null ? 0 : max === 0 ? 1 : used / max;
  const tone = share >= 1 ? 'bad' : share >= NEARLY_SPENT && 'warning';
  const percent = max ? ` (${Math.floor(100 * share)}%)` : '';
  return [
    h('progress', { class: tone, value: Math.min(share, 1), 'aria-label': 'Quota used' }),
    smallPrint([
      `${formatNumber(used)} used${percent}`,
      resetsAt !== null && `resets ${formatInstant(resetsAt)}`,
    ]),
  ];
}

/** A bucket's `burst` can leave more than `max`, which "9 of 1" would garble. */
function formatLeft({ max, remaining, window, calendar }: LimitUse): string {
  if (max === null || remaining === null) return 'Unlimited, or not known until its next call';
  if (remaining > max) {
    return `${formatNumber(remaining)} left, refilling ${formatNumber(max)} ${formatWindow(window)}`;
  }
  const left = `${formatNumber(remaining)} of ${formatNumber(max)} left`;
  return window === null ? left : `${left} ${calendar ? 'this' : 'per'} ${window}`;
}

function limitUse(use: LimitUse, state: KeyState): Element {
  const { limit, calendar, shadow, overridden, resetsAt } = use;
  // The line is always there, or the dialog's buttons would move as a busy key's count comes and goes.
  const note =
    resetsAt === null
      ? `${formatNumber(use.used)} used`
      : `Next unit free in ${formatWait(resetsAt)}`;
  return h(
    'span',
    { class: 'use' },
    limit !== null && h('span', { class: 'muted' }, `${limit}: `),
    formatLeft(use),
    overridden && badge('override'),
    shadow && !state.shadow && shadowBadge(),
    calendar ? quotaUse(use) : h('small', {}, note),
  );
}

/** Gives one row for each rule. The checked one is the rule that the dialog's forms apply to. */
export function ruleChoices(states: readonly State[], selected: KeyState): Content {
  const rows = states.map((state) => {
    const { id, name, key, source, shadow, limits } = state;
    const { label, tone } = statusOf(state);
    const radio = h('input', {
      type: 'radio',
      name: 'rule',
      value: id,
      checked: id === selected.id,
    });
    const details = h(
      'span',
      {},
      h('b', {}, name),
      shadow && shadowBadge(),
      source && source !== selected.source && h('small', {}, `by ${source}`),
      key !== selected.key && h('code', { class: 'use' }, key),
      limits.map((use) => limitUse(use, state)),
      shadow && h('small', {}, 'A shadow rule only counts. It never refuses a call.'),
    );
    return h('label', { 'data-row': id }, radio, details, h('b', { class: tone }, label));
  });
  return [h('legend', {}, 'Rules on this key'), rows];
}
