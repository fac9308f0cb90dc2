import { setMaxListeners } from 'node:events';
import type { Overrides } from '../catalog/overrides.js';
import { detached } from '../detached.js';
import {
  canEverFit,
  type Claim,
  counterIdOf,
  isUnlimited,
  sameCounter,
  takesSlot,
} from '../model/claim.js';
import { LEASE_MS } from '../model/settings.js';
import {
  admits,
  type Clock,
  type CounterState,
  delayOf,
  type MaybePromise,
  type Store,
} from '../model/store.js';
import { waitsForRunningCalls } from '../settlement/limit-status.js';
import { Pace, type PaceOptions } from './pace.js';
import { Places } from './places.js';
import { Turns } from './turns.js';
import { type Place, type Waiter, WaitingLine } from './waiting-line.js';

export interface WaitingRoomOptions extends PaceOptions {
  readonly clock: Clock;
  /** The store keeps the turns. Decisions go through `decide`. */
  readonly store: Store;
  readonly overrides: Overrides;
  readonly decide: (claims: readonly Claim[]) => MaybePromise<readonly CounterState[]>;
  readonly peek: (claims: readonly Claim[]) => Promise<readonly CounterState[]>;
  /** Undoes an admission that came after its caller left. */
  readonly giveBack: (claims: readonly Claim[], states: readonly CounterState[]) => void;
  readonly onDepth: (depth: number) => void;
}

type Answer = [claims: readonly Claim[], states: readonly CounterState[]];

/** Whether a refusal of this claim puts its call in a line. */
export function waits({ quota }: Claim): boolean {
  return quota.rule.settings.waitMs > 0 && !quota.budget.shadow;
}

/** Makes a clock that follows `clock` but never steps back, so that no wait grows by such a step. */
function steady(clock: Clock): Clock {
  let latest = -Infinity;
  let offset = 0;
  return () => {
    const now = clock() + offset;
    if (now < latest) offset += latest - now;
    else latest = now;
    return latest;
  };
}

/** Queues the refused calls of any algorithm. Only the front of each line asks the store. */
export class WaitingRoom {
  private readonly lines = new Map<string, WaitingLine>();
  private readonly now: Clock;
  private readonly pace: Pace;
  private readonly places: Places;
  private readonly turns: Turns;
  private arrivals = 0;
  private closed = false;

  constructor(private readonly options: WaitingRoomOptions) {
    this.now = steady(options.clock);
    this.pace = new Pace(options, this.lines);
    this.places = new Places(options.onDepth);
    this.turns = new Turns(options.store, this.now);
  }

  /** Resolves with the call's final answer, or rejects with the signal's reason if it aborts first. */
  enter(declared: readonly Claim[], signal?: AbortSignal): Promise<Answer> {
    const claims = this.options.overrides.applyTo(declared);
    return new Promise((resolve, reject) => {
      const onAbort = (): void => this.fail(waiter, signal!.reason);
      const waiter: Waiter = {
        declared,
        claims,
        arrivedAt: this.now(),
        serial: this.arrivals++,
        resolve: (states) => {
          signal?.removeEventListener('abort', onAbort);
          resolve([waiter.claims, states]);
        },
        reject: (error) => {
          signal?.removeEventListener('abort', onAbort);
          reject(error);
        },
        place: undefined,
        asking: undefined,
        lastTry: this.closed,
        done: false,
      };
      if (signal) {
        // One signal may serve a whole line of callers.
        setMaxListeners(0, signal);
        signal.addEventListener('abort', onAbort);
      }
      const queued = this.claimWithLine(claims);
      if (queued) this.join(waiter, queued);
      else void this.ask(waiter);
    });
  }

  /** Tells the line of this counter that it has changed. `units` came back, or 0 if that is unknown. */
  notify(claim: Claim, units: number): void {
    const line = this.lines.size > 0 ? this.lines.get(counterIdOf(claim)) : undefined;
    if (!line) return;
    line.freed += units;
    line.wake();
  }

