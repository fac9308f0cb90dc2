import { type Function as FunctionNode, type Options, parseExpressionAt } from 'acorn';
import type { Method } from '../internals/methods.js';

export interface Parameters {
  /** A name is undefined for a destructured or rest parameter. */
  readonly names: readonly (string | undefined)[];
  readonly count: number;
  /** The method ends in a rest parameter, so it takes any number of arguments. */
  readonly variadic: boolean;
}

const SYNTAX: Options = {
  ecmaVersion: 'latest',
  checkPrivateFields: false,
  allowSuperOutsideMethod: true,
  allowImportExportEverywhere: true,
};

function parse(source: string): FunctionNode['params'] {
  // The text of a method is an expression only inside an object; that of a function, only outside.
  for (const text of [`{${source}}`, source]) {
    try {
      const node = parseExpressionAt(text, 0, SYNTAX);
      const method = node.type === 'ObjectExpression' ? node.properties[0] : undefined;
      return ((method?.type === 'Property' ? method.value : node) as FunctionNode).params ?? [];
    } catch {
      continue;
    }
  }
  return [];
}

/**
 * Reads a method's parameters from its source text. `declaredCount` is the compiler's count, which
 * survives a decorator that wraps the method.
 */
export function parametersOf(method: Method, declaredCount: number | undefined): Parameters {
  const nodes = parse(Function.prototype.toString.call(method));
  const names = nodes.map((node) => {
    const target = node.type === 'AssignmentPattern' ? node.left : node;
    return target.type === 'Identifier' ? target.name : undefined;
  });
  const count = Math.max(names.length, declaredCount ?? 0);
  return { names, count, variadic: nodes.at(-1)?.type === 'RestElement' && count === names.length };
}
