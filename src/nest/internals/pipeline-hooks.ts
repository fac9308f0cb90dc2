import { type ExecutionContext, ForbiddenException, type Type } from '@nestjs/common';
import { GuardsConsumer } from '@nestjs/core/guards/guards-consumer.js';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import { InterceptorsContextCreator } from '@nestjs/core/interceptors/interceptors-context-creator.js';
import { PipesConsumer } from '@nestjs/core/pipes/pipes-consumer.js';
import { RouterExecutionContext } from '@nestjs/core/router/router-execution-context.js';
import { requireInternal, requireMethods } from './check.js';
import { type Method, patch } from './methods.js';

// Nest has no public way to do what these hooks do. Each is installed only when a handler needs it,
// holds no app's state, and leaves the calls of other handlers as they are.

/** The hidden argument by which a handler's entry finds its call outside HTTP. */
export class CallToken {
  constructor(readonly context: ExecutionContext) {}
}

/** Makes a context for a call that Nest gives none for. */
export function createContext(
  kind: string,
  args: unknown[],
  type: Type,
  handler: Method,
): ExecutionContext {
  const context = new ExecutionContextHost(args, type, handler);
  context.setType(kind);
  return context;
}

/** Keeps tokens from the pipes that are bound to all arguments, which would reject or copy them. */
export function hideTokensFromPipes(): void {
  patch(
    PipesConsumer.prototype,
    'apply',
    (apply) =>
      function (...args) {
        return args[0] instanceof CallToken ? Promise.resolve(args[0]) : apply.apply(this, args);
      },
  );
}

const TURNED_AWAY = Symbol('RateLimitTurnedAway');

/** The guards wait for this listener. What it throws replaces their own error. */
type TurnedAwayListener = (error: unknown) => Promise<void>;
type WatchedArguments = unknown[] & { [TURNED_AWAY]?: TurnedAwayListener };

/** Calls `listener` if a guard throws or says no to this call. It needs `watchGuards`. */
export function onTurnedAway(context: ExecutionContext, listener: TurnedAwayListener): void {
  context.getArgs<WatchedArguments>()[TURNED_AWAY] = listener;
}

async function reportVerdict(verdict: Promise<boolean>, args: WatchedArguments): Promise<boolean> {
  let passed: boolean;
  try {
    passed = await verdict;
  } catch (error) {
    await args[TURNED_AWAY]?.(error);
    throw error;
  }
  if (!passed) await args[TURNED_AWAY]?.(new ForbiddenException());
  return passed;
}

/** Makes `onTurnedAway` work. */
export function watchGuards(): void {
  patch(
    GuardsConsumer.prototype,
    'tryActivate',
    (tryActivate) =>
      function (...parameters) {
        const verdict = tryActivate.apply(this, parameters) as Promise<boolean>;
        const args = parameters[1] as WatchedArguments;
        // On HTTP our guard is the first, so it has already set its listener if it wants one.
        const isUnwatched = parameters[4] === 'http' && !args[TURNED_AWAY];
        return isUnwatched ? verdict : reportVerdict(verdict, args);
      },
  );
}

const outermost = new WeakSet<object>();

/** Runs this interceptor outside the global and class interceptors, wherever it is bound. */
export function keepOutermost(interceptor: object): void {
  outermost.add(interceptor);
  patch(
    InterceptorsContextCreator.prototype,
    'create',
    (create) =>
      function (...args) {
        const all = create.apply(this, args) as object[];
        const ours = all.find((each) => outermost.has(each));
        return ours ? [ours, ...all.filter((each) => each !== ours)] : all;
      },
  );
}

/** Gives the function that Nest is to call for the method `name`, in the place of `handler`. */
export type HandlerChooser = (instance: object, name: string, handler: Method) => Method;

/** Hooks a class whose `create` takes an instance, its handler and, at `nameIndex`, the name. */
export function chooseHandlers(creator: Type, nameIndex: number, choose: HandlerChooser): void {
  requireMethods(creator.name, creator.prototype, 'create');
  patch(
    creator.prototype as object,
    'create',
    (create) =>
      function (...args) {
        const [instance, handler, name] = [args[0], args[1], args[nameIndex]];
        const isKnown = typeof handler === 'function' && typeof name === 'string';
        requireInternal(isKnown, `parameters of ${creator.name}.create`);
        args[1] = choose(instance as object, name as string, handler as Method);
        return create.apply(this, args);
      },
  );
}

/** Lets `choose` replace the function that Nest has taken from a controller for one of its routes. */
export function chooseRouteHandlers(choose: HandlerChooser): void {
  chooseHandlers(RouterExecutionContext, 2, choose);
}

/** Stops the boot unless Nest still has the methods that are hooked, and calls guards as we expect. */
export async function checkPipelineHooks(): Promise<void> {
  requireMethods('ExecutionContextHost', ExecutionContextHost.prototype, 'setType');
  requireMethods('PipesConsumer', PipesConsumer.prototype, 'apply');
  requireMethods('InterceptorsContextCreator', InterceptorsContextCreator.prototype, 'create');
  requireMethods('RouterExecutionContext', RouterExecutionContext.prototype, 'create');
  requireMethods('GuardsConsumer', GuardsConsumer.prototype, 'tryActivate');
  const args: unknown[] = [];
  let seen: ExecutionContext | undefined;
  const guard = { canActivate: (context: ExecutionContext) => Boolean((seen = context)) };
  const verdict = new GuardsConsumer().tryActivate([guard], args, {}, () => {}, 'http');
  const isFirst = seen?.getArgs() === args && seen.getType() === 'http';
  requireInternal((await verdict) && isFirst, 'GuardsConsumer.tryActivate');
}
