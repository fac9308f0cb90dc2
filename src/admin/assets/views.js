// Turns the answers of the JSON routes into elements.
const { h } = await import(new URL('?asset=dom.js', import.meta.url));

const OUTCOMES = { allowed: 'Allowed', refused: 'Refused', 'shadow-refused': 'Shadow-refused' };
const UNITS = { d: 86_400_000, h: 3_600_000, min: 60_000, s: 1000 };
const MAX_RULES_SHOWN = 100;

const number = (value) => value.toLocaleString('en');
const sum = (values) => values.reduce((total, value) => total + value, 0);
const badge = (text, tone = '') => h('span', { class: `badge ${tone}` }, text);
const empty = (text, tag = 'p') => h(tag, { class: 'empty' }, text);
const figure = (label, value, tone = '') =>
  h('div', { class: tone }, h('dt', {}, label), h('dd', {}, value));

function span(ms) {
  const [unit, size] = Object.entries(UNITS).find(([, each]) => ms >= 1.5 * each) ?? ['s', 1000];
  return `${Math.max(1, Math.round(ms / size))} ${unit}`;
}

const ending = ({ endsInMs }) => (endsInMs === null ? 'until removed' : `for ${span(endsInMs)}`);

function button(action, { name, id }, label, ...children) {
  const target = JSON.stringify(id ? { name, id } : { name });
  const named = label && { 'aria-label': label };
  return h(
    'button',
    { type: 'button', 'data-action': action, 'data-target': target, ...named },
    children,
  );
}

function table(headings, rows) {
  const cells = (row) => row.map((cell) => h('td', {}, cell));
  return h(
    'table',
    {},
    h(
      'thead',
      {},
      h(
        'tr',
        {},
        headings.map((text) => h('th', { scope: 'col' }, text)),
        h('th', { 'aria-label': 'Actions' }),
      ),
    ),
    h(
      'tbody',
      {},
      rows.map((row) => h('tr', {}, cells(row))),
    ),
  );
}

export function limitText(rule, max) {
  if (!rule) return number(max);
  return `${max === null ? "The caller's max" : number(max)} ${rule.window ? `per ${rule.window}` : 'at once'}`;
}

export function totals(steps) {
  return Object.entries(OUTCOMES).map(([outcome, label]) =>
    figure(label, number(sum(steps.map((step) => step[outcome]))), `is-${outcome}`),
  );
}

export function chart(steps, stepMs) {
  const outcomes = ['allowed', 'shadow-refused', 'refused'];
  const peak = Math.max(...steps.map((step) => sum(outcomes.map((outcome) => step[outcome]))));
  const rate = Math.max(1, (peak * 1000) / stepMs);
  const magnitude = 10 ** Math.floor(Math.log10(rate));
  const topRate = magnitude * [1, 2, 3, 4, 6, 8, 10].find((factor) => factor * magnitude >= rate);
  const bars = steps.map((step, x) => {
    const counts = outcomes.map((outcome) => `${number(step[outcome])} ${outcome}`).join(', ');
    let y = 100;
    const parts = outcomes.map((outcome) => {
      const height = (100 * step[outcome] * 1000) / stepMs / topRate;
      y -= height;
      return h('rect', { class: `is-${outcome}`, x: x + 0.12, width: 0.76, y, height });
    });
    const title = h('title', {}, `${new Date(step.at).toLocaleTimeString()}: ${counts}`);
    return h('g', {}, title, h('rect', { x, width: 1, height: 100 }), parts);
  });
  const label = `Decisions a second, peaking at ${number((peak * 1000) / stepMs)}`;
  const texts = (list) => list.map((text) => h('span', {}, text));
  return [
    h(
      'div',
      { class: 'scale' },
      texts([topRate, topRate / 2, 0].map((each) => `${number(each)}/s`)),
    ),
    h(
      'svg',
      {
        viewBox: `0 0 ${steps.length} 100`,
        preserveAspectRatio: 'none',
        role: 'img',
        'aria-label': label,
      },
      [0.3, 50, 99.7].map((y) => h('line', { x2: steps.length, y1: y, y2: y })),
      bars,
    ),
    h('div', { class: 'times' }, texts([`${span(steps.length * stepMs)} ago`, 'now'])),
    peak === 0 && empty('No limited calls in this time.'),
  ];
}

export function refusedKeys(keys) {
  if (keys.length === 0) return empty('Nobody was refused lately.', 'li');
  return keys.map((row) => {
    const rule = h('small', {}, row.name, row.shadow && badge('shadow', 'warning'));
    const count = h('b', { class: row.shadow ? 'warning' : 'bad' }, number(row.count));
    return h(
      'li',
      {},
      button('inspect', row, '', h('span', {}, h('code', {}, row.key), rule), count),
    );
  });
}

function keyText({ key }) {
  if (key === null) return 'by the key given to consume()';
  if (key.every(({ kind }) => kind === 'fixed')) return 'one budget for everyone';
  return `by ${key.map(({ kind, label }) => (kind === 'address' ? 'address' : label)).join(' + ')}`;
}

function sites(rule) {
  const [first, ...others] = rule.sites.map(({ route, method, transport, decided, max }) => {
    const notes = [route ? method : transport, decided, max !== rule.max && limitText(rule, max)];
    return h(
      'div',
      { class: 'site' },
      h('code', {}, route ?? method),
      h('small', {}, notes.filter(Boolean).join(' · ')),
    );
  });
  if (!first) return h('span', { class: 'muted' }, 'Wherever code calls consume()');
  const unlisted = rule.siteCount - rule.sites.length;
  const summary = h('summary', {}, `${number(rule.siteCount - 1)} more`);
  const rest = unlisted > 0 && h('small', { class: 'site' }, `and ${number(unlisted)} others`);
  return [first, others.length > 0 && h('details', {}, summary, others, rest)];
}

