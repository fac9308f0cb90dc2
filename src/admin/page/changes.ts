// The changes that an operator can make, each with the words that confirm it.
import type { EndRequest, Expiry, KeyRequest, KeyRow, OverrideView, Subject } from '../api.js';
import { request, RequestError } from './client.js';
import type { FieldLabels, MessageArea } from './messages.js';
import { describeSubject, formatEnd, formatList, formatNumber } from './views/format.js';

interface Confirmation {
  readonly text: string;
  readonly undo?: Change;
}

export interface Change {
  /** Names the key or rule, for a message that is shown away from its dialog. */
  readonly about: string;
  readonly labels?: FieldLabels;
  apply(): Promise<Confirmation>;
  /** It is called when the change has applied and the page has the new state. */
  onRefreshed?(): void;
}

/** To the override route, a name without an id means the whole rule. */
function targetOf({ name, id }: Subject): KeyRequest {
  return id === null ? { name } : { name, id };
}

export function sameEnd({ endsAt }: Expiry): EndRequest {
  return endsAt === null ? {} : { until: endsAt };
}

/** `limit` names one of a rule's `limits`, or is null for the whole rule. */
export function setOverride(
  subject: Subject,
  limit: string | null,
  max: string | number,
  end: EndRequest,
): Change {
  return {
    about: describeSubject({ ...subject, limit }),
    labels: { limit: 'Limit', max: 'New max', for: 'Lasts', until: 'Lasts' },
    async apply() {
      const { override } = await request('override', {
        ...targetOf(subject),
        limit: limit ?? undefined,
        max,
        ...end,
      });
      if (!override) return { text: 'The override was set, and has already ended.' };
      const summary = `The max${limit === null ? '' : ` of ${limit}`} is ${formatNumber(override.max)} ${formatEnd(override)}.`;
      return { text: `The override is set. ${summary}` };
    },
  };
}

export function removeOverride(subject: Subject, removed: OverrideView): Change {
  const { limit } = removed;
  return {
    about: describeSubject({ ...subject, limit }),
    async apply() {
      await request('override', { ...targetOf(subject), limit: limit ?? undefined, max: null });
      const undo = setOverride(subject, limit, removed.max, sameEnd(removed));
      return { text: 'The override is removed.', undo };
    },
  };
}

/** Blocks one key under each of its `rows`. A failure names the blocks that were already set. */
export function block(rows: readonly KeyRow[], end: EndRequest): Change {
  return {
    about: formatList(rows.map(describeSubject)),
    labels: { for: 'Block for', until: 'The end of the block' },
    async apply() {
      const names: string[] = [];
      let expiry: Expiry | null = null;
      for (const row of rows) {
        const state = await request('block', { ...targetOf(row), ...end }).catch(
          (error: RequestError) => {
            const done = names.length > 0 ? ` It is blocked under ${formatList(names)} only.` : '';
            throw new RequestError(error.failure, error.message + done);
          },
        );
        if (state.allowed && state.block) {
          throw new RequestError('rejected', 'The block is stored, but limits are switched off.');
        }
        expiry = state.block;
        names.push(row.name);
      }
      const until = expiry ? ` ${formatEnd(expiry)}` : '';
      return { text: `The key is blocked. It is refused under ${formatList(names)}${until}.` };
    },
  };
}

export function liftBlock(row: KeyRow, lifted: Expiry): Change {
  return {
    about: describeSubject(row),
    async apply() {
      await request('unblock', targetOf(row));
      const text = 'The block is lifted. What the key has spent still counts.';
      return { text, undo: block([row], sameEnd(lifted)) };
    },
  };
}

export function reset(row: KeyRow): Change {
  return {
    about: describeSubject(row),
    async apply() {
      await request('reset', targetOf(row));
      return { text: `The key is reset. It starts afresh under ${row.name}.` };
    },
  };
}

/** Where the outcome of a change is told, and whether the message must name its subject. */
export type Audience = () => { readonly area: MessageArea; readonly named: boolean };

/** Applies one change at a time, and tells the outcome once the page shows its effect. */
export class ChangeRunner {
  private busy = false;

  constructor(private readonly refresh: () => Promise<unknown>) {}

  async run(change: Change, audience: Audience): Promise<void> {
    if (this.busy) return audience().area.reject('Wait for the previous change to finish.');
    this.setBusy(true);
    audience().area.clear();
    const about = (): string => (audience().named ? `${change.about}: ` : '');
    try {
      const { text, undo } = await change.apply();
      await this.refresh();
      if (!audience().named) change.onRefreshed?.();
      audience().area.confirm(about() + text, undo && (() => this.run(undo, audience)));
    } catch (error) {
      if (!(error instanceof RequestError)) throw error;
      const doubt = error.failure === 'app-down' ? ' The change may still apply.' : '';
      const told = new RequestError(error.failure, about() + error.message + doubt);
      const afterwards =
        error.failure === 'signed-out'
          ? 'Your last change was not made.'
          : 'The page is up to date again. Check whether your last change applied.';
      audience().area.fail(told, change.labels, about() + afterwards);
    } finally {
      this.setBusy(false);
    }
  }

  private setBusy(busy: boolean): void {
    this.busy = busy;
    document.body.classList.toggle('changing', busy);
  }
}
