// Rewrites a counter script for batches in which every operation has one claim.
//
// Redis builds a script's functions on every call, and looks up each field of a table by its name.
// Together that is a third of a decision. So the rewritten script has the same statements with every
// call of a local function replaced by its body, and with `claim.x` and `counter.x` as variables.
// The source needs only to keep to the names in `Tables`, and to avoid recursion and `break`.
import luaparse from 'luaparse';
import { Tables } from './tables.js';

/** A scope maps a name of the source to its name in the output, or to a function to inline. */
const childOf = (scope) => Object.create(scope);
const isFunction = (value) => value?.type === 'inlined';

class Flattener {
  tables = new Tables();
  lines = [];
  names = 0;
  /** Within an inlined body: the variables that take its results, and how deep in loops it is. */
  frame = undefined;

  /** Every variable gets a name of its own, so that a body means the same wherever it is put. */
  fresh(name) {
    return `${name}_${++this.names}`;
  }

  declare(identifier, scope) {
    return identifier.name ? (scope[identifier.name] = this.fresh(identifier.name)) : '...';
  }

  /** Gives the lines that `work` emits, instead of emitting them. */
  capture(work) {
    const outer = this.lines;
    const inner = (this.lines = []);
    work();
    this.lines = outer;
    return inner;
  }

  block(statements, scope) {
    for (const node of statements) {
      if (!this[node.type])
        throw new Error(`Line ${node.loc.start.line}: cannot flatten a ${node.type}.`);
      this[node.type](node, scope);
    }
  }

  /** What an expression stands for at build time: a flattened table, a function, or null for nil. */
  known(node, scope) {
    const table = this.tables.resolve(node);
    if (table !== undefined) return table;
    return isFunction(scope[node.name]) || scope[node.name] === null ? scope[node.name] : undefined;
  }

  LocalStatement({ variables, init }, scope) {
    // Tables and functions that are known here need no variable.
    const known = variables.map((_, i) => (init[i] ? this.known(init[i], scope) : undefined));
    const values = this.list(
      init.map((node, i) => this.fill(variables[i], node, scope)),
      scope,
      variables.length,
    );
    const pairs = variables.flatMap((variable, i) => {
      const isVariable = known[i] === undefined && !this.tables.resolve(variable);
      if (!isVariable) scope[variable.name] = known[i];
      return isVariable ? [[this.declare(variable, scope), values[i]]] : [];
    });
    this.assign('local ', pairs);
  }

  AssignmentStatement({ variables, init }, scope) {
    const values = this.list(
      init.map((node, i) => this.fill(variables[i], node, scope)),
      scope,
      variables.length,
    );
    const pairs = variables.flatMap((variable, i) =>
      this.tables.resolve(variable) ? [] : [[this.value(variable, scope), values[i]]],
    );
    this.assign('', pairs);
  }

  assign(keyword, pairs) {
    const values = pairs.flatMap(([, value]) => value ?? []);
    const targets = keyword + pairs.map(([target]) => target).join(', ');
    if (pairs.length > 0)
      this.lines.push(values.length > 0 ? `${targets} = ${values.join(', ')};` : `${targets};`);
  }

  /** Turns the constructor of a flattened table into assignments. It gives what is left of `node`. */
  fill(target, node, scope) {
    const table = target && this.tables.resolve(target);
    if (!table || node.type !== 'TableConstructorExpression') return node;
    if (table.fields) this.lines.push(() => table.clear(node.fields.map(({ key }) => key.name)));
    for (const { key, value } of node.fields) {
      const field = { type: 'MemberExpression', base: target, identifier: key };
      if (table.functions) table.functions.set(key.name, scope[value.name]);
      else this.AssignmentStatement({ variables: [field], init: [value] }, scope);
    }
    return { type: 'NilLiteral', raw: 'nil' };
  }

  FunctionDeclaration(node, scope) {
    const inlined = { type: 'inlined', node, scope };
    if (node.isLocal) scope[node.identifier.name] = inlined;
    else
      this.tables
        .resolve(node.identifier.base)
        .functions.set(node.identifier.identifier.name, inlined);
  }

  CallStatement({ expression }, scope) {
    const callee = this.known(expression.base, scope);
    if (isFunction(callee)) this.inline(expression, scope, 0);
    // A function that this algorithm lacks is called only in a branch that is never taken.
    else if (callee !== null) this.lines.push(`${this.value(expression, scope)};`);
  }

  IfStatement({ clauses: [{ condition, body }, ...rest] }, scope) {
    if (!condition) return this.block(body, childOf(scope));
    this.lines.push(`if ${this.value(condition, scope)} then`);
    this.block(body, childOf(scope));
    if (rest.length > 0) {
      this.lines.push('else');
      this.IfStatement({ clauses: rest }, scope);
    }
    this.lines.push('end');
  }

  WhileStatement({ condition, body }, scope) {
    if (this.hasInlinedCall(condition, scope))
      throw new Error('A loop condition calls a local function.');
    this.loop(`while ${this.value(condition, scope)}`, body, childOf(scope));
  }

  ForNumericStatement({ variable, start, end, step, body }, scope) {
    const bounds = this.list([start, end, step].filter(Boolean), scope).join(', ');
    const inner = childOf(scope);
    const name = this.declare(variable, inner);
    if (bounds !== '1, 1') return this.loop(`for ${name} = ${bounds}`, body, inner);
    this.lines.push(`do local ${name} = 1;`);
    this.block(body, inner);
    this.lines.push('end');
  }

