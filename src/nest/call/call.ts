import type { ArgumentsHost, ExecutionContext } from '@nestjs/common';
import type { ResolvedLimit } from '../../core/catalog/resolved-limit.js';
import { takesSlot } from '../../core/model/claim.js';
import type { Decision } from '../../core/model/decision.js';
import { Reservation } from '../../core/settlement/reservation.js';
import { waits } from '../../core/waiting/waiting-room.js';
import { RequestScope } from '../internals/providers.js';
import type { BoundRule } from '../rules/parsed-rule.js';
import type { Plan } from '../rules/plan.js';
import type { Site } from '../rules/site.js';
import { type CallContext, type EarlyRead, Stage } from '../rules/sources.js';
import { isUpload } from '../transports/http.js';
import { callOf as keptCallOf, whileWaiting } from '../transports/index.js';
import type { Responder } from '../transports/responder.js';
import { onResponseEnd } from '../transports/response/end.js';
import { rawOf } from '../transports/response/response.js';
import { ShownLimits } from '../transports/response/shown-limits.js';
import type { Transport } from '../transports/transport.js';
import type { ClaimReader } from './claims.js';
import { nextTurn } from './next-turn.js';
import { Ending, Outcome, type OutcomeServices } from './outcome.js';

/** The part of `RateLimiter` that decorators use, and thus all that a mock of it needs. */
export interface Consumer {
  consume(limits: readonly ResolvedLimit[], options?: { signal?: AbortSignal }): Promise<Decision>;
}

/** Takes over a call at its method's entry, and returns what the method's caller is to get. */
export interface EntryListener {
  enter(call: Call, args: unknown[], work: () => unknown): unknown;
}

/** What a call needs from its app. */
export interface CallServices extends OutcomeServices {
  readonly claims: ClaimReader;
  /** The `RateLimiter` that Nest's injector holds, which a test may have replaced. */
  readonly rateLimiter: Consumer;
  readonly responder: Responder;
  /** The interceptor for the calls on which Nest has run none. */
  readonly interceptor: EntryListener;
  /** Tells whether any guard but ours runs before this handler. */
  isGuarded(site: Site): boolean;
}

/** Finds the call that a context of Nest belongs to. */
export function callOf(host: ArgumentsHost): Call | undefined {
  return keptCallOf(host) as Call | undefined;
}

/** A call is one request, message or method call on its way through the stages of a plan. */
export class Call implements CallContext {
  readonly transport: Transport;
  /** The rules of each stage. They differ from the plan's for an upload. */
  readonly stages: readonly (readonly BoundRule[])[];
  args: readonly unknown[] = [];
  exempt: boolean | undefined = undefined;
  /** The method has been called, so the request's uploads are the app's. */
  hasRun = false;
  /** The outcome is present once a rule cares how the call ends. */
  outcome: Outcome | undefined = undefined;
  /** The interceptor that Nest has run for this call. The method's entry hands it the arguments. */
  interceptor: EntryListener | undefined = undefined;
  /** The rules of the first stage that turned out to need what a guard sets. */
  postponed: BoundRule[] | undefined = undefined;
  earlyReads: EarlyRead[] | undefined = undefined;
  /** The limits of the latest decision that admitted the call. */
  admitted: readonly ResolvedLimit[] | undefined = undefined;
  /** Outside HTTP, the first hold keeps a call alive until the interceptor or the entry takes over. */
  releaseFirstHold: (() => void) | undefined = undefined;
  /** What the client address has paid while the guards of an upload run. */
  deposit: Decision | undefined = undefined;
  /** The limits for which the call was given slots. */
  slots: readonly ResolvedLimit[] | undefined = undefined;
  private nextStage = Stage.beforeGuards;
  private guardsPassed = false;
  private readonly decisions: Decision[] = [];
  private scope: RequestScope | undefined = undefined;

  /** `signal` ends a wait where the transport has no connection to watch. */
  constructor(
    readonly app: CallServices,
    readonly plan: Plan,
    readonly context: ExecutionContext,
    private readonly signal?: AbortSignal,
  ) {
    this.transport = plan.site.transport;
    this.stages = plan.uploadStages && isUpload(context) ? plan.uploadStages : plan.stages;
  }

  /** The decision of all rules so far. Where a mock has answered, it has the mock's members. */
  get decision(): Decision {
    const real = this.decisions.filter((decision) => decision instanceof Reservation);
    const mocked = this.decisions.filter((decision) => !(decision instanceof Reservation));
    return Object.assign(Reservation.combine(real), ...mocked) as Decision;
  }

