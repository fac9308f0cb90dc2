import { Budget } from '../model/budget.js';
import { type Claim, counterIdOf } from '../model/claim.js';
import { Rule } from '../model/rule.js';
import { parseSettings } from '../model/settings.js';
import { type Clock, type CounterState, delayOf, NO_CHARGE, type Store } from '../model/store.js';
import type { WaitingLine } from './waiting-line.js';

/** A turn lapses after this time, so a process that dies holds up the others no longer. */
const TURN_LIFE_MS = 1500;
/** A line that holds a turn renews it this often. */
export const TURN_RENEWAL_MS = 400;
/** A turn that was seen free is not checked again for this long, which spares a busy key the cost. */
const TRUST_FREE_MS = 20;

const TURN_SETTINGS = parseSettings({ window: `${TURN_LIFE_MS}ms`, whenRedisFails: 'allow' });

interface HeldTurn {
  readonly receipt: CounterState;
  readonly takenAt: number;
  readonly renewedAt: number;
}

/**
 * Lets processes take turns at a counter. A turn is a second counter with the same key and a `max`
 * of 1. A line whose first waiter makes no progress takes it, and the waiting calls of every other
 * process are held back until that waiter has left. A holder checks no turn, so none can deadlock.
 */
export class Turns {
  private readonly rules = new WeakMap<Budget, Rule>();
  private readonly held = new Map<WaitingLine, HeldTurn>();
  private readonly seenFree = new Set<string>();
  private seenFreeSince = 0;

  constructor(
    private readonly store: Store,
    private readonly now: Clock,
  ) {}

  /** Whether a decision on this claim must also check the turn of its counter. */
  needsCheck(claim: Claim): boolean {
    const now = this.now();
    if (now - this.seenFreeSince >= TRUST_FREE_MS) {
      this.seenFree.clear();
      this.seenFreeSince = now;
    }
    return claim.quota.cost > 0 && !this.seenFree.has(counterIdOf(claim));
  }

  /** Gives a claim that spends nothing, and that is refused while the counter's turn is taken. */
  checkOf(claim: Claim): Claim {
    return this.turnClaim(claim, 0);
  }

  /** Reads the answer to a check, and tells whether another line holds the turn. */
  isTaken(claim: Claim, check: CounterState): boolean {
    const taken = delayOf(check) > 0;
    if (!taken) this.seenFree.add(counterIdOf(claim));
    return taken;
  }

  /** Gives the time at which the line took its turn, or undefined if it holds none. */
  heldSince(line: WaitingLine | undefined): number | undefined {
    return line && this.held.get(line)?.takenAt;
  }

  /** Takes or renews the line's turn. Resolves to false if another process holds it. */
  async take(line: WaitingLine): Promise<boolean> {
    const { first } = line;
    const now = this.now();
    const earlier = this.held.get(line);
    if (earlier && now - earlier.renewedAt < TURN_RENEWAL_MS) return true;
    this.release(line);
    const receipt = (await this.store.decide([this.turnClaim(line.claim, 1)]))[0]!;
    if (receipt.chargeId === NO_CHARGE) return receipt.fallback !== undefined;
    this.held.set(line, { receipt, takenAt: earlier?.takenAt ?? now, renewedAt: now });
    if (line.first !== first) this.release(line);
    return true;
  }

  release(line: WaitingLine): void {
    const turn = this.held.get(line);
    if (!turn) return;
    this.held.delete(line);
    const change = { verb: 'amend', receipt: turn.receipt, final: 0 } as const;
    void this.store.apply(this.turnClaim(line.claim, 1), change);
  }

  private turnClaim({ quota: { budget }, key }: Claim, cost: number): Claim {
    let rule = this.rules.get(budget);
    if (!rule) {
      // A refusal by a provisional rule is never cached, so a released turn is seen at once.
      const traits = { max: 1, weighted: false, provisional: true };
      rule = new Rule(new Budget(`turn/${budget.id}`, TURN_SETTINGS), TURN_SETTINGS, traits);
      this.rules.set(budget, rule);
    }
    return { quota: rule.quota(1, cost, 1), key };
  }
}
