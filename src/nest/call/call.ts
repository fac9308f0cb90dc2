import type { ServerResponse } from 'node:http';
import type { ArgumentsHost, ExecutionContext } from '@nestjs/common';
import { Reservation } from '../../core/settlement/reservation.js';
import { andThen, type MaybePromise } from '../../core/model/store.js';
import { type Claim } from '../../core/model/claim.js';
import { waits } from '../../core/waiting/waiting-room.js';
import { RequestScope } from '../internals/providers.js';
import { transportOfKind } from '../transports/index.js';
import { onResponseEnd } from '../transports/response/end.js';
import { rawOf } from '../transports/response/response.js';
import { Ending, Outcome } from './outcome.js';
import type { BoundRule, Plan } from '../rules/plan.js';
import type { Runtime } from '../runtime.js';
import { Stage, type CallContext } from '../rules/sources.js';
import { isUpload } from '../transports/http.js';
import { type Transport } from '../transports/transport.js';
import { followResult } from './work.js';

/** Off HTTP nothing tells of a call that an outer interceptor ends. Its charges stand after this. */
export const CONFIRM_AFTER_MS = 2000;

/** Finds the call that a context of Nest belongs to. */
export function callOf(host: ArgumentsHost): Call | undefined {
  return transportOfKind(host.getType())?.callOf(host) as Call | undefined;
}

/** One call on its way through a plan. Each stage is decided once, however often it is asked. */
export class Call implements CallContext {
  readonly transport: Transport;
  args: readonly unknown[] = [];
  /** Present if some rule cares how the call ends. */
  outcome: Outcome | undefined;
  /** Off HTTP, ends the hold that keeps the call open until the interceptor takes over. */
  onIntercepted: (() => void) | undefined;
  private readonly stages: readonly (readonly BoundRule[])[];
  private nextPoint = Stage.beforeGuards;
  exempt: boolean | undefined = undefined;
  private scope: RequestScope | undefined;
  private guardsPassed = false;
  /** See `takeDeposit`. */
  private deposit: Reservation | undefined;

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
    if (this.outcome && this.transport.kind === 'http') this.followResponse(this.outcome);
    else this.onIntercepted = this.outcome?.hold();
    const decided = this.advance(Stage.beforeGuards);
    return this.stages === this.plan.stages ? decided : andThen(decided, () => this.takeDeposit());
  }

  provider(token: unknown): unknown {
    const { providers, type } = this.plan.site;
    return providers.get(token, type, () => (this.scope ??= new RequestScope(this.context)));
  }

  passGuards(): void {
    this.guardsPassed = true;
    void this.deposit?.refund();
  }

  /** Off HTTP: a guard has thrown `error`, or said no. */
  turnAway(error: unknown): void {
    this.outcome?.noteError(error);
    this.onIntercepted?.();
  }

  /** Decides the stages up to `point` that are still open. Throws or rejects if one refuses. */
  advance(point: number): MaybePromise<void> {
    while (this.nextPoint <= point) {
      const rules = this.stages[this.nextPoint++]!;
      const decided = rules.length > 0 ? this.decide(rules) : undefined;
      if (decided)
        return this.nextPoint > point ? decided : decided.then(() => this.advance(point));
    }
  }

  /** Decides what is left, now that the arguments are known, and then runs the method. */
  enter(args: readonly unknown[], work: () => unknown): unknown {
    this.args = args;
    // An interceptor that retries enters again, and each entry is a call.
    this.nextPoint = Math.min(this.nextPoint, Stage.afterPipes);
    return this.outcome ? this.enterAndFollow(work) : andThen(this.advance(Stage.afterPipes), work);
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
        await this.decide(decided.filter(({ rule }) => rule.budget.leased));
      }
      await this.advance(Stage.afterPipes);
      this.followOpenStream(outcome);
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
      if (claims.length > 0)
        return andThen(this.ask(claims), (reservation) => this.enforce(reservation));
    });
  }

  private ask(claims: readonly Claim[]): MaybePromise<Reservation> {
    const signal = claims.some(waits)
      ? (this.signal ?? this.transport.hangUpSignal(this.context))
      : undefined;
    return this.runtime.limiter.decide(claims, signal);
  }

  /** Rejects for a refusal: a throw through the whole stack would cost more than all the rest. */
  private enforce(reservation: Reservation): MaybePromise<void> {
    const { runtime, transport, outcome } = this;
    const applied = runtime.responder.apply(reservation, this.context);
    if (!reservation.allowed) {
      outcome?.note(Ending.refusedLater);
      return applied;
    }
    outcome?.add(reservation);
    if (outcome && transport.kind !== 'http' && this.nextPoint === Stage.afterGuards) {
      runtime.limiter.confirmLater(reservation, CONFIRM_AFTER_MS);
    }
    return applied;
  }

  private onResponseEnd(listener: (raw: ServerResponse, whole: boolean) => void): void {
    const response = this.transport.response(this.context)!;
    onResponseEnd(response, (whole) => listener(rawOf(response), whole));
  }

  /** An HTTP call lasts until its response ends. */
  private followResponse(outcome: Outcome): void {
    const release = outcome.hold();
    this.onResponseEnd(({ statusCode }, whole) => {
      if (!whole) outcome.note(Ending.abandoned);
      else if (statusCode >= 400 || !this.guardsPassed) outcome.note(Ending.failed);
      release();
    });
  }

  private followOpenStream(outcome: Outcome): void {
    const closed = this.transport.closeSignal?.(this.context);
    if (closed && !closed.aborted) closed.addEventListener('abort', outcome.hold());
  }

  /**
   * Rules that wait for an upload's body would never count an attempt that a guard turns away.
   * So the client address pays a deposit, which it gets back once the guards are passed.
   */
  private async takeDeposit(): Promise<void> {
    const { runtime, plan } = this;
    if (!runtime.isGuarded(plan.site)) return;
    const postponed = plan.stages[Stage.beforeGuards]!.filter(
      (bound) => !this.stages[Stage.beforeGuards]!.includes(bound) && !bound.rule.budget.shadow,
    );
    const deposits = postponed.map((bound) => runtime.claims.deposit(bound, this));
    const claims = await Promise.all(deposits).then((all) =>
      all.filter((claim) => claim !== undefined),
    );
    if (claims.length === 0) return;
    const deposit = (this.deposit = await this.ask(claims));
    if (!deposit.allowed) return this.enforce(deposit);
    this.onResponseEnd(() => void deposit.settle());
  }
}
