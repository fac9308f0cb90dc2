import type { Inventory, OverrideView, RuleCounts, RuleView, SiteView } from '../../api.js';
import { type Content, h } from '../dom.js';
import type { Placed } from '../steady-list.js';
import { badge, emptyNote, rowButton, shadowBadge, smallPrint, table } from './elements.js';
import { formatEnd, formatLimit, formatNumber } from './format.js';

const MAX_RULES_SHOWN = 100;

export function isSharedByAll({ key }: RuleView): boolean {
  return key?.every(({ kind }) => kind === 'fixed') ?? false;
}

function describeKey(rule: RuleView): string {
  if (rule.key === null) return 'by the key given to consume()';
  if (isSharedByAll(rule)) return 'one budget for everyone';
  const parts = rule.key.map(({ kind, label }) => (kind === 'address' ? 'address' : label));
  return `by ${parts.join(' + ')}`;
}

function site(rule: RuleView, { route, method, transport, decided, max }: SiteView): Element {
  const notes = [route ? method : transport, decided, max !== rule.max && formatLimit(rule, max)];
  return h('div', { class: 'site' }, h('code', {}, route ?? method), smallPrint(notes));
}

function sites(rule: RuleView): Content {
  const [first, ...others] = rule.sites.map((each) => site(rule, each));
  if (!first) return h('span', { class: 'muted' }, 'Wherever code calls consume()');
  const unlisted = rule.siteCount - rule.sites.length;
  const summary = h('summary', {}, `${formatNumber(rule.siteCount - 1)} more`);
  const rest =
    unlisted > 0 && h('small', { class: 'site' }, `and ${formatNumber(unlisted)} others`);
  return [first, others.length > 0 && h('details', {}, summary, others, rest)];
}

function limit(rule: RuleView, override: OverrideView | undefined): Content {
  const usual = rule.max === null ? "the caller's" : formatNumber(rule.max);
  const notes = [
    override && `${formatEnd(override)}, normally ${usual}`,
    !rule.dynamic && (rule.calendar ? 'calendar quota' : rule.algorithm.replace('-', ' ')),
    rule.burst !== null && `burst ${formatNumber(rule.burst)}`,
    rule.count !== 'all' && `counts ${rule.count}`,
    rule.block && `blocks ${rule.block}`,
    rule.wait && `waits ${rule.wait}`,
  ];
  const max = override ? override.max : rule.max;
  return [
    h('b', {}, formatLimit(rule, max, override?.limit)),
    override && badge('override'),
    smallPrint(notes),
  ];
}

/** A rule whose limits come with each call can have both enforced and shadow refusals. */
function recentCounts(rule: RuleView, counts: RuleCounts | undefined): Content {
  if (!counts) return h('span', { class: 'muted' }, 'No calls');
  const outcome = rule.shadow && counts.refused === 0 ? 'shadow-refused' : 'refused';
  const tone = outcome === 'refused' ? 'bad' : 'warning';
  const shadowed = outcome === 'refused' ? counts['shadow-refused'] : 0;
  return [
    h(
      'span',
      { class: counts[outcome] > 0 && tone },
      `${formatNumber(counts[outcome])} ${outcome}`,
    ),
    smallPrint([
      `${formatNumber(counts.allowed)} allowed`,
      shadowed > 0 && `${formatNumber(shadowed)} shadow-refused`,
    ]),
  ];
}

function matches(rule: RuleView, filter: string): boolean {
  const words = [rule.name, ...rule.sites.flatMap(({ route, method }) => [route, method])];
  return words.join(' ').toLowerCase().includes(filter);
}

export function rulesTable(
  rules: readonly Placed<RuleView>[],
  { overrides }: Inventory,
  counts: readonly RuleCounts[],
  filter: string,
): Content {
  if (rules.length === 0) return emptyNote('No rules yet. Add @RateLimit() to a handler.');
  const matching = rules.filter(({ row }) => matches(row, filter));
  if (matching.length === 0) return emptyNote('No rule matches the filter.');
  const rows = matching.slice(0, MAX_RULES_SHOWN).map(({ id, gone, row: rule }) => {
    const { name } = rule;
    const override = overrides.find((each) => each.name === name && each.id === null);
    const counted = counts.find((each) => each.name === name);
    const cells = [
      [h('b', {}, name), rule.shadow && shadowBadge(), h('small', {}, describeKey(rule))],
      limit(rule, override),
      sites(rule),
      recentCounts(rule, counted),
      rowButton('open', { name, key: null, id: null }, `Override ${name}`, 'Override'),
    ];
    return { id, gone, cells };
  });
  return [
    table(['Rule', 'Limit', 'Where and when', 'Lately'], rows),
    matching.length > rows.length &&
      emptyNote(`${rows.length} of ${formatNumber(matching.length)} rules. Filter to see more.`),
  ];
}
