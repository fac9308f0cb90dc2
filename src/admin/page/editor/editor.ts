import type { KeyRequest } from '../../api.js';
import { type Audience, type Change, type ChangeRunner } from '../changes.js';
import type { Dashboard } from '../dashboard.js';
import { byId, render } from '../dom.js';
import { MessageArea } from '../messages.js';
import { pauseClicks } from '../stray-clicks.js';
import { formatLimit } from '../views/format.js';
import { keyNotes, ruleChoices, verdict } from '../views/key-states.js';
import { isSharedByAll } from '../views/rules.js';
import { BlockForm } from './block-form.js';
import { OpenKey } from './open-key.js';
import { type OverrideChoices, OverrideForm } from './override-form.js';
import { ResetForm } from './reset-form.js';

/** What the dialog shows: one key under its rules, or the rule of this name for all keys. */
type Opened = OpenKey | { readonly ruleName: string };

/** The dialog in which an operator looks at a key or a rule, and changes it. */
export class Editor {
  private readonly dialog = byId<HTMLDialogElement>('editor');
  private readonly messages = new MessageArea('editor');
  private readonly submit = (change: Change): void => this.run(change);
  private readonly overrideForm = new OverrideForm(this.submit);
  private readonly blockForm = new BlockForm(this.submit, this.messages);
  private readonly resetForm = new ResetForm(this.submit);
  private opened: Opened | undefined;
  /** Counts the requests to open the dialog. Only the latest one may. */
  private turn = 0;

  /** `onPage` hears of a change that ends after the dialog has closed or moved on. */
  constructor(
    private readonly dashboard: Dashboard,
    private readonly changes: ChangeRunner,
    private readonly onPage: Audience,
  ) {
    byId('close').addEventListener('click', () => this.dialog.close());
    this.dialog.addEventListener('close', () => {
      if (!this.dialog.open) this.opened = undefined;
    });
    byId('key-rules').addEventListener('change', ({ target }) => {
      this.key?.select((target as HTMLInputElement).value);
      this.startForms();
    });
  }

  /**
   * Resolves to false, and does not reject, if something else was opened in the meantime.
   * `limit` tells which override to start from, for a rule with `limits`.
   */
  async openKey(query: KeyRequest, limit?: string | null): Promise<boolean> {
    const turn = this.nextTurn(true);
    try {
      const key = await OpenKey.lookUp(query);
      if (turn === this.turn) this.open(key, limit);
    } catch (error) {
      if (turn === this.turn) throw error;
    } finally {
      if (turn === this.turn) byId('looking-up').hidden = true;
    }
    return turn === this.turn;
  }

  openRule(ruleName: string, limit?: string | null): void {
    this.nextTurn(false);
    this.open({ ruleName }, limit);
    this.overrideForm.focus();
  }

  async refresh(): Promise<void> {
    await this.key?.refresh();
  }

  draw(): void {
    if (!this.opened) return;
    const { key } = this;
    const selection = this.selection();
    const { subject } = selection;
    const rule = this.dashboard.ruleNamed(subject.name);
    const forEveryone = key && rule && isSharedByAll(rule);
    render('editor-title', forEveryone ? 'All callers' : (key?.title ?? 'All keys'));
    const declared = rule && !rule.dynamic && formatLimit(rule, rule.max).toLowerCase();
    render('editor-rule', `Rule ${subject.name}`, declared && `, declared as ${declared}`);
    render('key-state', key && [verdict(key.states), keyNotes(key, rule)]);
    render('key-rules', key && ruleChoices(key.states, key.selected));
    this.overrideForm.draw({ ...selection, rule });
    this.blockForm.draw(key?.selected, key?.states ?? []);
    this.resetForm.draw(key?.selected);
  }

  private get key(): OpenKey | undefined {
    return this.opened instanceof OpenKey ? this.opened : undefined;
  }

  private selection(): Omit<OverrideChoices, 'rule'> {
    const opened = this.opened!;
    if (opened instanceof OpenKey) {
      const { overrides, limits } = opened.selected;
      return { subject: opened.selected, overrides, limits };
    }
    const subject = { name: opened.ruleName, key: null, id: null };
    const listed = this.dashboard.inventory?.overrides ?? [];
    const overrides = listed.filter(({ name, id }) => name === subject.name && id === null);
    return { subject, overrides, limits: [] };
  }

  private nextTurn(waits: boolean): number {
    byId('looking-up').hidden = !waits;
    return ++this.turn;
  }

  private open(opened: Opened, limit: string | null | undefined): void {
    this.opened = opened;
    render('key-rules');
    this.startForms(limit);
    if (!this.dialog.open) this.dialog.showModal();
    byId('editor-body').scrollTop = 0;
    pauseClicks();
  }

  /** Nothing that was typed for one key or rule is left for the next. */
  private startForms(limit?: string | null): void {
    this.messages.clear();
    this.overrideForm.start(limit);
    this.blockForm.start();
    this.resetForm.start();
    this.draw();
  }

  private run(change: Change): void {
    const { opened } = this;
    void this.changes.run(change, () => {
      if (this.opened === opened) return { area: this.messages, named: false };
      // The page's messages lie behind an open dialog.
      return this.opened ? { area: this.messages, named: true } : this.onPage();
    });
  }
}
