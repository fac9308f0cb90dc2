import { Reservation } from '../../core/settlement/reservation.js';
import { messageOf } from '../../core/input/errors.js';
import type { Reporter } from '../../core/model/events.js';
import { parseUnits } from '../../core/input/parse.js';
import type { Rule } from '../../core/model/rule.js';
import type { Claim } from '../../core/model/claim.js';
import { isThenable } from './claims.js';
import { RateLimitException } from '../transports/exceptions.js';
import type { BoundRule } from '../rules/plan.js';

/** How a call can end, from the weakest claim to the strongest. */
export const Ending = { succeeded: 0, failed: 1, refusedLater: 2, abandoned: 3 };

/** Waits for all that keeps a call alive, then settles the call's decisions by how it ended. */
export class Outcome {
  ended = false;
  private ending = Ending.succeeded;
  private result: { readonly value: unknown } | undefined;
  private holds = 0;
  private readonly reservations: Reservation[] = [];

  constructor(
    private readonly rules: readonly BoundRule[],
    private readonly reporter: Reporter,
  ) {}

  /** Keeps the call from ending until the returned function is called, once or more. */
  hold(): () => void {
    let held = true;
    this.holds++;
    return () => {
      if (held && --this.holds === 0) this.end();
      held = false;
    };
  }

  add(reservation: Reservation): void {
    this.reservations.push(reservation);
    if (this.ended) this.end();
  }

  note(ending: number): void {
    this.ending = Math.max(this.ending, ending);
  }

  noteError(error: unknown): void {
    this.note(error instanceof RateLimitException ? Ending.refusedLater : Ending.failed);
  }

  noteResult(value: unknown): void {
    // GraphQL treats a returned error as a thrown one.
    if (value instanceof Error) this.noteError(value);
    else this.result = { value };
  }

  private end(): void {
    this.ended = true;
    const reservations = this.reservations.splice(0);
    const costs = new Map<Rule, number>();
    const pending = this.rules.flatMap((bound) => this.readFinalCost(bound, costs) ?? []);
    const finalOf = ({ quota }: Claim): number =>
      this.givesBack(quota.rule) ? 0 : (costs.get(quota.rule) ?? quota.cost);
    const settle = (): void =>
      reservations.forEach((reservation) => void Reservation.end(reservation, finalOf));
    if (pending.length === 0) settle();
    else void Promise.all(pending).then(settle);
  }

  private givesBack({ settings: { count } }: Rule): boolean {
    if (count === 'all' || this.ending === Ending.abandoned) return false;
    return this.ending !== (count === 'failures' ? Ending.failed : Ending.succeeded);
  }

  /** A `finalCost` that fails leaves the reserved cost standing; the call has already run. */
  private readFinalCost(
    { rule, parsed }: BoundRule,
    costs: Map<Rule, number>,
  ): Promise<void> | undefined {
    if (!parsed.finalCost || !this.result) return undefined;
    const take = (cost: unknown): void => {
      if (cost !== undefined) costs.set(rule, parseUnits('its result', cost, 0));
    };
    const warn = (error: unknown): void =>
      this.reporter.warnOnce(
        `finalCost ${rule.budget.name}`,
        `Rate limit "${rule.budget.name}": finalCost failed, so the reserved cost stands: ` +
          JSON.stringify(messageOf(error)),
      );
    try {
      const cost = parsed.finalCost(this.result.value);
      if (isThenable(cost)) return Promise.resolve(cost).then(take).catch(warn);
      take(cost);
    } catch (error) {
      warn(error);
    }
    return undefined;
  }
}