  ForGenericStatement({ variables, iterators, body }, scope) {
    const values = this.list(iterators, scope).join(', ');
    const inner = childOf(scope);
    this.loop(
      `for ${variables.map((each) => this.declare(each, inner))} in ${values}`,
      body,
      inner,
    );
  }

  /** Lua 5.1 has no goto, so a return from within loops leaves them one by one. */
  loop(head, body, scope) {
    const { frame } = this;
    this.lines.push(`${head} do`);
    if (frame) frame.depth++;
    this.block(body, scope);
    this.lines.push('end');
    if (frame) frame.depth--;
    if (frame?.returned) this.lines.push(`if ${frame.returned} then break end`);
  }

  ReturnStatement({ arguments: nodes }, scope) {
    const { frame } = this;
    const values = this.list(nodes, scope, frame?.results.length);
    if (!frame) return void this.lines.push(`return ${values.join(', ')}`);
    if (values.length > 0)
      this.lines.push(`${frame.results.join(', ') || 'local _'} = ${values.join(', ')};`);
    if (frame.depth > 0) this.lines.push(`${(frame.returned ??= this.fresh('returned'))} = true;`);
    this.lines.push('break');
  }

  /** Emits the body of a called function, and gives the variables that hold its first results. */
  inline(call, scope, count) {
    const { node, scope: home } = this.known(call.base, scope);
    const results = Array.from({ length: count }, () => this.fresh('result'));
    const frame = { results, depth: 0, returned: undefined };
    this.assign(
      'local ',
      results.map((name) => [name]),
    );
    this.lines.push('repeat', () => (frame.returned ? `local ${frame.returned};` : ''));
    const values = this.list(call.arguments, scope, node.parameters.length);
    const inner = childOf(home);
    const pairs = node.parameters.flatMap((parameter, i) =>
      this.tables.resolve(parameter) ? [] : [[this.declare(parameter, inner), values[i]]],
    );
    this.assign('local ', pairs);
    this.within(frame, () => this.block(node.body, inner));
    this.lines.push('until true');
    return results;
  }

  within(frame, work) {
    const outer = this.frame;
    this.frame = frame;
    work();
    this.frame = outer;
  }

  hasInlinedCall(node, scope) {
    return this.capture(() => this.value(node, scope)).length > 0;
  }

  /** Gives the values of expressions, in order. An inlined call at the end fills up to `count`. */
  list(nodes, scope, count = nodes.length) {
    return nodes.flatMap((node, i) => {
      const callee = node.type === 'CallExpression' && this.known(node.base, scope);
      if (isFunction(callee) && i === nodes.length - 1)
        return this.inline(node, scope, Math.max(1, count - i));
      const value = this.value(node, scope);
      const isOvertaken = nodes.slice(i + 1).some((later) => this.hasInlinedCall(later, scope));
      return isOvertaken ? this.temporary(value) : value;
    });
  }

  temporary(value) {
    const name = this.fresh('value');
    this.lines.push(`local ${name} = ${value};`);
    return name;
  }

  /** Gives the text of an expression, after emitting the bodies of the functions that it calls. */
  value(node, scope) {
    const known = this.known(node, scope);
    if (known !== undefined) return known === null ? 'nil' : 'true';
    const valueOf = (child) => this.value(child, scope);
    switch (node.type) {
      case 'Identifier':
        return scope[node.name] ?? node.name;
      case 'MemberExpression':
        return this.tables.variableOf(node) ?? `${valueOf(node.base)}.${node.identifier.name}`;
      case 'IndexExpression':
        return `${this.list([node.base, node.index], scope).join('[')}]`;
      case 'UnaryExpression':
        return this.tables.isLength(node) ? '1' : `(${node.operator} ${valueOf(node.argument)})`;
      case 'BinaryExpression':
        return `(${this.list([node.left, node.right], scope).join(` ${node.operator} `)})`;
      case 'LogicalExpression':
        return this.logical(node, scope);
      case 'CallExpression':
        if (isFunction(this.known(node.base, scope))) return this.inline(node, scope, 1)[0];
        return `${valueOf(node.base)}(${this.list(node.arguments, scope).join(', ')})`;
      case 'TableConstructorExpression':
        return `{ ${node.fields.map(({ key, value }) => (key ? `${key.name} = ` : '') + valueOf(value))} }`;
      case 'FunctionDeclaration':
        return this.closure(node, childOf(scope));
      default:
        if (node.raw === undefined) throw new Error(`Cannot flatten a ${node.type}.`);
        return node.raw;
    }
  }

  logical({ operator, left, right }, scope) {
    const first = this.value(left, scope);
    if (!this.hasInlinedCall(right, scope))
      return `(${first} ${operator} ${this.value(right, scope)})`;
    const result = this.temporary(first);
    this.lines.push(`if ${operator === 'or' ? 'not ' : ''}${result} then`);
    const second = this.value(right, scope);
    this.lines.push(`${result} = ${second};`, 'end');
    return result;
  }

  /** A function without a name stays a function. */
  closure({ parameters, body }, scope) {
    const names = parameters.map((each) => this.declare(each, scope));
    const lines = this.capture(() => this.within(undefined, () => this.block(body, scope)));
    return `function(${names})\n${lines.join('\n')}\nend`;
  }
}

/** `source` is an entry file with its includes and one algorithm in place. */
export function flatten(source) {
  const flattener = new Flattener();
  flattener.block(luaparse.parse(source, { locations: true }).body, Object.create(null));
  // Some lines can be written only when the whole script has been read.
  const lines = flattener.lines.map((line) => (typeof line === 'function' ? line() : line));
  return [flattener.tables.declaration(), ...lines].filter(Boolean).join('\n');
}
