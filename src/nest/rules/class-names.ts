import type { Type } from '@nestjs/common';

/** A class and the name of the module that it is registered in. */
export interface Registration {
  readonly type: Type;
  readonly module: string;
}

function qualified({ type, module }: Registration): string {
  const route = ['__version__', 'path'].flatMap((key) => Reflect.getMetadata(key, type) as unknown);
  const parts = route.filter((part) => typeof part === 'string' && part !== '/');
  return `${type.name}@${[module, ...parts].join(':')}`;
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

/** `wanted`, or if that is taken, `wanted~2` and so on. */
export function claimName(wanted: string, taken: Set<string>): string {
  let name = wanted;
  for (let number = 2; taken.has(name); number++) name = `${wanted}~${number}`;
  taken.add(name);
  return name;
}
