// Drives the counter scripts with no limiter around them.
import type { CounterKind } from '../../../src/core/model/budget.js';
import type { Claim } from '../../../src/core/model/claim.js';
import type { Quota } from '../../../src/core/model/rule.js';
import type { Change } from '../../../src/core/model/store.js';
import { RollingWindow, type Window } from '../../../src/core/model/window.js';
import { Batch, type OperationResult } from '../../../src/redis/counters/batch.js';
import { ServerClock } from '../../../src/redis/counters/server-clock.js';

export const layout = { counter: ({ key, quota }: Claim) => `{${key}}:${quota.budget.id}` };

export interface Step {
  claims: Claim[];
  change?: Change;
  /** The like calls that a decision stands for. */
  calls?: number;
}

export function claimOf(
  key: string,
  kind: CounterKind,
  length: number | Window,
  { max, cost = 1, ...rest }: Partial<Quota>,
): Claim {
  const window = typeof length === 'number' ? new RollingWindow(length) : length;
  const budget = { id: `test:${kind}${window.id}`, kind, window, shadow: false, leased: false };
  const defaults = { capacity: max, need: cost, held: 0, blockMs: 0, onGrid: false };
  return { key, quota: { budget, max, cost, ...defaults, ...rest } as Quota };
}

export function batchOf(steps: Step[]): Batch {
  const batch = new Batch(0);
  for (const { claims, change, calls = 1 } of steps) {
    batch.add({ claims, change, callers: new Array(calls).fill(() => {}), batch });
  }
  return batch;
}

export function ownClock(clock: () => number): ServerClock {
  return new ServerClock({ clock, usesOwnClock: true, clockIsInjected: true });
}

/** Runs the steps as one batch, and gives one result for each. */
export async function run(client: any, clock: () => number, steps: Step[]) {
  const batch = batchOf(steps);
  const { script, keys, args } = batch.request(layout, ownClock(clock));
  const data = await client
    .evalshaBuffer(script.sha, keys.length, ...keys, ...args)
    .catch(() => client.evalBuffer(script.source, keys.length, ...keys, ...args));
  const reply = batch.read(data);
  if (reply instanceof Error) throw reply;
  return reply.results as Exclude<OperationResult, string>[];
}
