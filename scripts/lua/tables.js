/** A table that exists once, and whose fields become variables. */
class Record {
  fields = new Set();

  constructor(name) {
    this.name = name;
  }

  variableOf(field) {
    this.fields.add(field);
    return `${this.name}_${field}`;
  }

  /** Gives the statement that empties all fields but these, as a new table would. */
  clear(kept) {
    const others = [...this.fields].filter((field) => !kept.includes(field));
    return others.map((field) => `${this.variableOf(field)} = nil;`).join(' ');
  }
}

/**
 * The tables that a script for one claim and one algorithm does without. They are known by their
 * names: a variable or field called `claim`, `counter` or `algorithm` is that one table, and so is
 * any element of `claims` or `algorithms`.
 */
export class Tables {
  #claim = new Record('claim');
  #counter = new Record('counter');
  #algorithm = { functions: new Map() };
  #byName = new Map([
    ['claim', this.#claim],
    ['counter', this.#counter],
    ['algorithm', this.#algorithm],
    ['claims', { element: this.#claim }],
    ['algorithms', { element: this.#algorithm }],
  ]);

  /**
   * Gives the table or the algorithm's function that an expression names, null for a function that
   * the algorithm lacks, and undefined for anything else.
   */
  resolve(node) {
    if (node.type === 'Identifier') return this.#byName.get(node.name);
    const base = node.type !== 'CallExpression' && node.base && this.resolve(node.base);
    if (!base) return undefined;
    if (base.functions) return base.functions.get(node.identifier.name) ?? null;
    return base.element ?? this.#byName.get(node.identifier.name);
  }

  /** Gives the variable that stands for a field such as `counter.used`, if it is one. */
  variableOf({ base, identifier }) {
    return this.resolve(base)?.variableOf(identifier.name);
  }

  /** Whether this is `#claims`, which is 1. */
  isLength({ operator, argument }) {
    return operator === '#' && this.resolve(argument)?.element !== undefined;
  }

  declaration() {
    const records = [this.#claim, this.#counter];
    const variables = records.flatMap((record) =>
      [...record.fields].map((field) => record.variableOf(field)),
    );
    return `local ${variables.join(', ')};`;
  }
}
