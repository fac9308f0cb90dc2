import { parseCost } from '../input/parse.js';
import { type Claim, takesSlot } from '../model/claim.js';
import {
  type Decision,
  isTighter,
  type LimitStatus,
  type RefusalReason,
} from '../model/decision.js';
import type { CounterState } from '../model/store.js';
import { NO_LIMIT, statusOf } from './limit-status.js';

/** Gives the cost of a claim that stands at `charged` units, or undefined to leave it open. */
export type FinalCosts = (claim: Claim, charged: number) => number | undefined;

/** A settler carries out the end of an admitted call. */
export interface Settler {
  /** Frees the call's slots, and corrects or confirms its other charges. Calls `finalOf` at once. */
  end(
    claims: readonly Claim[],
    states: readonly CounterState[],
    finalOf: FinalCosts,
  ): Promise<void>;
  /** Raises the charges of a call that still runs, and leaves them open. It lowers none. */
  raise(claims: readonly Claim[], states: readonly CounterState[], costOf: FinalCosts): void;
  /** Frees the call's slots and leaves its other charges open. A second call does nothing. */
  freeSlots(states: readonly CounterState[]): Promise<void>;
}

/** Frees the slots of a reservation that was garbage collected before it was settled. */
const forgotten = new FinalizationRegistry<[Settler, readonly CounterState[]]>(
  ([settler, states]) => void settler.freeSlots(states),
);

/** A reservation is a decision together with its claims and states, which users never see. */
export class Reservation implements Decision {
  readonly allowed: boolean;
  readonly name: string;
  readonly max: number;
  readonly remaining: number;
  readonly used: number;
  readonly resetMs: number;
  readonly retryAfterMs: number;
  readonly reason: RefusalReason | undefined;
  readonly degraded: boolean;
  readonly limits: readonly LimitStatus[];
  readonly #claims: readonly Claim[];
  readonly #states: readonly CounterState[];
  /** The settler is undefined if the call was refused or has ended. */
  #settler: Settler | undefined;
  /** The decisions that this one combines, if it does. */
  #parts: readonly Reservation[] | undefined;
  #isKept = false;

  constructor(claims: readonly Claim[], states: readonly CounterState[], settler?: Settler) {
    const limits = new Array<LimitStatus>(claims.length);
    let tightest = NO_LIMIT;
    let degraded = false;
    for (let i = 0; i < claims.length; i++) {
      const status = (limits[i] = statusOf(claims[i]!, states[i]!));
      degraded ||= status.degraded;
      if (i === 0 || isTighter(status, tightest)) tightest = status;
    }
    const allowed = tightest.allowed || tightest.shadow;
    this.allowed = allowed;
    this.name = tightest.name;
    this.max = tightest.max;
    this.remaining = tightest.remaining;
    this.used = tightest.used;
    this.resetMs = tightest.resetMs;
    this.retryAfterMs = allowed ? 0 : tightest.retryAfterMs;
    this.reason = allowed ? undefined : tightest.reason;
    this.degraded = degraded;
    this.limits = limits;
    this.#claims = claims;
    this.#states = states;
    this.#settler = allowed ? settler : undefined;
    if (allowed && settler && claims.some(takesSlot)) {
      forgotten.register(this, [settler, states], this);
    }
  }

  /**
   * Makes one decision of all that a call was given. Ending it ends each part that is still open.
   * Without parts, the decision is allowed and unlimited.
   */
  static combine(parts: readonly Reservation[]): Reservation {
    if (parts.length === 1) return parts[0]!;
    const all = [...parts];
    const combined = new Reservation(
      all.flatMap((part) => part.#claims),
      all.flatMap((part) => part.#states),
    );
    combined.#parts = all;
    // The settler is set afterwards, since the slots belong to the parts and may outlive the whole.
    combined.#settler = {
      async end(_claims, _states, finalOf) {
        await Promise.all(all.map((part) => Reservation.end(part, finalOf)));
      },
      raise(_claims, _states, costOf) {
        for (const part of all) Reservation.raise(part, costOf);
      },
      async freeSlots() {
        await Promise.all(all.map((part) => part.#freeSlots()));
      },
    };
    return combined;
  }

  /** Gives the claims behind `limits`, in the same order. */
  static claimsOf(reservation: Reservation): readonly Claim[] {
    return reservation.#claims;
  }

  /** Gives the states behind `limits`, in the same order. */
  static statesOf(reservation: Reservation): readonly CounterState[] {
    return reservation.#states;
  }

  /** Whether only `settle` or `refund` is to end the call. */
  static isKept(reservation: Reservation): boolean {
    return reservation.#isKept;
  }

  /** Raises the charges that are still open to these costs. */
  static raise(reservation: Reservation, costOf: FinalCosts): void {
    reservation.#settler?.raise(reservation.#claims, reservation.#states, costOf);
  }

  /** Frees the call's slots and ends its other claims at these costs. Each claim ends only once. */
  static end(reservation: Reservation, finalOf: FinalCosts): Promise<void> {
    const settler = reservation.#settler;
    if (!settler) return Promise.resolve();
    reservation.#settler = undefined;
    if (reservation.#claims.some(takesSlot)) forgotten.unregister(reservation);
    const open: Claim[] = [];
    const ending = settler.end(reservation.#claims, reservation.#states, (claim, charged) => {
      const final = finalOf(claim, charged);
      if (final === undefined) open.push(claim);
      return final;
    });
    if (open.length > 0) reservation.#settler = limitedTo(open, settler);
    return ending;
  }

  settle(cost?: number): Promise<void> {
    return cost === undefined ? Reservation.end(this, asCharged) : this.#settleAt(cost);
  }

  refund(): Promise<void> {
    return Reservation.end(this, () => 0);
  }

  keep(): void {
    this.#isKept = true;
    for (const part of this.#parts ?? []) part.keep();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#isKept ? Promise.resolve() : this.settle();
  }

  async #settleAt(cost: unknown): Promise<void> {
    let final: number;
    try {
      final = parseCost('The cost to settle', cost, 0);
    } catch (error) {
      // The work is over whatever it cost. The charges stay open for a valid cost.
      await this.#freeSlots();
      throw error;
    }
    const someWeighted = this.#claims.some(
      ({ quota }) => quota.rule.traits.weighted && !quota.budget.leased,
    );
    await Reservation.end(this, ({ quota }, charged) =>
      quota.rule.traits.weighted === someWeighted ? final : charged,
    );
  }

  async #freeSlots(): Promise<void> {
    await this.#settler?.freeSlots(this.#states);
  }
}

/** Makes a settler that ends only the claims that are still open. */
function limitedTo(open: readonly Claim[], settler: Settler): Settler {
  const ifOpen =
    (costOf: FinalCosts): FinalCosts =>
    (claim, charged) =>
      open.includes(claim) ? costOf(claim, charged) : undefined;
  return {
    end: (claims, states, finalOf) => settler.end(claims, states, ifOpen(finalOf)),
    raise: (claims, states, costOf) => settler.raise(claims, states, ifOpen(costOf)),
    freeSlots: (states) => settler.freeSlots(states),
  };
}

function asCharged(_claim: Claim, charged: number): number {
  return charged;
}
