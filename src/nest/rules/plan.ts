import type { Rule } from '../../core/model/rule.js';
import type { ParsedRule } from './parsed-rule.js';
import type { Site } from './site.js';
import { Stage } from './sources.js';

/** A rule at one site, tied to its budget. */
export interface BoundRule {
  readonly parsed: ParsedRule;
  readonly rule: Rule;
}

/** All that is worked out at boot about the calls of one method. */
export class Plan {
  /** The rules to decide at each `Stage`. */
  readonly stages: readonly (readonly BoundRule[])[];
  /** The stages for a request whose body an interceptor has yet to parse, if they differ. */
  readonly uploadStages: readonly (readonly BoundRule[])[] | undefined;
  readonly rules: readonly BoundRule[];
  readonly followsCall: boolean;
  /** Nest runs guards and interceptors here. Elsewhere all is decided at the method's entry. */
  readonly guarded: boolean;
  readonly isEventStream: boolean;

  /** The rules of one group stay together, at the latest point that any of them needs. */
  constructor(
    readonly site: Site,
    groups: readonly (readonly BoundRule[])[],
  ) {
    const { transport } = site;
    this.guarded = transport.hasEnhancers(site.method);
    this.isEventStream = Reflect.getMetadata('__sse__', site.method) === true;
    const earliest = this.guarded ? Stage.beforeGuards : Stage.afterPipes;
    const arrange = (pointOf: (parsed: ParsedRule) => number): BoundRule[][] => {
      const stages: BoundRule[][] = [[], [], []];
      for (const group of groups) {
        stages[Math.max(earliest, ...group.map(({ parsed }) => pointOf(parsed)))]!.push(...group);
      }
      return stages;
    };
    this.rules = groups.flat();
    this.stages = arrange(({ point }) => point);
    const early = this.stages.slice(0, Stage.afterPipes).flat();
    this.uploadStages =
      transport.kind === 'http' && early.some(({ parsed }) => parsed.readsBody)
        ? arrange(({ point, readsBody }) => (readsBody ? Stage.afterPipes : point))
        : undefined;
    this.followsCall = this.rules.some(({ parsed }) => parsed.followsCall);
  }

  get needsInterceptor(): boolean {
    return this.followsCall || this.stages[Stage.afterGuards]!.length > 0;
  }

  get needsEntry(): boolean {
    return this.followsCall || !!this.uploadStages || this.stages[Stage.afterPipes]!.length > 0;
  }
}
