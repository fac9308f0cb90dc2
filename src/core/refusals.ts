import { KeyTable, Standing, type TableEntry } from './key-table.js';
import {
  admits,
  type Claim,
  type Clock,
  delayOf,
  madeUpReading,
  type Reading,
  sameTerms,
} from './store.js';

/** Under a second, so that a change made on another instance is seen within one. */
const REFUSAL_LIFE_MS = 900;
const MAX_KEYS = 100_000;

/** A refused decision that can be given again without asking. */
interface Replay {
  readonly claims: readonly Claim[];
  readonly readings: readonly Reading[];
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

  standingAt(now: number): number {
    if (this.blockedUntil > now) return Standing.blocked;
    if (this.fullUntil > now) return this.refused ? Standing.refused : Standing.exhausted;
    return this.replay && this.replay.deadline > now ? Standing.idle : Standing.expired;
  }

  dropReplay(): void {
    if (this.replay) this.replay.deadline = 0;
    this.replay = undefined;
  }
}

/** Time for which a reading stays true if nobody spends; 0 if it may change at any moment. */
function lifeOf({ terms }: Claim, reading: Reading): number {
  const mayBeGivenBack = terms.budget.algorithm === 'concurrency' || terms.rule.traits.provisional;
  if (reading.standIn || (mayBeGivenBack && reading.blockedMs === 0)) return 0;
  return Math.min(
    reading.resetMs || Infinity,
    reading.waitMs || Infinity,
    reading.blockedMs || Infinity,
  );
}

function aged(reading: Reading, elapsedMs: number): Reading {
  return {
    room: reading.room,
    resetMs: reading.resetMs && reading.resetMs - elapsedMs,
    waitMs: reading.waitMs && reading.waitMs - elapsedMs,
    blockedMs: reading.blockedMs && reading.blockedMs - elapsedMs,
    mark: reading.mark,
    generation: reading.generation,
    standIn: undefined,
  };
}

/** Remembers refusals: to answer a flood without asking, and to uphold them during an outage. */
export class Refusals {
  private readonly sightings: KeyTable<Sighting>;

  constructor(
    private readonly clock: Clock,
    private readonly clockIsInjected: boolean,
  ) {
    this.sightings = new KeyTable(MAX_KEYS, Standing.blocked, clock);
  }

  /**
   * The answer to exactly these claims, if they were refused a moment ago.
   * Otherwise they are about to be sent and may spend, which ends the replays of their counters.
   */
  replay(claims: readonly Claim[], now: number): readonly Reading[] | undefined {
    if (this.sightings.size === 0) return undefined;
    const replay = this.replayOf(claims[0]!);
    if (replay !== undefined && this.answers(replay, claims, now)) {
      const readings = new Array<Reading>(claims.length);
      for (let i = 0; i < claims.length; i++) {
        readings[i] = aged(replay.readings[i]!, now - replay.answeredAt);
      }
      return readings;
    }
    for (let i = replay ? 0 : 1; i < claims.length; i++) this.doubt(claims[i]!);
    return undefined;
  }

  /** Takes note of the remote store's answer to a decision that was sent at `askedAt`. */
  record(claims: readonly Claim[], readings: readonly Reading[], askedAt: number): void {
    for (let i = 0; i < claims.length; i++) this.observe(claims[i]!, readings[i]!);
    if (admits(claims, readings)) return;
    const life = Math.min(
      REFUSAL_LIFE_MS,
      ...claims.map((claim, i) => lifeOf(claim, readings[i]!)),
    );
    if (life === 0) return;
    const answeredAt = this.clock();
    const realDeadline = this.clockIsInjected ? performance.now() + life : 0;
    const replay = { claims, readings, answeredAt, realDeadline, deadline: askedAt + life };
    this.sightings.reserve(claims.length, answeredAt);
    for (const claim of claims) {
      const sighting = this.sightingOf(claim);
      // Of two claims on one counter, the first was read before the second could start a block.
      if (sighting.replay === replay) return sighting.dropReplay();
      sighting.replay = replay;
    }
  }

  /** Takes note of any fresh reading of a counter. */
  observe(claim: Claim, reading: Reading): void {
    if (reading.standIn) return;
    const { budget, max } = claim.terms;
    const full = reading.room <= 0 && budget.algorithm !== 'concurrency';
    if (!full && reading.blockedMs === 0) return this.forget(claim);
    const now = this.clock();
    this.sightings.reserve(1, now);
    const sighting = this.sightingOf(claim);
    const unitWait = claim.terms.need === 1 && reading.waitMs < Infinity ? reading.waitMs : 0;
    sighting.dropReplay();
    sighting.max = max;
    sighting.fullUntil = full ? now + Math.max(reading.resetMs, unitWait) : 0;
    sighting.blockedUntil = reading.blockedMs && now + reading.blockedMs;
    sighting.refused = delayOf(reading) > 0;
  }

  /** Call when a counter is about to change. */
  doubt({ terms, key }: Claim): void {
    this.sightings.get(terms.budget, key)?.dropReplay();
  }

  /** A refusal, if the counter was last seen full or blocked and still must be. */
  uphold({ terms, key }: Claim): Reading | undefined {
    const sighting = this.sightings.get(terms.budget, key);
    if (!sighting) return undefined;
    const now = this.clock();
    const full = terms.max <= sighting.max && terms.need > 0;
    const waitMs = full ? Math.max(0, sighting.fullUntil - now) : 0;
    const blockedMs = Math.max(0, sighting.blockedUntil - now);
    if (waitMs === 0 && blockedMs === 0) return undefined;
    sighting.refused = true;
    return { ...madeUpReading(0, waitMs, 'memory'), blockedMs };
  }

  clear(): void {
    this.sightings.clear();
  }

  private replayOf({ terms, key }: Claim): Replay | undefined {
    return this.sightings.get(terms.budget, key)?.replay;
  }

  private answers(replay: Replay, claims: readonly Claim[], now: number): boolean {
    if (now >= replay.deadline || now < replay.answeredAt) return false;
    if (this.clockIsInjected && performance.now() >= replay.realDeadline) return false;
    if (replay.claims.length !== claims.length) return false;
    for (let i = 0; i < claims.length; i++) {
      const known = replay.claims[i]!;
      if (!sameTerms(known.terms, claims[i]!.terms)) return false;
      // A counter that the table has forgotten could have changed unnoticed.
      if (i > 0 && (known.key !== claims[i]!.key || this.replayOf(known) !== replay)) return false;
    }
    return true;
  }

  private forget(claim: Claim): void {
    if (this.sightings.size === 0) return;
    this.doubt(claim);
    this.sightings.delete(claim.terms.budget, claim.key);
  }

  private sightingOf({ terms, key }: Claim): Sighting {
    let sighting = this.sightings.get(terms.budget, key);
    if (!sighting) this.sightings.add(terms.budget, key, (sighting = new Sighting()));
    return sighting;
  }
}
