import type { Overrides } from '../../catalog/overrides.js';
import { canEverFit, type Claim } from '../../model/claim.js';
import type { FailureMode } from '../../model/settings.js';
import {
  admits,
  type Change,
  type CounterState,
  type LocalStore,
  syntheticState,
} from '../../model/store.js';
import type { Journal } from './journal.js';

const DENIED_RETRY_MS = 1000;

/** Answers in Redis's place, as each rule's `whenRedisFails` says. */
export class LocalAnswers {
  constructor(
    private readonly local: LocalStore,
    private readonly journal: Journal,
    private readonly overrides: Overrides,
    private readonly defaultMode: FailureMode,
  ) {}

  decide(claims: readonly Claim[]): CounterState[] {
    const verdicts = claims.map((claim) => this.verdictOn(claim));
    if (verdicts.some((verdict, i) => verdict && !admits([claims[i]!], [verdict]))) {
      return claims.map((claim, i) => verdicts[i] ?? this.inMemory(claim, { verb: 'peek' })!);
    }
    const counted = claims.filter((_, i) => !verdicts[i]);
    for (const claim of counted) this.journal.open(claim);
    const states = counted.length > 0 ? this.local.decide(counted) : [];
    const admitted = admits(counted, states);
    let next = 0;
    return claims.map((claim, i) => {
      const verdict = verdicts[i];
      if (verdict) return admitted && verdict.waitMs === 0 ? this.record(claim, verdict) : verdict;
      const state = states[next++]!;
      if (state.blockedMs > 0) this.journal.noteBlock(claim, state.blockedMs);
      return { ...state, fallback: 'memory' };
    });
  }

  peek(claim: Claim): CounterState {
    return this.verdictOn(claim) ?? this.inMemory(claim, { verb: 'peek' })!;
  }

  inMemory(claim: Claim, change: Change): CounterState | undefined {
    this.journal.open(claim);
    const state = this.local.apply(claim, change);
    return state && { ...state, fallback: 'memory' };
  }

  /** The answer that does not depend on what the key has spent, if this claim has one. */
  private verdictOn(claim: Claim): CounterState | undefined {
    const { quota, key } = claim;
    const mode = quota.rule.settings.whenRedisFails ?? this.defaultMode;
    if (mode === 'deny') return syntheticState(0, DENIED_RETRY_MS, mode);
    if (!canEverFit(quota)) return syntheticState(quota.capacity, Infinity, mode);
    if (mode === 'allow') return syntheticState(quota.capacity, 0, mode);
    const blockedMs = this.overrides.blockedMs(quota.budget.name, key);
    return blockedMs > 0 ? { ...this.inMemory(claim, { verb: 'peek' })!, blockedMs } : undefined;
  }

  /** Counts a call that `'allow'` admits, so that Redis can be told of it later. */
  private record(claim: Claim, verdict: CounterState): CounterState {
    if (verdict.fallback !== 'allow' || claim.quota.budget.leased) return verdict;
    const receipt = this.inMemory(claim, { verb: 'charge', ageMs: 0 });
    return receipt
      ? { ...verdict, chargeId: receipt.chargeId, generation: receipt.generation }
      : verdict;
  }
}
