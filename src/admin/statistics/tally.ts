/** Counts by name in bounded memory. Past its capacity it forgets the smallest counts. */
export class Tally {
  private counts = new Map<string, number>();

  constructor(readonly capacity: number) {}

  add(member: string, count: number): void {
    this.counts.set(member, (this.counts.get(member) ?? 0) + count);
    // The slack gives a newcomer time to rise, and spreads the cost of sorting.
    if (this.counts.size > 2 * this.capacity) this.counts = new Map(this.top());
  }

  /** Gives at most `capacity` members, the largest count first. */
  top(): [member: string, count: number][] {
    return [...this.counts].sort((a, b) => b[1] - a[1]).slice(0, this.capacity);
  }
}
