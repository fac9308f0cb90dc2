// Keeps the page in step with the JSON routes, and carries out what the operator asks for.
// A static import cannot name a URL that differs only in its query.
const { byId, h, rememberFocus, render } = await import(new URL('?asset=dom.js', import.meta.url));
const views = await import(new URL('?asset=views.js', import.meta.url));

const REFRESH_MS = 2000;
const PATIENCE_MS = 15_000;
// Without any user name and password of the page's own URL, which fetch refuses.
const API = `${location.origin}${location.pathname.replace(/\/+$/, '')}/api/`;
const IN_OUTAGE = {
  memory: 'Each instance counts on its own',
  allow: 'Calls are admitted without a limit',
  deny: 'Calls are answered with 503',
};

let [listing, traffic] = [];
let refreshes = 0;
/** What the editor's changes apply to: a rule's name, and for one key its value or id. */
let edited;

async function ask(route, body) {
  const post = body && {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify(body),
  };
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const response = await fetch(API + route, { ...post, signal }).catch(() => {
    throw new Error('The app is not answering. Check that it is running, and your connection.');
  });
  const answer = await response.json().catch(() => undefined);
  if (response.ok && answer) return answer;
  const cause = typeof answer?.message === 'string' ? answer.message : `Status ${response.status}`;
  const signedOut = response.redirected || response.status === 401 || response.status === 403;
  throw new Error(
    signedOut ? `${cause.replace(/\.$/, '')}. You may need to sign in again.` : cause,
  );
}

function showHealth(tone, label, banner) {
  byId('health').className = `health ${tone}`;
  render('health', label);
  render('banner', banner);
}

function showStore({ kind, enabled, healthy, shardsDown, whenRedisFails }) {
  if (!enabled)
    return showHealth(
      'warning',
      'Switched off',
      'The app sets enabled: false, so no call is limited.',
    );
  if (healthy) return showHealth('good', kind === 'redis' ? 'Redis is healthy' : 'In memory');
  showHealth(
    'bad',
    'Redis is down',
    `Redis is not answering${shardsDown.length > 0 ? ` (${shardsDown.join(', ')})` : ''}. ` +
      `${IN_OUTAGE[whenRedisFails]}, unless a rule says otherwise. The last known overrides ` +
      'hold, and changes may fail until it is back.',
  );
}

const ruleNamed = (name) => listing.rules.find((rule) => rule.name === name);

function showRules() {
  if (!listing) return;
  render(
    'rules',
    views.rulesTable(listing, traffic.rules, byId('filter').value.trim().toLowerCase()),
  );
}

function showLookupFields() {
  const rule = ruleNamed(byId('lookup-rule').value);
  render('lookup-parts', rule && views.lookupFields(rule));
  byId('lookup').closest('section').hidden = !rule;
}

function show() {
  const { store, scope, steps, stepMs, keys } = traffic;
  showStore(store);
  render('prefix', store.kind === 'redis' && store.prefix);
  render('scope', `${scope === 'fleet' ? 'All instances' : 'This instance'}, last 5 minutes`);
  render('totals', views.totals(steps));
  render('chart', views.chart(steps, stepMs));
  render('refused', views.refusedKeys(keys));
  render('overrides', views.overridesTable(listing));
  showRules();
  const select = byId('lookup-rule');
  const chosen = select.value;
  render(
    'lookup-rule',
    listing.rules.map(({ name }) => h('option', { value: name }, name)),
  );
  if (select.value !== chosen && ruleNamed(chosen)) select.value = chosen;
  showLookupFields();
}

async function refresh() {
  const turn = ++refreshes;
  try {
    const answers = await Promise.all([ask('rules'), ask('statistics')]);
    if (turn !== refreshes) return;
    [listing, traffic] = answers;
    show();
  } catch (error) {
    showHealth('bad', 'Not updating', error.message);
  }
}

async function keepRefreshing() {
  if (!document.hidden || !listing) await refresh();
  setTimeout(keepRefreshing, REFRESH_MS);
}

/** Runs `work`, and shows in the element `errorId` why it failed. */
async function attempt(errorId, work) {
  for (const id of ['lookup-error', 'overrides-error', 'editor-error', 'editor-done']) render(id);
  try {
    await work();
  } catch (error) {
    render(errorId, error.message);
    byId(errorId).scrollIntoView({ block: 'nearest' });
  }
}

function showEditor(state) {
  const rule = ruleNamed(state.name);
  const forOneKey = state.id !== null;
  render('editor-title', forOneKey ? state.key : 'All keys');
  render(
    'editor-rule',
    `Rule ${rule.name}, declared as ${views.limitText(rule, rule.max).toLowerCase()}`,
  );
  render('standing', forOneKey && views.standing(state));
  render('current-override', views.currentOverride(rule, state, state.override));
  byId('block').hidden = byId('reset').hidden = !forOneKey;
}

function openEditor(target, state) {
  edited = target;
  byId('override').reset();
  showEditor(state);
  byId('editor').addEventListener('close', rememberFocus(), { once: true });
  byId('editor').showModal();
}

function inspect(target) {
  return attempt('lookup-error', async () => {
    const state = await ask('lookup', target);
    // To `override`, a name alone would mean the whole rule instead of its one fixed key.
    openEditor(Object.keys(target).length > 1 ? target : { ...target, id: state.id }, state);
  });
}

function change(route, fields, done) {
  return attempt('editor-error', async () => {
    const target = edited;
    const state = await ask(route, { ...target, ...fields });
    if (target === edited) {
      showEditor(state);
      render('editor-done', done);
    }
    await refresh();
  });
}

const ACTIONS = {
  inspect,
  edit: (target) =>
    attempt('overrides-error', () => {
      const override = listing.overrides.find(({ name, id }) => name === target.name && !id);
      openEditor(target, { ...target, id: null, override });
      byId('override').elements.max.focus();
    }),
  remove: (target) =>
    attempt('overrides-error', () => ask('override', { ...target, max: null }).then(refresh)),
  undo() {
    // The button is about to go.
    byId('override').elements.max.focus();
    return change('override', { max: null }, 'The override is removed.');
  },
};

const FORMS = {
  lookup(data) {
    const [key, ip] = [data.getAll('key'), data.get('ip')?.trim()];
    const typed = key.some(Boolean) && { key: key.length > 1 ? key : key[0] };
    return inspect({ name: byId('lookup-rule').value, ...typed, ...(ip && { ip }) });
  },
  override: (data) =>
    change(
      'override',
      { max: data.get('max'), for: data.get('for').trim() || undefined },
      'The override is set.',
    ),
  block: (data) => change('block', { for: data.get('for') }, 'The key is blocked.'),
  reset: () => change('reset', {}, 'The key is reset.'),
};

document.addEventListener('click', ({ target }) => {
  const dataset = target.closest('[data-action]')?.dataset;
  if (dataset) ACTIONS[dataset.action](JSON.parse(dataset.target));
});
document.addEventListener('submit', (event) => {
  event.preventDefault();
  FORMS[event.target.id](new FormData(event.target));
});
byId('close').addEventListener('click', () => byId('editor').close());
byId('filter').addEventListener('input', showRules);
byId('lookup-rule').addEventListener('change', () => {
  render('lookup-parts');
  showLookupFields();
});

keepRefreshing();
