import type { RemoteAnswer } from '../../core/model/remote-store.js';
import { repeatsCounter, type Claim, sameQuota } from '../../core/model/claim.js';
import type { Change } from '../../core/model/store.js';

export type Caller = (answer: RemoteAnswer) => void;

/** One decision or change. Like calls on one counter join it as further callers. */
export interface Operation<InBatch = { readonly sealed: boolean }> {
  readonly claims: readonly Claim[];
  /** It is undefined for a decision. */
  readonly change: Change | undefined;
  readonly callers: Caller[];
  /** The batch that the operation was first put in. */
  readonly batch: InBatch;
}

/** Whether a decision may become one more caller of `last`, the latest operation on its first key. */
export function canJoin(
  last: Operation,
  claims: readonly Claim[],
  lastOnKey: ReadonlyMap<string, Operation>,
): boolean {
  if (last.batch.sealed || last.change || last.claims.length !== claims.length) return false;
  for (let i = 0; i < claims.length; i++) {
    const { quota, key } = claims[i]!;
    // One count of admitted calls cannot describe free claims, or shadows that stop fitting early.
    if (quota.cost === 0 || quota.budget.shadow) return false;
    if (!sameQuota(last.claims[i]!.quota, quota)) return false;
    if (last.claims[i]!.key !== key || (i > 0 && lastOnKey.get(key) !== last)) return false;
  }
  return !repeatsCounter(claims);
}
