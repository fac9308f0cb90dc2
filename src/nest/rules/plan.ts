import { isEventStream } from '../internals/metadata.js';
import { tsRestRouteKeyOf } from '../internals/routes.js';
import type { BoundRule, ParsedRule } from './parsed-rule.js';
import type { Site } from './site.js';
import { Stage } from './sources.js';

/** A plan is all that is worked out at boot about the calls of one method. */
export class Plan {
  readonly rules: readonly BoundRule[];
  /** The rules to decide at each `Stage`. */
  readonly stages: readonly (readonly BoundRule[])[];
  /** The stages for a request whose body an interceptor has yet to parse, if they differ. */
  readonly uploadStages: readonly (readonly BoundRule[])[] | undefined;
  /** The positions of the parameters that have `@RateLimitDecision()`. */
  readonly decisionParameters: readonly number[];
  /** Nest runs guards and interceptors here. Elsewhere all rules are decided at the entry. */
  readonly guarded: boolean;
  readonly isEventStream: boolean;
  /** The method only returns a function, which an interceptor then runs. ts-rest works this way. */
  readonly worksInInterceptor: boolean;
  /** How a call ends matters to one of the rules. */
  readonly followsCall: boolean;
  /** A rule's limits come with each call, and may turn out to be concurrency limits. */
  readonly mayTakeSlots: boolean;
  /** A rule of the first stage may turn out to read what a guard sets. */
  mayPostpone: boolean;

  /** The rules of one group stay together, at the latest stage that any of them needs. */
  constructor(
    readonly site: Site,
    groups: readonly (readonly BoundRule[])[],
  ) {
    const { transport, method } = site;
    this.guarded = transport.hasEnhancers(method);
    this.isEventStream = isEventStream(method);
    this.worksInInterceptor = tsRestRouteKeyOf(method) !== undefined;
    this.decisionParameters = site.declared?.decisionParameters ?? [];
    const earliest = this.guarded ? Stage.beforeGuards : Stage.afterPipes;
    const arrange = (stageOf: (parsed: ParsedRule) => number): BoundRule[][] => {
      const stages: BoundRule[][] = [[], [], []];
      for (const group of groups) {
        stages[Math.max(earliest, ...group.map(({ parsed }) => stageOf(parsed)))]!.push(...group);
      }
      return stages;
    };
    this.rules = groups.flat();
    this.stages = arrange(({ stage }) => stage);
    const early = this.stages.slice(0, Stage.afterPipes).flat();
    this.uploadStages =
      transport.kind === 'http' && early.some(({ parsed }) => parsed.readsBody)
        ? arrange(({ stage, readsBody }) => (readsBody ? Stage.afterPipes : stage))
        : undefined;
    this.followsCall = this.rules.some(({ parsed }) => parsed.followsCall);
    this.mayTakeSlots = this.rules.some(({ parsed }) => parsed.limits);
    this.mayPostpone = this.stages[Stage.beforeGuards]!.some(({ parsed }) => parsed.mayPostpone);
  }

  /** Gives a method without rules a plan if it needs one to have `@RateLimitDecision()` filled in. */
  static withoutRules(site: Site): Plan | undefined {
    return site.declared?.decisionParameters.length ? new Plan(site, []) : undefined;
  }

  get needsLastGuard(): boolean {
    return (
      this.stages[Stage.afterGuards]!.length > 0 ||
      this.followsCall ||
      this.mayPostpone ||
      this.uploadStages !== undefined
    );
  }

  get needsInterceptor(): boolean {
    // Under an interceptor, an event stream has sent its 200 before it can be refused.
    if (this.isEventStream) return false;
    // An HTTP call ends with its response. Elsewhere only the interceptor sees every end.
    const endsInInterceptor = this.mayTakeSlots && this.site.transport.kind !== 'http';
    return this.stages[Stage.afterPipes]!.length > 0 || this.followsCall || endsInInterceptor;
  }

  get needsEntry(): boolean {
    return (
      this.stages[Stage.afterPipes]!.length > 0 ||
      this.followsCall ||
      this.mayTakeSlots ||
      this.uploadStages !== undefined ||
      this.decisionParameters.length > 0
    );
  }
}