  notifyAll(): void {
    for (const line of this.lines.values()) line.wake();
  }

  /** Gives every waiter a last try, and queues no more calls. Resolves when all have their answer. */
  async close(): Promise<void> {
    this.closed = true;
    const waiters = [...this.lines.values()].flatMap((line) => line.front(Infinity));
    await Promise.all(waiters.map((waiter) => this.tryLast(waiter)));
  }

  /** Finds a claim that others already wait for, which a newcomer must not take ahead of them. */
  private claimWithLine(claims: readonly Claim[]): Claim | undefined {
    if (this.lines.size === 0 || this.closed) return undefined;
    if (!claims.every(({ quota }) => canEverFit(quota) || quota.budget.shadow)) return undefined;
    return claims.find(
      (claim) => waits(claim) && !isUnlimited(claim) && this.lines.has(counterIdOf(claim)),
    );
  }

  /** Gives a waiter its final answer, after the try that may be under way. */
  private async tryLast(waiter: Waiter): Promise<void> {
    waiter.lastTry = true;
    while (!waiter.done) await this.ask(waiter);
  }

  /** Starts a try unless one is under way, and resolves when that try has had its effect. */
  private ask(waiter: Waiter): MaybePromise<void> {
    if (waiter.done || waiter.asking) return waiter.asking;
    try {
      const claims = (waiter.claims = this.options.overrides.applyTo(waiter.declared));
      const checked = this.claimsToCheck(waiter);
      const checks = checked.map((claim) => this.turns.checkOf(claim));
      const answer = this.options.decide(checks.length > 0 ? [...claims, ...checks] : claims);
      if (!(answer instanceof Promise)) return this.onAnswer(waiter, answer, checked);
      return (waiter.asking = answer
        .then((states: readonly CounterState[]) => this.onAnswer(waiter, states, checked))
        .catch((error: unknown) => this.fail(waiter, error)));
    } catch (error) {
      this.fail(waiter, error);
    }
  }

  /** Lists the claims whose turn a try must check. A last try checks none, so a turn refuses no call. */
  private claimsToCheck({ claims, lastTry, place }: Waiter): readonly Claim[] {
    const holdsTurn = this.turns.heldSince(place?.line) !== undefined;
    if (!this.options.shared || lastTry || holdsTurn) return [];
    return claims.filter(
      (claim) => waits(claim) && !isUnlimited(claim) && this.turns.needsCheck(claim),
    );
  }

  /** `answer` has a state for each of the waiter's claims, and then one for each checked turn. */
  private onAnswer(
    waiter: Waiter,
    answer: readonly CounterState[],
    checked: readonly Claim[],
  ): void {
    waiter.asking = undefined;
    const { claims } = waiter;
    const states = checked.length > 0 ? answer.slice(0, claims.length) : answer;
    const behindTurn = checked.find((claim, i) =>
      this.turns.isTaken(claim, answer[claims.length + i]!),
    );
    const fits = admits(claims, states);
    if (fits && !behindTurn) return this.admit(waiter, states);
    if (waiter.done) return;
    if (fits) {
      // The turn may have been checked before this try became the last, and then one more follows.
      if (this.closed) void this.tryLast(waiter);
      else if (!waiter.lastTry) this.waitFor(waiter, behindTurn!, states, true);
      return;
    }
    const slowest = waiter.lastTry || this.closed ? undefined : this.claimToAwait(waiter, states);
    if (slowest) this.waitFor(waiter, slowest, states, behindTurn === slowest);
    else this.answer(waiter, states);
  }

