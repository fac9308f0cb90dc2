import type { ExecutionContext, Type } from '@nestjs/common';

// Nest gives an event to all the handlers of its pattern, also when only one of them refused it.

/** Names the event handlers that share a pattern, by class and method. */
const names = new WeakMap<Type, Map<string, string>>();

/** `name` must differ from those of the pattern's other handlers, and be the same in every process. */
export function nameSharedHandler(type: Type, method: string, name: string): void {
  names.getOrInsert(type, new Map()).set(method, name);
}

/** Undefined for a handler that has its patterns to itself. */
export function sharedNameOf(context: ExecutionContext, method: string): string | undefined {
  return names.get(context.getClass())?.get(method);
}
