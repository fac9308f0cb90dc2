import { byId } from './dom.js';

/** A finger cannot hover, so a list stays as it is for this long after a touch. */
const TOUCH_HOLD_MS = 5000;
/** A pointer or a focus that was left on a list holds it no longer than this. */
const IDLE_HOLD_MS = 60_000;

export interface Placed<Row> {
  readonly id: string;
  readonly row: Row;
  /** The row has left the list, and only keeps its place. */
  readonly gone: boolean;
}

/** Keeps the rows of a list in their places while the operator points at it or moves through it. */
export class SteadyList<Row> {
  private readonly element: HTMLElement;
  private placed: Placed<Row>[] = [];
  private hovered = false;
  private touchedAt = -Infinity;
  private usedAt = -Infinity;

  constructor(
    elementId: string,
    private readonly idOf: (row: Row) => string,
  ) {
    this.element = byId(elementId);
    this.element.addEventListener('pointerenter', ({ pointerType }) => {
      if (pointerType === 'touch') this.touchedAt = performance.now();
      else this.hovered = true;
    });
    this.element.addEventListener('pointerleave', () => (this.hovered = false));
    for (const type of ['pointermove', 'focusin']) {
      this.element.addEventListener(type, () => (this.usedAt = performance.now()));
    }
  }

  /** While the list is in use, new rows go to its end and no row moves. */
  arrange(rows: readonly Row[]): readonly Placed<Row>[] {
    const fresh = new Map(rows.map((row) => [this.idOf(row), row]));
    const held = this.isInUse() && rows.length > 0 ? this.placed : [];
    const kept = held.map(({ id, row }) => ({
      id,
      row: fresh.get(id) ?? row,
      gone: !fresh.has(id),
    }));
    for (const { id } of kept) fresh.delete(id);
    this.placed = [...kept, ...[...fresh].map(([id, row]) => ({ id, row, gone: false }))];
    return this.placed;
  }

  private isInUse(): boolean {
    const now = performance.now();
    const attended = this.hovered || this.element.querySelector(':focus-visible') !== null;
    return (attended && now - this.usedAt < IDLE_HOLD_MS) || now - this.touchedAt < TOUCH_HOLD_MS;
  }
}