  provider(token: unknown): unknown {
    const { providers, type } = this.plan.site;
    return providers.get(token, type, () => (this.scope ??= new RequestScope(this.context)));
  }

  /** Hands out the rules up to `stage` that are still to be decided. Each is handed out once. */
  takeRules(stage: number): readonly BoundRule[] {
    // An interceptor that retries enters the method again, and each entry is charged.
    if (stage === Stage.afterPipes) this.nextStage = Math.min(this.nextStage, stage);
    let rules: readonly BoundRule[] = this.postponed?.splice(0) ?? [];
    for (; this.nextStage <= stage; this.nextStage++) {
      const due = this.stages[this.nextStage]!;
      rules = rules.length === 0 ? due : [...rules, ...due];
    }
    return rules;
  }

  passGuards(): void {
    this.guardsPassed = true;
    if (this.deposit instanceof Reservation) void this.deposit.refund();
  }

  /** Asks the app's `RateLimiter`. A wait ends when the caller leaves. */
  consume(limits: readonly ResolvedLimit[]): Promise<Decision> {
    const { rateLimiter } = this.app;
    if (!limits.some(waits)) return rateLimiter.consume(limits);
    return whileWaiting(this.context, (hangUp) =>
      rateLimiter.consume(limits, { signal: this.signal ?? hangUp }),
    );
  }

  /** Sets a decision's headers and keeps it for the call's end. For a refusal, this rejects. */
  enforce(decision: Decision, limits: readonly ResolvedLimit[]): Promise<void> | undefined {
    if (!decision.allowed) return this.refuse(decision);
    this.decisions.push(decision);
    this.admitted = limits;
    if (limits.some(takesSlot)) {
      this.slots = [...(this.slots ?? []), ...limits.filter(takesSlot)];
      this.follow();
    }
    if (decision instanceof Reservation) this.outcome?.add(decision);
    return this.app.responder.apply(decision, this.context);
  }

  /** Gives back all that the call has been charged so far. */
  async withdraw(): Promise<void> {
    this.slots = undefined;
    const response = this.transport.response(this.context);
    for (const decision of this.decisions.splice(0)) {
      if (!(decision instanceof Reservation)) continue;
      if (response) ShownLimits.of(response).remove(decision);
      await decision.refund();
    }
  }

  /** Starts to watch how the call ends, unless that has begun. */
  follow(): Outcome {
    if (this.outcome) return this.outcome;
    return (this.outcome =
      this.transport.kind === 'http' ? this.followResponse() : this.followCaller());
  }

  /** Calls `listener` when the HTTP response has ended. `whole` is false after a hang-up. */
  onResponseEnd(listener: (whole: boolean, status: number) => void): void {
    const response = this.transport.response(this.context)!;
    onResponseEnd(response, (whole) => listener(whole, rawOf(response).statusCode));
  }

  private refuse(decision: Decision): Promise<void> | undefined {
    const { responder } = this.app;
    this.outcome?.note(Ending.refusedLater);
    if (this.transport.kind !== 'http') return responder.apply(decision, this.context);
    // A flood of refusals costs a third less when those of one turn are written together.
    return nextTurn().then(() => responder.apply(decision, this.context));
  }

  /** An HTTP call lasts until its response ends. */
  private followResponse(): Outcome {
    const outcome = new Outcome(this.plan.rules, this.app);
    const release = outcome.hold();
    this.onResponseEnd((whole, status) => {
      outcome.noteResponse(status);
      if (!whole) outcome.hangUp();
      else if (status >= 400 || !this.guardsPassed) outcome.note(Ending.failed);
      release();
    });
    return outcome;
  }

  private followCaller(): Outcome {
    const { transport, context } = this;
    // Where a handler is given an open stream, every end of that stream looks like a hang-up.
    const signal = transport.closeSignal?.(context) ? undefined : transport.hangUpSignal(context);
    const hangUp = (): void => outcome.hangUp();
    // The signal belongs to a connection, which may outlive many calls.
    const stopListening = (): void => signal?.removeEventListener('abort', hangUp);
    const outcome = new Outcome(this.plan.rules, this.app, stopListening);
    if (signal?.aborted) hangUp();
    else signal?.addEventListener('abort', hangUp);
    this.releaseFirstHold = outcome.holdUntilHangUp();
    return outcome;
  }
}
