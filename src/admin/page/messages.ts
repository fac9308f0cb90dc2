import { type Failure, RequestError } from './client.js';
import { byId, h, render } from './dom.js';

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
  private shown: { failure: Failure; at: number; afterwards?: string } | undefined;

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
      if (!storeIsHealthy && shown.failure !== 'signed-out') continue;
      if (shown.afterwards) area.show('note', shown.afterwards);
      else area.clear();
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

  /** `afterwards` takes the error's place when its cause is over, in case it was not yet read. */
  fail(error: unknown, labels: FieldLabels = {}, afterwards?: string): void {
    if (!(error instanceof RequestError)) throw error;
    this.show('error', withLabel(error.message, labels));
    this.shown = { failure: error.failure, at: performance.now(), afterwards };
  }

  private show(kind: 'error' | 'done' | 'note', text: string, undo?: () => unknown): void {
    this.clear();
    this.undo = undo;
    byId(`${this.name}-done`).className = `notice ${kind === 'note' ? 'warning' : 'good'}`;
    render(
      `${this.name}-${kind === 'error' ? 'error' : 'done'}`,
      h('span', {}, text),
      undo && h('button', { type: 'button', name: 'undo' }, 'Undo'),
      h('button', { type: 'button', class: 'dismiss', 'aria-label': 'Dismiss' }, '×'),
    );
    // A message in the dialog takes room from its body, and must not hide the field at fault.
    document
      .querySelector('#editor-body :is(input, button):focus')
      ?.scrollIntoView({ block: 'nearest' });
  }
}
