import type { ContextType, ExecutionContext } from '@nestjs/common';
import { GuardsConsumer } from '@nestjs/core/guards/guards-consumer.js';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import { PipesConsumer } from '@nestjs/core/pipes/pipes-consumer.js';
import type { Method } from './methods.js';

// Off HTTP, Nest has no public way to do these two things. Each hook is installed only when a
// handler needs it, holds no app's state, and leaves all calls but ours as they are.

/** The hidden argument by which a handler's wrapper finds its call. */
export class CallToken {
  constructor(readonly context: ExecutionContext) {}
}

const hooks = new WeakSet<Method>();

function hook(prototype: object, name: string, wrap: (original: Method) => Method): void {
  const original = Reflect.get(prototype, name) as Method;
  if (hooks.has(original)) return;
  const wrapped = wrap(original);
  hooks.add(wrapped);
  Reflect.set(prototype, name, wrapped);
}

/** A pipe that is bound to all arguments would reject a link, or copy it. */
export function hideLinksFromPipes(): void {
  hook(
    PipesConsumer.prototype,
    'apply',
    (apply) =>
      function (...args) {
        return args[0] instanceof CallToken ? Promise.resolve(args[0]) : apply.apply(this, args);
      },
  );
}

/** Tells a call that a guard has turned it away, which on HTTP its response does. */
export function reportGuardVerdicts(
  report: (host: ExecutionContext, error: unknown) => void,
): void {
  hook(
    GuardsConsumer.prototype,
    'tryActivate',
    (tryActivate) =>
      function (...args) {
        const verdict = tryActivate.apply(this, args) as Promise<boolean>;
        const [, callArgs, , , type] = args;
        if (type === 'http') return verdict;
        const turnAway = (error?: unknown): void => {
          const host = new ExecutionContextHost(callArgs as unknown[]);
          host.setType(type as ContextType);
          report(host, error);
        };
        verdict.then((passed) => passed || turnAway(), turnAway);
        return verdict;
      },
  );
}
