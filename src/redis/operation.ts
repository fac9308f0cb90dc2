import { type Change, type Claim, NO_MARK, type Reading, sameTerms } from '../core/store.js';

/** Called with undefined if Redis gave no answer. */
export type Caller = (readings: Reading[] | undefined) => void;

/** One decision or change. Like calls on one counter join it as further callers. */
export interface Operation {
  readonly claims: readonly Claim[];
  /** Undefined for a decision. */
  readonly change: Change | undefined;
  readonly callers: Caller[];
  /** The batch that it was first put in. */
  readonly batch: { readonly sealed: boolean };
}

export function repeatsCounter(claims: readonly Claim[]): boolean {
  for (let i = 1; i < claims.length; i++) {
    const { key, terms } = claims[i]!;
    for (let j = 0; j < i; j++) {
      if (claims[j]!.key === key && claims[j]!.terms.budget.id === terms.budget.id) return true;
    }
  }
  return false;
}

/** Whether a decision may become one more caller of `last`, the latest operation on its first key. */
export function canJoin(
  last: Operation,
  claims: readonly Claim[],
  lastOnKey: ReadonlyMap<string, Operation>,
): boolean {
  if (last.batch.sealed || last.change || last.claims.length !== claims.length) return false;
  for (let i = 0; i < claims.length; i++) {
    const { terms, key } = claims[i]!;
    if (!sameTerms(last.claims[i]!.terms, terms) || terms.cost === 0 || terms.budget.shadow)
      return false;
    if (last.claims[i]!.key !== key || (i > 0 && lastOnKey.get(key) !== last)) return false;
  }
  return !repeatsCounter(claims);
}

/** Tells each of several like calls what it would have heard had it asked alone. */
export function answerMerged(
  { callers, claims }: Operation,
  last: Reading[],
  admitted: number,
): void {
  for (let call = 0; call < callers.length; call++) {
    const passed = call < admitted;
    const readings = new Array<Reading>(claims.length);
    for (let i = 0; i < claims.length; i++) {
      const { room, resetMs, waitMs, blockedMs, mark, generation } = last[i]!;
      readings[i] = {
        room: passed ? room + (admitted - 1 - call) * claims[i]!.terms.cost : room,
        resetMs,
        waitMs: passed ? 0 : waitMs,
        blockedMs: passed ? 0 : blockedMs,
        mark: passed ? mark : NO_MARK,
        generation,
        standIn: undefined,
      };
    }
    callers[call]!(readings);
  }
}