function limit(rule, override) {
  const notes = [
    override &&
      `${ending(override)}, normally ${rule.max === null ? "the caller's" : number(rule.max)}`,
    rule.algorithm.replace('-', ' '),
    rule.burst && `burst ${number(rule.burst)}`,
    rule.count !== 'all' && `counts ${rule.count}`,
    rule.block && `blocks ${rule.block}`,
    rule.wait && `waits ${rule.wait}`,
  ];
  return [
    h('b', {}, limitText(rule, override ? override.max : rule.max)),
    override && badge('override'),
    h('small', {}, notes.filter(Boolean).join(' · ')),
  ];
}

function recent(rule, counts) {
  const outcome = rule.shadow ? 'shadow-refused' : 'refused';
  if (!counts) return h('span', { class: 'muted' }, 'No calls');
  const tone = counts[outcome] === 0 ? '' : rule.shadow ? 'warning' : 'bad';
  return [
    h('span', { class: tone }, `${number(counts[outcome])} ${outcome}`),
    h('small', {}, `${number(counts.allowed)} allowed`),
  ];
}

export function rulesTable({ rules, overrides }, counted, filter) {
  if (rules.length === 0) return empty('No rules yet. Add @RateLimit() to a handler.');
  const words = (rule) => [
    rule.name,
    ...rule.sites.flatMap(({ route, method }) => [route, method]),
  ];
  const matching = rules.filter((rule) => words(rule).join(' ').toLowerCase().includes(filter));
  if (matching.length === 0) return empty('No rule matches the filter.');
  const rows = matching.slice(0, MAX_RULES_SHOWN).map((rule) => {
    const isOurs = ({ name }) => name === rule.name;
    return [
      [
        h('b', {}, rule.name),
        rule.shadow && badge('shadow', 'warning'),
        h('small', {}, keyText(rule)),
      ],
      limit(
        rule,
        overrides.find((each) => isOurs(each) && each.id === null),
      ),
      sites(rule),
      recent(rule, counted.find(isOurs)),
      button('edit', rule, `Override ${rule.name}`, 'Override'),
    ];
  });
  return [
    table(['Rule', 'Limit', 'Where and when', 'Lately'], rows),
    matching.length > rows.length &&
      empty(`${rows.length} of ${number(matching.length)} rules. Filter to see the others.`),
  ];
}

export function overridesTable({ rules, overrides, overrideCount }) {
  if (overrides.length === 0) return empty('None. Every rule runs as it was declared.');
  const rows = overrides.map((override) => {
    const rule = rules.find(({ name }) => name === override.name);
    const subject = `${override.name} for ${override.key ?? 'all keys'}`;
    return [
      [h('b', {}, override.name), !rule && badge('unknown rule', 'warning')],
      override.id ? h('code', {}, override.key) : 'All keys',
      limitText(rule, override.max),
      h('span', { class: 'muted' }, ending(override)),
      [
        rule && button(override.id ? 'inspect' : 'edit', override, `Edit ${subject}`, 'Edit'),
        button('remove', override, `Remove ${subject}`, 'Remove'),
      ],
    ];
  });
  return [
    table(['Rule', 'Key', 'Limit', 'Lasts'], rows),
    overrideCount > rows.length &&
      empty(
        `${number(rows.length)} of ${number(overrideCount)} overrides. Look up a key to see its own.`,
      ),
  ];
}

/** One input for each part of the key that a caller brings, and one for the address. */
export function lookupFields(rule) {
  const field = (label, name, more) =>
    h('label', {}, label, h('input', { name, spellcheck: false, autocapitalize: 'off', ...more }));
  const parts = rule.key ?? [{ kind: 'value', label: '' }];
  if (parts.every(({ kind }) => kind === 'fixed')) return [];
  const values = parts.filter(({ kind }) => kind !== 'address');
  return [
    values.map(({ kind, label }) =>
      kind === 'fixed'
        ? h('input', { type: 'hidden', name: 'key', value: label })
        : field(label ? `Key (${label})` : 'Key', 'key'),
    ),
    field(values.length < parts.length ? 'Address' : 'Or address', 'ip', {
      placeholder: '203.0.113.7',
    }),
  ];
}

export function standing({ reason, shadow, remaining, max, retryAfterMs, resetMs, degraded }) {
  const refusal = reason === 'blocked' ? 'Blocked' : 'Refused';
  const status = reason ? (shadow ? OUTCOMES['shadow-refused'] : refusal) : 'Allowed';
  const of = remaining <= max ? ` of ${number(max ?? 0)}` : '';
  return [
    h(
      'dl',
      { class: 'figures' },
      figure('Next call', status, reason ? (shadow ? 'warning' : 'bad') : 'good'),
      figure(
        'Remaining',
        remaining === null ? 'All' : `${number(remaining)}${max === null ? '' : of}`,
      ),
      reason
        ? figure('Retry in', retryAfterMs === null ? 'Never' : span(retryAfterMs))
        : resetMs > 0 && figure('Next unit free in', span(resetMs)),
    ),
    degraded &&
      h(
        'p',
        { class: 'notice warning' },
        'Redis is not answering: this is what this instance alone would say.',
      ),
  ];
}

export function currentOverride(rule, target, override) {
  if (!override) return [];
  const text = `Now ${limitText(rule, override.max)}, ${ending(override)}.`;
  return [h('span', {}, text), button('undo', target, '', 'Remove override')];
}
