// The small elements that several views share.
import type { Subject } from '../../api.js';
import { type Content, h } from '../dom.js';

export type Tone = 'good' | 'warning' | 'bad' | '';

/** What a button in a list does with its row. */
export type RowAction = 'open' | 'remove' | 'lift';

export interface TableRow {
  readonly id: string;
  readonly gone: boolean;
  /** The last cell holds the row's buttons. */
  readonly cells: readonly Content[];
}

export function badge(text: string, tone: Tone = ''): Element {
  return h('span', { class: `badge ${tone}` }, text);
}

export function shadowBadge(): Element {
  const title = 'A shadow rule counts what it would refuse, and lets every call through.';
  return h('span', { class: 'badge warning', title }, 'shadow');
}

export function emptyNote(text: string, tag = 'p'): Element {
  return h(tag, { class: 'empty' }, text);
}

export function figure(label: string, value: string, className = ''): Element {
  return h('div', { class: className }, h('dt', {}, label), h('dd', {}, value));
}

export function smallPrint(notes: readonly (string | false | null | undefined)[]): Element {
  return h('small', {}, notes.filter(Boolean).join(' · '));
}

/** The button carries its row, so a click acts on exactly what was shown. */
export function rowButton(
  action: RowAction,
  row: Subject,
  label: string | undefined,
  ...children: Content[]
): Element {
  const target = JSON.stringify(row);
  const attributes = { 'data-action': action, 'data-target': target, 'aria-label': label };
  return h('button', { type: 'button', ...attributes }, children);
}

/** A row that has gone keeps its size, so its buttons are hidden rather than left out. */
export function table(headings: readonly string[], rows: readonly TableRow[]): Element {
  const head = headings.map((text) => h('th', { scope: 'col' }, text));
  const body = rows.map(({ id, gone, cells }) =>
    h(
      'tr',
      { 'data-row': id, class: gone && 'gone', 'aria-hidden': gone && 'true' },
      cells.map((cell) => h('td', {}, cell)),
    ),
  );
  return h(
    'table',
    {},
    h('thead', {}, h('tr', {}, head, h('th', { 'aria-label': 'Actions' }))),
    h('tbody', {}, body),
  );
}