  private admit(waiter: Waiter, states: readonly CounterState[]): void {
    const { claims, place } = waiter;
    if (waiter.done) return this.options.giveBack(claims, states);
    const overtaken = this.claimOvertaken(waiter);
    if (overtaken) {
      this.options.giveBack(claims, states);
      if (!place) this.join(waiter, overtaken);
      return;
    }
    this.answer(waiter, states);
    if (!place) return;
    const { line } = place;
    line.remaining = states[claims.findIndex((claim) => sameCounter(claim, line.claim))]!.remaining;
    // When no slot is left, the next waiter is woken by a release and need not ask in vain.
    const slotsAreTaken =
      takesSlot(line.claim) && line.remaining < (line.first?.claim.quota.cost ?? 0);
    line.readyAt = slotsAreTaken ? this.now() + LEASE_MS : 0;
  }

  /** Calls ask together, so one may fit where an earlier one has just been refused and now waits. */
  private claimOvertaken(waiter: Waiter): Claim | undefined {
    const { place, claims, lastTry } = waiter;
    if (this.lines.size === 0 || this.closed || lastTry) return undefined;
    const isBehind = (claim: Claim): boolean =>
      waits(claim) && (this.lines.get(counterIdOf(claim))?.isAheadOf(waiter) ?? false);
    return (place ? [place.claim] : claims).find(isBehind);
  }

  /** Finds the refused claim with the longest delay, unless a refusal outlasts its rule's `wait`. */
  private claimToAwait(waiter: Waiter, states: readonly CounterState[]): Claim | undefined {
    const waitedMs = this.now() - waiter.arrivedAt;
    let slowest: Claim | undefined;
    let longestMs = 0;
    for (const [i, claim] of waiter.claims.entries()) {
      const state = states[i]!;
      const delayMs = delayOf(state);
      if (delayMs === 0 || claim.quota.budget.shadow) continue;
      const leastMs = waitsForRunningCalls(claim, state) ? Math.max(1, state.blockedMs) : delayMs;
      const tooLate = waitedMs + leastMs > claim.quota.rule.settings.waitMs;
      if (tooLate || state.fallback === 'deny') return undefined;
      if (delayMs > longestMs) [slowest, longestMs] = [claim, delayMs];
    }
    return slowest;
  }

  /** Puts a refused waiter in the line of `claim`, and tells the line what its first waiter learnt. */
  private waitFor(
    waiter: Waiter,
    claim: Claim,
    states: readonly CounterState[],
    behindTurn: boolean,
  ): void {
    if (waiter.place?.line.id !== counterIdOf(claim)) this.join(waiter, claim);
    const line = waiter.place?.line;
    if (line?.first?.waiter !== waiter) return;
    const state = states[waiter.claims.indexOf(claim)]!;
    const now = this.now();
    line.outrun ||= behindTurn || (line.readyAt > 0 && line.readyAt <= now);
    line.readyAt = now + (delayOf(state) || this.pace.pollMs(line));
    line.awaitsRunningCalls = takesSlot(claim) || waitsForRunningCalls(claim, state);
    line.remaining = 0;
  }

  private join(waiter: Waiter, claim: Claim): void {
    this.leaveLine(waiter);
    const id = counterIdOf(claim);
    const known = this.lines.get(id);
    const line = known ?? new WaitingLine(id, claim);
    const now = this.now();
    const leftMs = waiter.arrivedAt + claim.quota.rule.settings.waitMs - now;
    const goesFirst = !line.isAheadOf(waiter);
    const delayMs = goesFirst ? 1 : line.leastDelay(claim.quota, now, this.options.clock);
    if (delayMs > leftMs || (this.places.full && !this.makePlaceIn(line))) {
      return this.turnAway(waiter, claim, delayMs);
    }
    if (goesFirst) line.startFront(now);
    // The line's sleep was timed for the waiter who is now second.
    if (goesFirst && line.size > 0) line.wake();
    const deadline = setTimeout(() => void this.tryLast(waiter), leftMs);
    waiter.place = line.add(waiter, claim, deadline);
    this.places.take(line);
    if (!known) void detached(() => this.serve(line));
  }

