import type { Dated, KeyRequest, KeyState, Lookup } from '../../api.js';
import { request, type RequestError } from '../client.js';

/** The app takes no longer list. */
const MAX_KEPT_ROWS = 100;

/** The key that the dialog shows, with its state under each rule that has it. */
export class OpenKey {
  /** The rows keep the order in which they first came, so that none moves under a click. */
  states: (KeyState & Dated)[] = [];
  unsearched = 0;
  /** Says why the latest refresh failed, if it did. */
  problem: string | undefined;
  private selectedId: string;
  private requested = 0;
  private shown = 0;

  private constructor(
    private readonly query: KeyRequest,
    lookup: Lookup & Dated,
  ) {
    this.selectedId = lookup.id;
    this.take(lookup);
  }

  static async lookUp(query: KeyRequest): Promise<OpenKey> {
    return new OpenKey(query, await request('lookup', query));
  }

  /** The row that the dialog's forms apply to. */
  get selected(): KeyState & Dated {
    return this.states.find(({ id }) => id === this.selectedId) ?? this.states[0]!;
  }

  /** A short key is masked whole, so what the operator typed names it better. */
  get title(): string {
    const { key } = this.selected;
    return /^•+$/.test(key) && typeof this.query.key === 'string' ? this.query.key : key;
  }

  select(id: string): void {
    this.selectedId = id;
  }

  /** Never rejects. An answer that arrives after a newer one is dropped. */
  async refresh(): Promise<void> {
    const turn = ++this.requested;
    const keep = this.states.slice(0, MAX_KEPT_ROWS).map(({ id }) => id);
    try {
      const lookup = await request('lookup', { ...this.query, keep });
      if (turn > this.shown) this.take(lookup);
    } catch (error) {
      if (turn > this.shown) this.problem = (error as RequestError).message;
    }
    this.shown = Math.max(this.shown, turn);
  }

  private take({ others, unsearched, now, ...first }: Lookup & Dated): void {
    const states = new Map(this.states.map((state) => [state.id, state]));
    for (const state of [first, ...others]) states.set(state.id, { ...state, now });
    this.states = [...states.values()];
    this.unsearched = unsearched;
    this.problem = undefined;
  }
}
