import { type Failure, RequestError } from './client.js';
import { byId, h, render } from './dom.js';
import { restartClickPause } from './stray-clicks.js';

/** The label that the operator sees for each field of a request. */
export type FieldLabels = Readonly<Record<string, string>>;

/** The app's messages about a field begin with its name, as in `for is "soon"`. */
function withLabel(message: string, labels: FieldLabels): string {
  return message.replace(/^(\w+)(?= is | needs )/, (field) =>
    labels[field] ? `“${labels[field]}”` : field,
  );
}

/** A place for one message at a time: an error, or a confirmation that may offer Undo. */
export class MessageArea {
  private static readonly all: MessageArea[] = [];
  private undo: (() => unknown) | undefined;
  private shown: { failure: Failure; at: number } | undefined;

  /** The page has the elements `<name>-error` and `<name>-done`. */
  constructor(private readonly name: string) {
    MessageArea.all.push(this);
    for (const kind of ['error', 'done']) {
      byId(`${name}-${kind}`).addEventListener('click', ({ target }) => {
        if (!(target instanceof HTMLButtonElement)) return;
        const { undo } = this;
        this.clear();
        if (target.name === 'undo') undo?.();
      });
    }
  }

  /** Takes down the errors whose cause was over in a refresh that began at `since`. */
  static clearOutdated(since: number, storeIsHealthy: boolean): void {
    for (const area of MessageArea.all) {
      const { shown } = area;
      if (!shown || shown.at > since || shown.failure === 'rejected') continue;
      if (storeIsHealthy || shown.failure === 'signed-out') area.clear();
    }
  }

  clear(): void {
    this.undo = this.shown = undefined;
    render(`${this.name}-error`);
    render(`${this.name}-done`);
  }

  confirm(text: string, undo?: () => unknown): void {
    this.show('done', text, undo);
  }

  reject(text: string): void {
    this.show('error', text);
  }

  fail(error: unknown, labels: FieldLabels = {}): void {
    if (!(error instanceof RequestError)) throw error;
    this.show('error', withLabel(error.message, labels));
    this.shown = { failure: error.failure, at: performance.now() };
  }

  private show(kind: 'error' | 'done', text: string, undo?: () => unknown): void {
    this.clear();
    this.undo = undo;
    render(
      `${this.name}-${kind}`,
      h('span', {}, text),
      undo && h('button', { type: 'button', name: 'undo' }, 'Undo'),
      h('button', { type: 'button', class: 'dismiss', 'aria-label': 'Dismiss' }, '×'),
    );
    restartClickPause();
    // A message in the dialog takes room from its body, and must not hide the field at fault.
    document.querySelector('#editor-body :is(input, button):focus')?.scrollIntoView({ block: 'nearest' });
  }
}
