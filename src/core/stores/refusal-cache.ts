import { KeyTable, EvictionPriority, type TableEntry } from './key-table.js';
import { admits, type Clock, delayOf, syntheticState, type CounterState } from '../model/store.js';
import { type Claim, sameQuota } from '../model/claim.js';

/** Under a second, so that a change made on another instance is seen within one. */
const REFUSAL_LIFE_MS = 900;
const MAX_KEYS = 100_000;

/** A refused decision that can be given again without asking. */
interface Replay {
  readonly claims: readonly Claim[];
  readonly states: readonly CounterState[];
  readonly answeredAt: number;
  /** Real time, kept only under an injected clock. */
  readonly realDeadline: number;
  deadline: number;
}

/** What the remote store last said about a counter that is, or took part in, a refusal. */
class Sighting implements TableEntry {
  max = 0;
  fullUntil = 0;
  blockedUntil = 0;
  refused = false;
  replay: Replay | undefined = undefined;

  priorityAt(now: number): number {
    if (this.blockedUntil > now) return EvictionPriority.blocked;
    if (this.fullUntil > now)
      return this.refused ? EvictionPriority.refused : EvictionPriority.exhausted;
    return this.replay && this.replay.deadline > now
      ? EvictionPriority.idle
      : EvictionPriority.expired;
  }

  dropReplay(): void {
    if (this.replay) this.replay.deadline = 0;
    this.replay = undefined;
  }
}

/** Time for which a state stays true if nobody spends; 0 if it may change at any moment. */
function lifeOf({ quota }: Claim, state: CounterState): number {
  const mayBeGivenBack = quota.budget.leased || quota.rule.traits.provisional;
  if (state.fallback || (mayBeGivenBack && state.blockedMs === 0)) return 0;
  return Math.min(state.resetMs || Infinity, state.waitMs || Infinity, state.blockedMs || Infinity);
}

function aged(state: CounterState, elapsedMs: number): CounterState {
  return {
    remaining: state.remaining,
    resetMs: state.resetMs && state.resetMs - elapsedMs,
    waitMs: state.waitMs && state.waitMs - elapsedMs,
    blockedMs: state.blockedMs && state.blockedMs - elapsedMs,
    chargeId: state.chargeId,
    generation: state.generation,
    storeTime: 0,
    fallback: undefined,
  };
}

/** Remembers refusals: to answer a flood without asking, and to uphold them during an outage. */
export class RefusalCache {
  private readonly sightings: KeyTable<Sighting>;

  constructor(
    private readonly clock: Clock,
    private readonly clockIsInjected: boolean,
  ) {
    this.sightings = new KeyTable(MAX_KEYS, EvictionPriority.blocked, clock);
  }

  /**
   * The answer to exactly these claims, if they were refused a moment ago.
   * Otherwise they are about to be sent and may spend, which ends the replays of their counters.
   */
  replay(claims: readonly Claim[], now: number): readonly CounterState[] | undefined {
    if (this.sightings.size === 0) return undefined;
    const replay = this.replayOf(claims[0]!);
    if (replay !== undefined && this.answers(replay, claims, now)) {
      const states = new Array<CounterState>(claims.length);
      for (let i = 0; i < claims.length; i++) {
        states[i] = aged(replay.states[i]!, now - replay.answeredAt);
      }
      return states;
    }
    for (let i = replay ? 0 : 1; i < claims.length; i++) this.invalidate(claims[i]!);
    return undefined;
  }

  /** Takes note of the remote store's answer to a decision that was sent at `askedAt`. */
  record(claims: readonly Claim[], states: readonly CounterState[], askedAt: number): void {
    for (let i = 0; i < claims.length; i++) this.observe(claims[i]!, states[i]!);
    if (admits(claims, states)) return;
    const life = Math.min(REFUSAL_LIFE_MS, ...claims.map((claim, i) => lifeOf(claim, states[i]!)));
    if (life === 0) return;
    const answeredAt = this.clock();
    const realDeadline = this.clockIsInjected ? performance.now() + life : 0;
    const replay = { claims, states, answeredAt, realDeadline, deadline: askedAt + life };
    this.sightings.reserve(claims.length, answeredAt);
    for (const claim of claims) {
      const sighting = this.sightingOf(claim);
      // Of two claims on one counter, the first was read before the second could start a block.
      if (sighting.replay === replay) return sighting.dropReplay();
      sighting.replay = replay;
    }
  }

  /** Takes note of any fresh state of a counter. */
  observe(claim: Claim, state: CounterState): void {
    if (state.fallback) return;
    const { budget, max } = claim.quota;
    const full = state.remaining <= 0 && !budget.leased;
    if (!full && state.blockedMs === 0) return this.forget(claim);
    const now = this.clock();
    this.sightings.reserve(1, now);
    const sighting = this.sightingOf(claim);
    const unitWait = claim.quota.need === 1 && state.waitMs < Infinity ? state.waitMs : 0;
    sighting.dropReplay();
    sighting.max = max;
    sighting.fullUntil = full ? now + Math.max(state.resetMs, unitWait) : 0;
    sighting.blockedUntil = state.blockedMs && now + state.blockedMs;
    sighting.refused = delayOf(state) > 0;
  }

  /** Call when a counter is about to change. */
  invalidate({ quota, key }: Claim): void {
    this.sightings.get(quota.budget, key)?.dropReplay();
  }

  /** A refusal, if the counter was last seen full or blocked and still must be. */
  uphold({ quota, key }: Claim): CounterState | undefined {
    const sighting = this.sightings.get(quota.budget, key);
    if (!sighting) return undefined;
    const now = this.clock();
    const full = quota.max <= sighting.max && quota.need > 0;
    const waitMs = full ? Math.max(0, sighting.fullUntil - now) : 0;
    const blockedMs = Math.max(0, sighting.blockedUntil - now);
    if (waitMs === 0 && blockedMs === 0) return undefined;
    sighting.refused = true;
    return { ...syntheticState(0, waitMs, 'memory'), blockedMs };
  }

  clear(): void {
    this.sightings.clear();
  }

  private replayOf({ quota, key }: Claim): Replay | undefined {
    return this.sightings.get(quota.budget, key)?.replay;
  }

  private answers(replay: Replay, claims: readonly Claim[], now: number): boolean {
    if (now >= replay.deadline || now < replay.answeredAt) return false;
    if (this.clockIsInjected && performance.now() >= replay.realDeadline) return false;
    if (replay.claims.length !== claims.length) return false;
    for (let i = 0; i < claims.length; i++) {
      const known = replay.claims[i]!;
      if (!sameQuota(known.quota, claims[i]!.quota)) return false;
      // A counter that the table has forgotten could have changed unnoticed.
      if (i > 0 && (known.key !== claims[i]!.key || this.replayOf(known) !== replay)) return false;
    }
    return true;
  }

  private forget(claim: Claim): void {
    if (this.sightings.size === 0) return;
    this.invalidate(claim);
    this.sightings.delete(claim.quota.budget, claim.key);
  }

  private sightingOf({ quota, key }: Claim): Sighting {
    let sighting = this.sightings.get(quota.budget, key);
    if (!sighting) this.sightings.add(quota.budget, key, (sighting = new Sighting()));
    return sighting;
  }
}
