import {
  type LateOutcome,
  NoAnswer,
  NOT_RUN,
  type RemoteAnswer,
} from '../../core/model/remote-store.js';
import type { CallError } from '../connection/call-error.js';
import type { Batch } from '../counters/batch.js';

/** The answer to an operation that was sent and may have run. */
export const UNKNOWN = new NoAnswer('unknown');

export function noAnswerAfter(error: CallError): NoAnswer {
  return error.outcome === 'not-run' ? NOT_RUN : UNKNOWN;
}

export function answerAll({ operations }: Batch, answer: NoAnswer): void {
  for (const { callers } of operations) for (const caller of callers) caller(answer);
}

/** Tells every caller that there is no answer yet. The batch's next answer becomes the outcome. */
export function answerLater({ operations }: Batch): void {
  for (const { callers } of operations) {
    callers.forEach((caller, i) => {
      const outcome = new Promise<LateOutcome>((resolve) => {
        callers[i] = (late: RemoteAnswer) =>
          resolve(late instanceof NoAnswer ? late.outcome : late);
      });
      caller(new NoAnswer(outcome));
    });
  }
}
