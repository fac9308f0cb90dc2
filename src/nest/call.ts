import { finished } from 'node:stream';
import type { ExecutionContext } from '@nestjs/common';
import { Ruling } from '../core/decision.js';
import { andThen, type Claim, type MaybePromise } from '../core/store.js';
import { waits } from '../core/waiting-room.js';
import { showDecision } from './headers.js';
import { Ending, Outcome } from './outcome.js';
import type { BoundRule, Plan } from './plan.js';
import type { Runtime } from './runtime.js';
import { Point, type Scene } from './sources.js';
import { isUpload } from './transports/http.js';
import { type HttpResponse, rawOf, type Transport } from './transports/transport.js';
import { followResult } from './work.js';

/** Off HTTP nothing tells of a call that a guard turned away. After this long, assume it was. */
export const CONFIRM_AFTER_MS = 2000;

/** One call on its way through a plan. Each stage is decided once, however often it is asked. */
export class Call implements Scene {
  readonly transport: Transport;
  args: readonly unknown[] = [];
  /** Present if some rule cares how the call ends. */
  outcome: Outcome | undefined;
  /** Set while a response keeps the call open only until the interceptor takes over. */
  onIntercepted: (() => void) | undefined;
  private readonly stages: readonly (readonly BoundRule[])[];
  private nextPoint = Point.beforeGuards;
  private guardsPassed = false;
  /** Undoes what was set up in case a guard turns the call away. */
  private onGuardsPassed: (() => void) | undefined;

  /** `signal` ends a wait where the transport has no connection to watch. */
  constructor(
    private readonly runtime: Runtime,
    readonly plan: Plan,
    readonly context: ExecutionContext,
    private readonly signal?: AbortSignal,
  ) {
    this.transport = plan.site.transport;
    this.stages = plan.uploadStages && isUpload(context) ? plan.uploadStages : plan.stages;
    if (plan.followsCall) this.outcome = new Outcome(plan.rules, runtime.reporter);
  }

  /** The start of a call that goes through Nest's guards. */
  begin(): MaybePromise<void> {
    const response = this.outcome && this.transport.response(this.context);
    if (response) this.followResponse(response, this.outcome!);
    const decided = this.advance(Point.beforeGuards);
    return this.stages === this.plan.stages ? decided : andThen(decided, () => this.takeDeposit());
  }

  passGuards(): void {
    this.guardsPassed = true;
    this.onGuardsPassed?.();
    this.onGuardsPassed = undefined;
  }

  /** Decides the stages up to `point` that are still open. Throws or rejects if one refuses. */
  advance(point: number): MaybePromise<void> {
    while (this.nextPoint <= point) {
      const rules = this.stages[this.nextPoint++]!;
      const decided = rules.length > 0 ? this.decide(rules) : undefined;
      if (decided) return decided.then(() => this.advance(point));
    }
  }

  /** Decides what is left, now that the arguments are known, and then runs the method. */
  enter(args: readonly unknown[], work: () => unknown): unknown {
    this.args = args;
    // An interceptor that retries enters again, and each entry is a call.
    this.nextPoint = Math.min(this.nextPoint, Point.afterPipes);
    return this.outcome ? this.enterAndFollow(work) : andThen(this.advance(Point.afterPipes), work);
  }

  private async enterAndFollow(work: () => unknown): Promise<unknown> {
    const { plan, transport } = this;
    // Nest still runs a handler whose caller gave up during the pipes. Its slots are gone by then.
    const late = this.outcome!.ended;
    const outcome = late ? new Outcome(plan.rules, this.runtime.reporter) : this.outcome!;
    this.outcome = outcome;
    const release = outcome.hold();
    try {
      if (late) {
        outcome.note(Ending.abandoned);
        const decided = this.stages.slice(0, this.nextPoint).flat();
        await this.decide(decided.filter(({ rule }) => rule.budget.algorithm === 'concurrency'));
      }
      await this.advance(Point.afterPipes);
      return followResult(await work(), outcome, {
        lingers: transport.kind !== 'provider' && !plan.isEventStream,
        streamsAreFollowed: transport.kind === 'http',
      });
    } catch (error) {
      outcome.noteError(error);
      throw error;
    } finally {
      release();
    }
  }

  private decide(rules: readonly BoundRule[]): MaybePromise<void> {
    return andThen(this.runtime.claims.read(rules, this), (claims) => {
      if (claims.length > 0) return andThen(this.ask(claims), (ruling) => this.obey(ruling));
    });
  }

  private ask(claims: readonly Claim[]): MaybePromise<Ruling> {
    const signal = claims.some(waits)
      ? (this.signal ?? this.transport.hangUpSignal(this.context))
      : undefined;
    return this.runtime.limiter.decide(claims, signal);
  }

  private obey(ruling: Ruling): void {
    const { runtime, transport, outcome } = this;
    const response = transport.response(this.context);
    if (response) showDecision(response, ruling, runtime.options.headers);
    if (!ruling.allowed) {
      outcome?.note(Ending.refusedLater);
      throw runtime.refusal(ruling, transport.kind === 'provider');
    }
    outcome?.add(ruling);
    if (outcome && !response && this.nextPoint === Point.afterGuards) {
      runtime.limiter.confirmLater(ruling, CONFIRM_AFTER_MS);
    }
  }

  /** An HTTP call lasts until its response ends. A resolver only relies on it for failed guards. */
  private followResponse(response: HttpResponse, outcome: Outcome): void {
    const raw = rawOf(response);
    const release = outcome.hold();
    const stopFollowing = finished(raw, (error) => {
      if (error || !raw.writableEnded) outcome.note(Ending.abandoned);
      else if (raw.statusCode >= 400 || !this.guardsPassed) outcome.note(Ending.failed);
      release();
    });
    if (this.transport.kind === 'http') return;
    this.onIntercepted = () => {
      stopFollowing();
      release();
    };
  }

  /**
   * Rules that wait for an upload's body would never count an attempt that a guard turns away.
   * So the client address pays a deposit, which it gets back once the guards are passed.
   */
  private takeDeposit(): MaybePromise<void> {
    const { runtime, plan } = this;
    if (!runtime.isGuarded(plan.site)) return;
    const claims = plan.stages[Point.beforeGuards]!.filter(
      (bound) => !this.stages[Point.beforeGuards]!.includes(bound) && !bound.rule.budget.shadow,
    ).flatMap((bound) => runtime.claims.byAddress(bound, this) ?? []);
    if (claims.length === 0) return;
    return andThen(this.ask(claims), (deposit) => {
      if (!deposit.allowed) this.obey(deposit);
      runtime.limiter.confirmLater(deposit, CONFIRM_AFTER_MS);
      this.onGuardsPassed = () => void deposit.refund();
    });
  }
}
