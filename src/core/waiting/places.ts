import type { WaitingLine } from './waiting-line.js';

const MAX_WAITERS = 10_000;
/** A search for the longest line reads every line, so its result serves this many newcomers. */
const USES_OF_A_SEARCH = 100;

/** The waiting calls of one rule. */
class RuleLines {
  size = 0;
  readonly lines = new Set<WaitingLine>();
  private found: WaitingLine | undefined;
  private usesLeft = 0;

  longest(): WaitingLine {
    if (this.usesLeft-- > 0 && this.found?.size) return this.found;
    this.usesLeft = USES_OF_A_SEARCH;
    return (this.found = largest(this.lines));
  }
}

function largest<T extends { readonly size: number }>(all: Iterable<T>): T {
  return [...all].reduce((a, b) => (b.size > a.size ? b : a));
}

function ruleOf(line: WaitingLine): string {
  return line.claim.quota.budget.name;
}

/**
 * Shares the places of a process among its rules and keys. One key may fill them all, but it then
 * gives up its last place to each newcomer of a rule or key that has fewer.
 */
export class Places {
  private readonly rules = new Map<string, RuleLines>();
  private taken = 0;

  constructor(private readonly onDepth: (depth: number) => void) {}

  get full(): boolean {
    return this.taken >= MAX_WAITERS;
  }

  /** Call this after a waiter has joined `line`. */
  take(line: WaitingLine): void {
    let rule = this.rules.get(ruleOf(line));
    if (!rule) this.rules.set(ruleOf(line), (rule = new RuleLines()));
    rule.size++;
    rule.lines.add(line);
    this.onDepth(++this.taken);
  }

  /** Call this after a waiter has left `line`. */
  free(line: WaitingLine): void {
    const rule = this.rules.get(ruleOf(line))!;
    if (line.size === 0) rule.lines.delete(line);
    if (--rule.size === 0) this.rules.delete(ruleOf(line));
    this.onDepth(--this.taken);
  }

  /** Finds the line that must give up a place to a newcomer of `line`, if one has more than its share. */
  yieldingTo(line: WaitingLine): WaitingLine | undefined {
    const ownRule = this.rules.get(ruleOf(line));
    const largestRule = largest(this.rules.values());
    if (largestRule.size > (ownRule?.size ?? 0) + 1) return largestRule.longest();
    const longest = ownRule?.longest();
    return longest && longest.size > line.size + 1 ? longest : undefined;
  }
}
