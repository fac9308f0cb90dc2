import type { Type } from '@nestjs/common';
import type { Registration } from '../internals/container.js';
import { controllerPrefixOf } from '../internals/routes.js';

function qualified({ type, module }: Registration): string {
  return `${type.name}@${[module, ...controllerPrefixOf(type)].join(':')}`;
}

/** Names classes for their budgets. Those that share a name are told apart by module and route. */
export class ClassNames {
  private readonly names = new Map<Type, string>();
  private readonly taken = new Set<string>();

  constructor(registrations: readonly Registration[]) {
    const namesakes = new Map<string, Set<Type>>();
    for (const { type } of registrations) {
      namesakes.set(type.name, (namesakes.get(type.name) ?? new Set<Type>()).add(type));
    }
    for (const registration of registrations) {
      const { type } = registration;
      this.of(type, namesakes.get(type.name)!.size > 1 ? qualified(registration) : type.name);
    }
  }

  of(type: Type, wanted = type.name): string {
    let name = this.names.get(type);
    if (name === undefined) this.names.set(type, (name = claimName(wanted, this.taken)));
    return name;
  }
}

/** Takes the name `wanted`, or else the first of `wanted~2`, `wanted~3` and so on that is free. */
export function claimName(wanted: string, taken: Set<string>): string {
  let name = wanted;
  for (let number = 2; taken.has(name); number++) name = `${wanted}~${number}`;
  taken.add(name);
  return name;
}
