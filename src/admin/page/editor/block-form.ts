import type { KeyState } from '../../api.js';
import { block, type Change, liftBlock } from '../changes.js';
import { byId, type Content, h, onSubmit, render, textsOf } from '../dom.js';
import type { MessageArea } from '../messages.js';
import { formatEnd, formatTimeLeft } from '../views/format.js';

function shadowNote({ name }: KeyState, canBlock: boolean): string {
  const advice = canBlock
    ? 'Block the key under the enforced rules that have it.'
    : 'No enforced rule was found for this key. Look the caller up by its value or address.';
  return `${name} only runs as a shadow, so a block there would stop nothing. ${advice}`;
}

/**
 * A shadow rule cannot block, so selecting one ticks the enforced rules that read their key from
 * the same source. Under another source, the same text may stand for another caller.
 */
function ruleBoxes(selected: KeyState, enforced: readonly KeyState[]): Content {
  return enforced.map(({ id, name, key, source }) => {
    const checked = selected.shadow ? source === selected.source : id === selected.id;
    const box = h('input', { type: 'checkbox', name: 'row', value: id, checked });
    return h('label', { 'data-row': id }, box, name, key !== selected.key && ` (${key})`);
  });
}

/** The form that blocks a key under one or more of its enforced rules. */
export class BlockForm {
  private readonly form = byId<HTMLFormElement>('block');
  private selected: KeyState | undefined;
  private enforced: readonly KeyState[] = [];

  constructor(submit: (change: Change) => void, messages: MessageArea) {
    onSubmit('block', (data) => {
      const rows = this.enforced.filter(({ id }) => data.getAll('row').includes(id));
      if (rows.length === 0) messages.reject('Tick at least one rule to block the key under.');
      else submit(block(rows, { for: textsOf(data, 'for')[0] }));
    });
    byId('lift-block').addEventListener('click', () => {
      const { selected } = this;
      // The button is about to go, and would take the focus with it.
      this.form.focus();
      if (selected?.block) submit(liftBlock(selected, selected.block));
    });
  }

  start(): void {
    this.form.reset();
    render('block-rules');
  }

  draw(selected: KeyState | undefined, states: readonly KeyState[]): void {
    this.selected = selected;
    this.form.hidden = !selected;
    if (!selected) return;
    this.enforced = states.filter(({ shadow }) => !shadow);
    const canBlock = this.enforced.length > 0;
    const { block: current } = selected;
    byId('block-fields').hidden = !canBlock;
    byId('current-block').hidden = !current;
    render('block-note', selected.shadow && shadowNote(selected, canBlock));
    render('block-rules', ruleBoxes(selected, this.enforced));
    render(
      'block-summary',
      current && `Blocked by hand ${formatEnd(current)} (${formatTimeLeft(current.endsAt!)}).`,
    );
  }
}
