import { clearTimeout, setTimeout } from 'node:timers';
import { HttpStatus } from '@nestjs/common';
import { detached } from '../../core/detached.js';
import { messageOf } from '../../core/input/errors.js';
import type { Claim } from '../../core/model/claim.js';
import type { Reporter } from '../../core/model/events.js';
import type { Rule } from '../../core/model/rule.js';
import { Reservation } from '../../core/settlement/reservation.js';
import type { BoundRule } from '../rules/parsed-rule.js';
import { RateLimitException } from '../transports/exceptions.js';
import { FinalCost } from './final-cost.js';
import { statusOfError } from './status.js';

/** The ways in which a call can end. Of several that apply, the highest counts. */
export const Ending = { succeeded: 0, failed: 1, refusedLater: 2, abandoned: 3 };

/** A stream's rising cost must reach the counter within a second. */
const RAISE_AFTER_MS = 400;

/** What an outcome needs from its app. */
export interface OutcomeServices {
  readonly reporter: Reporter;
  /** Makes `RateLimiter.flush` wait for this work and for the settlements that it starts. */
  track(work: Promise<unknown>): void;
}

/**
 * An outcome waits for all that keeps a call alive, and then settles the call's decisions by how it
 * ended. A call can come to life again, as when Nest runs a handler whose client left during the
 * pipes. What is still open is then settled when the last hold ends once more.
 */
export class Outcome {
  /** The call has been settled at least once, so the slots that it held then are gone. */
  hasSettled = false;
  /** The method has thrown, so it left nobody to settle a decision that it wanted to keep. */
  methodThrew = false;
  private ending = Ending.succeeded;
  /** The status that an HTTP response was sent with. */
  private sentStatus: number | undefined;
  /** The status that the call's latest error or answer stands for. */
  private status: number = HttpStatus.OK;
  private result: unknown;
  private error: unknown;
  /** The stream that the method returned. The reference is weak, so a dropped stream is noticed. */
  private stream: WeakRef<object> | undefined;
  private holds = 0;
  private raiseTimer: NodeJS.Timeout | undefined;
  private hasHungUp = false;
  private readonly hangUpListeners: (() => void)[] = [];
  private readonly reservations: Reservation[] = [];
  private readonly finalCosts = new Map<Rule, FinalCost>();
  /** What each `count` function has answered: whether its rule's charge is kept. */
  private readonly counts = new Map<Rule, Promise<void> | boolean>();

  /** `onSettled` is called each time that the last hold ends. */
  constructor(
    private readonly rules: readonly BoundRule[],
    private readonly app: OutcomeServices,
    private readonly onSettled?: () => void,
  ) {
    for (const { rule, parsed } of rules) {
      if (!parsed.finalCost) continue;
      this.finalCosts.set(rule, new FinalCost(parsed.finalCost, () => this.raiseSoon()));
    }
  }

  /** Nothing keeps the call alive right now. */
  get isIdle(): boolean {
    return this.holds === 0;
  }

  /** Keeps the call from ending until the returned function is called, once or more. */
  hold(): () => void {
    let held = true;
    this.holds++;
    return () => {
      if (!held) return;
      held = false;
      if (--this.holds === 0) this.settle();
    };
  }

  /** Works like `hold`, but also lets go when the caller hangs up. */
  holdUntilHangUp(): () => void {
    const release = this.hold();
    this.onHangUp(release);
    return release;
  }

  /** Calls `listener` when the caller hangs up, or at once if that has happened. */
  onHangUp(listener: () => void): void {
    if (this.hasHungUp) listener();
    else this.hangUpListeners.push(listener);
  }

  hangUp(): void {
    this.hasHungUp = true;
    this.note(Ending.abandoned);
    for (const listener of this.hangUpListeners.splice(0)) listener();
  }

  add(reservation: Reservation): void {
    this.reservations.push(reservation);
    if (this.isIdle) this.settle();
  }

  note(ending: number): void {
    this.ending = Math.max(this.ending, ending);
  }

  /** The first error is the one that `count` gets, since interceptors may translate it later. */
  noteError(error: unknown): void {
    this.error ??= error;
    this.status = statusOfError(error);
    this.note(error instanceof RateLimitException ? Ending.refusedLater : Ending.failed);
  }

  /** Forgets the error of an attempt, for an interceptor that retries. */
  noteAttempt(): void {
    this.error = undefined;
    this.methodThrew = false;
    this.status = HttpStatus.OK;
  }

  /** Takes the method's result, or one chunk of its stream. */
  noteResult(value: unknown): void {
    // GraphQL treats a returned error as a thrown one.
    if (value instanceof Error) return this.noteError(value);
    this.result = value;
    for (const finalCost of this.finalCosts.values()) finalCost.noteChunk(value);
  }

