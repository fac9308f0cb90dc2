import { isDeepStrictEqual } from 'node:util';
import {
  type CanActivate,
  type ExecutionContext,
  Inject,
  Injectable,
  type OnModuleInit,
  Optional,
} from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import type { ResolvedLimit } from '../core/catalog/resolved-limit.js';
import { RateLimitConfigError } from '../core/input/errors.js';
import { Call, callOf } from './call/call.js';
import { chargeIfAnsweredByGuard, takeDeposit, watchVerdict } from './call/turned-away.js';
import { registrationsOf } from './internals/container.js';
import { decide } from './rate-limit.interceptor.js';
import { firstRuleSite } from './rules/declarations.js';
import { type EarlyRead, Stage } from './rules/sources.js';
import { AppHandle } from './wiring/app-handle.js';

const pass = (): boolean => true;

/** Decides the first stage of a call that the app's own guards will see next. */
async function decideAheadOfGuards(call: Call): Promise<void> {
  const rules = call.takeRules(Stage.beforeGuards);
  if (call.plan.mayPostpone) {
    call.postponed = [];
    call.earlyReads = [];
  }
  await decide(call, rules, call.postponed);
  chargeIfAnsweredByGuard(call);
  if (call.stages !== call.plan.stages) await takeDeposit(call);
}

function isSameLimit(one: ResolvedLimit, other: ResolvedLimit): boolean {
  return one.key === other.key && isDeepStrictEqual(one.quota, other.quota);
}

/**
 * A guard may replace what the first stage has read, such as a header that the client sent. If that
 * changes the call's limits, the stage is taken back, and decided again with the rules after guards.
 */
async function reviseFirstStage(call: Call, suspects: readonly EarlyRead[]): Promise<void> {
  const { admitted = [], postponed = [] } = call;
  const rules = call.stages[Stage.beforeGuards]!.filter((bound) => !postponed.includes(bound));
  call.exempt = undefined;
  const limits = await call.app.claims.read(rules, call);
  const isSame =
    limits.length === admitted.length && limits.every((each, i) => isSameLimit(each, admitted[i]!));
  if (isSame) return;
  for (const { source } of suspects) source.changedByGuards = true;
  await call.withdraw();
  call.postponed = [...rules, ...postponed];
}

function decideUpTo(call: Call, stage: number): boolean | Promise<boolean> {
  const rules = call.takeRules(stage);
  return rules.length === 0 || decide(call, rules).then(pass);
}

/** Starts each call, and decides the rules that read only the request. It runs before other guards. */
@Injectable()
export class RateLimitGuard implements CanActivate, OnModuleInit {
  private readonly app: AppHandle | undefined;

  /** `handle` is absent without the module, and under `useMocker` it is then a mock. */
  constructor(
    @Optional() @Inject(AppHandle) private readonly handle?: AppHandle,
    @Optional() @Inject(ModulesContainer) private readonly modules?: ModulesContainer,
  ) {
    this.app = AppHandle.ifReal(handle);
  }

  onModuleInit(): void {
    if (this.handle || !this.modules) return;
    const sites = registrationsOf(this.modules).map(({ type }) => firstRuleSite(type));
    throw new RateLimitConfigError(
      `${sites.find(Boolean) ?? 'RateLimitGuard'}: nothing enforces @RateLimit. Add ` +
        "RateLimitModule.forRoot() to the root module's imports.",
    );
  }

  canActivate(context: ExecutionContext): boolean | Promise<boolean> {
    const runtime = this.app?.runtime;
    const plan = runtime?.registry.planOfHandler(context);
    // The guard may be bound both globally and to the class.
    if (!runtime || !plan?.guarded || callOf(context)?.context === context) return true;
    const call = new Call(runtime, plan, context);
    call.transport.keep(context, call);
    if (plan.followsCall) call.follow();
    // Outside HTTP, guards that cannot be counted here may run too, such as a hybrid app's.
    const isGuarded =
      plan.needsLastGuard && (call.transport.kind !== 'http' || runtime.isGuarded(plan.site));
    if (!isGuarded) return decideUpTo(call, Stage.beforeGuards);
    watchVerdict(call);
    return decideAheadOfGuards(call).then(pass);
  }
}

/** Decides the rules that read the user. It runs after all other guards and before any interceptor. */
export const lastGuard: CanActivate = {
  canActivate(context) {
    const call = callOf(context);
    if (!call) return true;
    call.passGuards();
    const suspects = call.earlyReads?.splice(0).filter((read) => read.mayHaveChanged());
    if (!suspects?.length) return decideUpTo(call, Stage.afterGuards);
    return reviseFirstStage(call, suspects).then(() => decideUpTo(call, Stage.afterGuards));
  },
};
