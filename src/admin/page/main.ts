// Starts the page: connects its parts, and keeps them in step with the app.
import type { BlockRow, OverrideRow, Subject } from '../api.js';
import { type Audience, ChangeRunner, liftBlock, removeOverride } from './changes.js';
import { Dashboard } from './dashboard.js';
import { Editor } from './editor/editor.js';
import { LookupForm } from './lookup-form.js';
import { MessageArea } from './messages.js';
import { ignoreStrayClicks } from './stray-clicks.js';
import type { RowAction } from './views/elements.js';

const REFRESH_MS = 2000;
const COUNTDOWN_MS = 500;

const messages = new MessageArea('page');
const onPage: Audience = () => ({ area: messages, named: true });
const dashboard = new Dashboard();
const changes = new ChangeRunner(refresh);
const editor = new Editor(dashboard, changes, onPage);
const lookupForm = new LookupForm((query) => editor.openKey(query));

async function refresh(): Promise<void> {
  await Promise.all([dashboard.refresh(), editor.refresh()]);
  lookupForm.showRules(dashboard.inventory?.rules ?? []);
  editor.draw();
}

async function keepRefreshing(): Promise<void> {
  try {
    if (!document.hidden || !dashboard.inventory) await refresh();
  } finally {
    setTimeout(() => void keepRefreshing(), REFRESH_MS);
  }
}

function open({ name, id, limit }: Subject & { limit?: string | null }): void {
  if (id === null) editor.openRule(name, limit);
  else editor.openKey({ name, id }, limit).catch((error: unknown) => messages.fail(error));
}

const ROW_ACTIONS: Record<RowAction, (row: never) => unknown> = {
  open,
  remove: (row: OverrideRow) => changes.run(removeOverride(row, row), onPage),
  lift: (row: BlockRow) => changes.run(liftBlock(row, row), onPage),
};

ignoreStrayClicks();
document.addEventListener('click', ({ target }) => {
  const data = (target as Element).closest<HTMLElement>('[data-action]')?.dataset;
  if (data) ROW_ACTIONS[data.action as RowAction](JSON.parse(data.target!) as never);
});
document.addEventListener('visibilitychange', () => document.hidden || void refresh());
setInterval(() => {
  if (document.hidden) return;
  dashboard.drawCountdowns();
  editor.draw();
}, COUNTDOWN_MS);
void keepRefreshing();
