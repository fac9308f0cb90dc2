import {
  type CanActivate,
  type ExecutionContext,
  Inject,
  Injectable,
  type OnModuleInit,
  Optional,
} from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { RateLimitConfigError } from '../core/input/errors.js';
import { Call, callOf } from './call/call.js';
import { chargeIfAnsweredByGuard, takeDeposit, watchVerdict } from './call/turned-away.js';
import { registrationsOf } from './internals/container.js';
import { decide } from './rate-limit.interceptor.js';
import { firstRuleSite } from './rules/declarations.js';
import { Stage } from './rules/sources.js';
import { AppHandle } from './wiring/app-handle.js';

const pass = (): boolean => true;

/** Decides the first stage of a call that the app's own guards will see next. */
async function decideAheadOfGuards(call: Call): Promise<void> {
  const rules = call.takeRules(Stage.beforeGuards);
  if (call.plan.mayPostpone) call.postponed = [];
  await decide(call, rules, call.postponed);
  chargeIfAnsweredByGuard(call);
  if (call.stages !== call.plan.stages) await takeDeposit(call);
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
    call?.passGuards();
    return !call || decideUpTo(call, Stage.afterGuards);
  },
};