  /** Turns away the last waiter of a line that has more than its share of the places. */
  private makePlaceIn(line: WaitingLine): boolean {
    const last = this.places.yieldingTo(line)?.last;
    if (!last) return false;
    const { waiter, claim } = last;
    this.leaveLine(waiter);
    if (waiter.asking) void this.tryLast(waiter);
    else
      this.turnAway(
        waiter,
        claim,
        last.line.leastDelay(claim.quota, this.now(), this.options.clock),
      );
    return true;
  }

  /** Refuses a call without taking the units that those in line are waiting for. */
  private turnAway(waiter: Waiter, claim: Claim, delayMs: number): void {
    const behindLine = (state: CounterState, i: number): CounterState => {
      const asked = waiter.claims[i]!;
      if (!sameCounter(asked, claim)) return state;
      const used = asked.quota.capacity - state.remaining;
      return { ...state, used, remaining: 0, waitMs: Math.max(state.waitMs, delayMs) };
    };
    waiter.asking = this.options.peek(waiter.claims).then(
      (states) => this.answer(waiter, states.map(behindLine)),
      (error: unknown) => this.fail(waiter, error),
    );
  }

  /** Lets the front of a line ask whenever it may fit, until the line is empty. */
  private async serve(line: WaitingLine): Promise<void> {
    this.lines.set(line.id, line);
    // The waiter who opened the line has yet to tell it when to ask.
    await Promise.resolve();
    while (line.first) {
      await line.sleep(this.pace.sleepMs(line, this.now(), this.turns.heldSince(line)));
      while (this.mustYield(line)) await line.sleep(this.pace.pollMs(line));
      if (this.wantsTurn(line) && !(await this.turns.take(line))) {
        line.readyAt = Math.max(line.readyAt, this.now() + this.pace.pollMs(line));
        continue;
      }
      const front = line.front(line.remaining + line.freed);
      line.freed = 0;
      await Promise.all(front.map((waiter) => Promise.resolve(this.ask(waiter))));
    }
    this.lines.delete(line.id);
  }

  /** Whether an earlier call waits for another limit of the same rule and key. */
  private mustYield({ first }: WaitingLine): boolean {
    return (
      first !== undefined && this.siblingsOf(first).some((line) => line.isAheadOf(first.waiter))
    );
  }

  /** Lists the lines for the waiter's other limits of the same rule and key. */
  private siblingsOf({ waiter, claim: { key, quota }, line }: Place): WaitingLine[] {
    return waiter.claims
      .filter((claim) => claim.key === key && claim.quota.budget.name === quota.budget.name)
      .flatMap((claim) => this.lines.get(counterIdOf(claim)) ?? [])
      .filter((sibling) => sibling !== line);
  }

  private wantsTurn(line: WaitingLine): boolean {
    if (!line.first) return false;
    return this.turns.heldSince(line) !== undefined || this.pace.turnDueAt(line) <= this.now();
  }

  private answer(waiter: Waiter, states: readonly CounterState[]): void {
    waiter.done = true;
    this.leaveLine(waiter, admits(waiter.claims, states));
    waiter.resolve(states);
  }

  private fail(waiter: Waiter, error: unknown): void {
    waiter.done = true;
    this.leaveLine(waiter);
    waiter.reject(error as Error);
  }

  private leaveLine(waiter: Waiter, admitted = false): void {
    const { place } = waiter;
    if (!place) return;
    const { line } = place;
    const wasFirst = line.first === place;
    waiter.place = undefined;
    clearTimeout(place.deadline);
    line.remove(place);
    if (wasFirst) {
      this.turns.release(line);
      line.startFront(this.now());
      // The next waiter may need less. An admission tells the line what is left, so it need not ask.
      if (!admitted || waiter.lastTry || line.size === 0) line.wake();
      if (waiter.done) for (const sibling of this.siblingsOf(place)) sibling.wake();
    }
    this.places.free(line);
  }
}