  noteStream(stream: object): void {
    this.stream = new WeakRef(stream);
  }

  /** The call has answered without an error, perhaps because an interceptor caught one. */
  noteAnswer(value: unknown): void {
    if (!(value instanceof Error)) this.status = HttpStatus.OK;
  }

  noteResponse(status: number): void {
    this.sentStatus = status;
  }

  private settle(): void {
    this.hasSettled = true;
    this.onSettled?.();
    const stream = this.stream?.deref();
    const pending: Promise<void>[] = [];
    for (const finalCost of this.finalCosts.values()) {
      if (stream) finalCost.noteStream(stream);
      if (finalCost.pending) pending.push(finalCost.pending);
    }
    for (const { rule } of this.rules) {
      const answer = this.askCount(rule, this.result ?? stream);
      if (answer instanceof Promise) pending.push(answer);
    }
    const reservations = [...this.reservations];
    if (pending.length === 0) this.end(reservations);
    else this.app.track(Promise.all(pending).then(() => this.end(reservations)));
  }

  private end(reservations: readonly Reservation[]): void {
    for (const [rule, { cost, failure }] of this.finalCosts) {
      if (cost === undefined && failure !== undefined) this.warn(rule, 'finalCost', failure);
    }
    for (const reservation of reservations) {
      if (Reservation.isKept(reservation) && !this.methodThrew) continue;
      void Reservation.end(reservation, (claim) => this.finalCostOf(claim));
    }
    this.raise();
  }

  private raiseSoon(): void {
    this.raiseTimer ??= detached(() => setTimeout(() => this.raise(), RAISE_AFTER_MS).unref());
  }

  /** Brings the charges that are still open up to the cost so far. */
  private raise(): void {
    if (this.raiseTimer === undefined) return;
    clearTimeout(this.raiseTimer);
    this.raiseTimer = undefined;
    for (const each of this.reservations) Reservation.raise(each, (claim) => this.costOf(claim));
  }

  /** Gives what `finalCost` has said so far, if it corrects this claim. */
  private costOf(claim: Claim): number | undefined {
    const isCorrected = claim.quota.rule.traits.weighted;
    return isCorrected ? this.finalCosts.get(this.ruleOf(claim))?.cost : undefined;
  }

  /** A charge that needs no change stays open, so that the handler can still `settle` it. */
  private finalCostOf(claim: Claim): number | undefined {
    const { quota } = claim;
    const final = this.keepsCharge(this.ruleOf(claim)) ? this.costOf(claim) : 0;
    return final ?? (quota.held > 0 ? quota.cost : undefined);
  }

  /** Finds the declared rule behind a claim, which has a rule of its own if it came from `limits`. */
  private ruleOf({ quota }: Claim): Rule {
    const declared =
      this.rules.find(({ rule }) => rule === quota.rule) ??
      this.rules.find(({ rule }) => rule.budget.name === quota.budget.name);
    return declared?.rule ?? quota.rule;
  }

  private keepsCharge(rule: Rule): boolean {
    const { count } = rule.settings;
    if (count === 'all' || this.ending === Ending.abandoned) return true;
    if (typeof count === 'function') return this.counts.get(rule) !== false;
    return this.ending === (count === 'failures' ? Ending.failed : Ending.succeeded);
  }

  /** Asks a `count` function once, if its rule was charged. One that fails keeps the charge. */
  private askCount(rule: Rule, result: unknown): Promise<void> | boolean | undefined {
    const { count } = rule.settings;
    if (typeof count !== 'function' || this.ending === Ending.abandoned) return undefined;
    if (this.counts.has(rule) || !this.wasCharged(rule)) return this.counts.get(rule);
    const take = (answer: unknown): void => void this.counts.set(rule, Boolean(answer));
    const fail = (error: unknown): void => this.warn(rule, 'count', error);
    this.counts.set(rule, true);
    try {
      const answer = count({ status: this.sentStatus ?? this.status, result, error: this.error });
      if (typeof answer !== 'object') take(answer);
      else this.counts.set(rule, Promise.resolve(answer).then(take, fail));
    } catch (error) {
      fail(error);
    }
    return this.counts.get(rule);
  }

  private wasCharged(rule: Rule): boolean {
    return this.reservations.some((reservation) =>
      Reservation.claimsOf(reservation).some((claim) => this.ruleOf(claim) === rule),
    );
  }

  private warn({ budget }: Rule, option: 'count' | 'finalCost', error: unknown): void {
    this.app.reporter.warnOnce(
      `${option} ${budget.name}`,
      `Rate limit "${budget.name}": ${option} failed, so the reserved cost stands: ` +
        JSON.stringify(messageOf(error)),
    );
  }
}
