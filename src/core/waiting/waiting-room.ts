import { setMaxListeners } from 'node:events';
import { clearTimeout, setTimeout } from 'node:timers';
import type { Overrides } from '../catalog/overrides.js';
import {
  admits,
  type Clock,
  delayOf,
  type MaybePromise,
  type CounterState,
} from '../model/store.js';
import { canEverFit, type Claim } from '../model/claim.js';
import { type Waiter, WaitingLine } from './waiting-line.js';

const MAX_WAITERS = 10_000;
/** A sleeping line looks this often for changes made by other processes. */
const POLL_MS = 950;
/** An injected clock can jump at any moment. */
const INJECTED_CLOCK_POLL_MS = 20;
/** Other processes free their slots without telling. */
const SLOT_POLL_MS = 50;
const MAX_SLOT_POLLS_PER_SECOND = 2000;
/** After about this much use, a freed slot is left alone long enough for another process to take. */
const SLOT_TURN_MS = 500;
const MAX_JITTER_MS = 20;

export interface WaitingRoomOptions {
  readonly clock: Clock;
  readonly clockIsInjected: boolean;
  /** Other processes use the same counters. */
  readonly shared: boolean;
  readonly overrides: Overrides;
  readonly decide: (claims: readonly Claim[]) => MaybePromise<readonly CounterState[]>;
  readonly peek: (claims: readonly Claim[]) => Promise<readonly CounterState[]>;
  /** Undoes an admission that came after its caller left. */
  readonly giveBack: (claims: readonly Claim[], states: readonly CounterState[]) => void;
  readonly onDepth: (depth: number) => void;
}

type Answer = [claims: readonly Claim[], states: readonly CounterState[]];

function lineIdOf({ quota, key }: Claim): string {
  return `${quota.budget.id} ${key}`;
}

export function waits({ quota }: Claim): boolean {
  return quota.rule.settings.waitMs > 0 && !quota.budget.shadow;
}

/** Queues refused calls of any algorithm. Only the front of each line asks the store. */
export class WaitingRoom {
  private readonly lines = new Map<string, WaitingLine>();
  private depth = 0;
  private closed = false;

  constructor(private readonly options: WaitingRoomOptions) {}

  /** Resolves with the call's final answer; rejects with the signal's reason if it aborts first. */
  enter(declared: readonly Claim[], signal?: AbortSignal): Promise<Answer> {
    const claims = this.options.overrides.applyTo(declared);
    return new Promise((resolve, reject) => {
      const onAbort = (): void => {
        this.dismiss(waiter);
        reject(signal!.reason as Error);
      };
      const waiter: Waiter = {
        declared,
        claims,
        arrivedAt: this.options.clock(),
        resolve: (states) => {
          signal?.removeEventListener('abort', onAbort);
          resolve([waiter.claims, states]);
        },
        units: 0,
        deadline: 0,
        asking: false,
        lastTry: false,
        done: false,
      };
      if (signal) {
        // One signal may serve a whole line of callers.
        setMaxListeners(0, signal);
        signal.addEventListener('abort', onAbort, { once: true });
      }
      const queued =
        this.lines.size > 0 &&
        claims.every(({ quota }) => canEverFit(quota) || quota.budget.shadow) &&
        claims.find((claim) => waits(claim) && this.lines.has(lineIdOf(claim)));
      if (queued) this.join(waiter, queued);
      else void this.ask(waiter);
    });
  }

  /** Tells the line of this counter, if there is one, that units came back. */
  notify(claim: Claim, heldMs: number): void {
    if (this.lines.size === 0) return;
    const passTurn = this.options.shared && Math.random() * SLOT_TURN_MS < heldMs;
    this.lines.get(lineIdOf(claim))?.wake(passTurn ? 1.5 * SLOT_POLL_MS : 0);
  }

  notifyAll(): void {
    for (const line of this.lines.values()) line.wake(0);
  }

  /** Gives every waiter its answer now, and queues no more. */
  close(): void {
    this.closed = true;
    for (const line of this.lines.values()) for (const waiter of line.waiters) this.hurry(waiter);
  }

  private async ask(waiter: Waiter): Promise<void> {
    waiter.asking = true;
    waiter.claims = this.options.overrides.applyTo(waiter.declared);
    const answer = this.options.decide(waiter.claims);
    const states = answer instanceof Promise ? await answer : answer;
    waiter.asking = false;
    const { claims, line } = waiter;
    if (admits(claims, states)) {
      if (waiter.done) return this.options.giveBack(claims, states);
      if (line) {
        line.remaining =
          states[claims.findIndex((claim) => lineIdOf(claim) === line.id)]!.remaining;
        [line.readyAt, line.outrun] = [0, false];
      }
      return this.answer(waiter, states);
    }
    if (waiter.done) return;
    const slowest = waiter.lastTry || this.closed ? -1 : this.slowestAwaitable(waiter, states);
    if (slowest < 0) return this.answer(waiter, states);
    const claim = claims[slowest]!;
    const now = this.options.clock();
    const readyAt = now + delayOf(states[slowest]!);
    if (line?.id !== lineIdOf(claim)) return this.join(waiter, claim, readyAt);
    if (line.first !== waiter) return;
    line.outrun = line.readyAt > 0 && line.readyAt <= now;
    [line.readyAt, line.remaining] = [readyAt, 0];
  }

