import type { KeyState } from '../../api.js';
import { type Change, reset } from '../changes.js';
import { byId, onSubmit, render } from '../dom.js';
import { formatNumber } from '../views/format.js';

/** A quota's use may be what a customer is billed for, and a reset cannot be undone. */
function quotaUseOf({ limits }: KeyState): number {
  return Math.max(0, ...limits.filter(({ calendar }) => calendar).map(({ used }) => used));
}

/** The form that resets a key. It asks once more before it erases the use of a quota. */
export class ResetForm {
  private state: KeyState | undefined;
  private confirming = false;

  constructor(submit: (change: Change) => void) {
    onSubmit('reset', () => {
      const state = this.state!;
      this.confirming = !this.confirming && quotaUseOf(state) > 0;
      if (!this.confirming) submit(reset(state));
      this.draw(state);
    });
  }

  start(): void {
    this.confirming = false;
  }

  draw(state: KeyState | undefined): void {
    this.state = state;
    byId('reset').hidden = !state;
    if (!state) return;
    const { confirming } = this;
    render('reset-title', `Reset this key under ${state.name}`);
    render(
      'reset-note',
      confirming
        ? `This erases ${formatNumber(quotaUseOf(state))} used of its quota, and cannot be undone.`
        : 'Forgets what it has spent, and lifts its block.',
    );
    render('reset-button', confirming ? 'Erase and reset' : 'Reset');
    byId('reset-note').className = confirming ? 'bad' : 'muted';
    byId('reset-button').className = confirming ? 'danger' : '';
  }
}