  /** The index of the claim to wait for, or -1 if some refusal outlasts its rule's `wait`. */
  private slowestAwaitable(waiter: Waiter, states: readonly CounterState[]): number {
    const waitedMs = this.options.clock() - waiter.arrivedAt;
    let slowest = -1;
    for (const [i, { quota }] of waiter.claims.entries()) {
      const state = states[i]!;
      if (delayOf(state) === 0 || quota.budget.shadow) continue;
      const slot = quota.budget.leased && state.waitMs < Infinity;
      const delayMs = slot ? Math.max(1, state.blockedMs) : delayOf(state);
      if (state.fallback === 'deny' || waitedMs + delayMs > quota.rule.settings.waitMs) return -1;
      if (slowest < 0 || delayOf(state) > delayOf(states[slowest]!)) slowest = i;
    }
    return slowest;
  }

  /** `readyAt` is known if the store has just refused this claim. */
  private join(waiter: Waiter, claim: Claim, readyAt = 0): void {
    this.leaveLine(waiter);
    const id = lineIdOf(claim);
    const known = this.lines.get(id);
    const now = this.options.clock();
    const delayMs = known?.leastDelay(claim.quota, now) ?? 1;
    waiter.deadline = waiter.arrivedAt + claim.quota.rule.settings.waitMs;
    if (now + delayMs > waiter.deadline || this.depth >= MAX_WAITERS) {
      return void this.turnAway(waiter, claim, delayMs);
    }
    const line = known ?? new WaitingLine(id);
    if (line.waiters.size === 0) line.readyAt = readyAt;
    waiter.line = line;
    waiter.units = claim.quota.cost;
    waiter.timer = setTimeout(() => this.hurry(waiter), waiter.deadline - now);
    line.waiters.add(waiter);
    line.units += waiter.units;
    this.options.onDepth(++this.depth);
    if (!known) void this.serve(line, claim.quota.budget.leased);
  }

  /** Refuses without taking what those in line are waiting for. */
  private async turnAway(waiter: Waiter, claim: Claim, delayMs: number): Promise<void> {
    const states = await this.options.peek(waiter.claims);
    const behindLine = (state: CounterState, i: number): CounterState =>
      waiter.claims[i] === claim
        ? { ...state, remaining: 0, waitMs: Math.max(state.waitMs, delayMs) }
        : state;
    this.answer(waiter, states.map(behindLine));
  }

  private async serve(line: WaitingLine, slots: boolean): Promise<void> {
    this.lines.set(line.id, line);
    while (line.waiters.size > 0) {
      await line.sleep(this.sleepOf(line, slots));
      const front = line.front().filter((waiter) => !waiter.asking);
      if (front.length > 0) await Promise.all(front.map((waiter) => this.ask(waiter)));
      else if (line.waiters.size > 0) await line.sleep(1);
    }
    this.lines.delete(line.id);
  }

  private sleepOf(line: WaitingLine, slots: boolean): number {
    const { clock, clockIsInjected, shared } = this.options;
    const untilReady = line.readyAt - clock();
    if (untilReady <= 0) return 0;
    if (clockIsInjected) return Math.min(untilReady, INJECTED_CLOCK_POLL_MS);
    if (!shared) return Math.min(untilReady, POLL_MS);
    if (slots) {
      const pollMs = Math.max(SLOT_POLL_MS, (1000 * this.lines.size) / MAX_SLOT_POLLS_PER_SECOND);
      return Math.min(pollMs * (0.8 + 0.4 * Math.random()), POLL_MS);
    }
    // A line that lost the last race starts on time, and so ahead of the winner's jitter.
    const jitter = line.outrun ? 0 : Math.random() * Math.min(MAX_JITTER_MS, 2 + untilReady / 20);
    return Math.min(untilReady + jitter, POLL_MS);
  }

  private hurry(waiter: Waiter): void {
    waiter.lastTry = true;
    if (!waiter.asking) void this.ask(waiter);
  }

  private answer(waiter: Waiter, states: readonly CounterState[]): void {
    this.dismiss(waiter);
    waiter.resolve(states);
  }

  private dismiss(waiter: Waiter): void {
    waiter.done = true;
    this.leaveLine(waiter);
  }

  private leaveLine(waiter: Waiter): void {
    const { line } = waiter;
    if (!line) return;
    // The next in line may need less than this one did.
    if (line.first === waiter) line.wake(0);
    clearTimeout(waiter.timer);
    line.waiters.delete(waiter);
    line.units -= waiter.units;
    waiter.line = undefined;
    this.options.onDepth(--this.depth);
  }
}
