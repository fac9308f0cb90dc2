import { type Outcome, outcomeOf, type RateLimitEvent } from './model/events.js';

export type DecisionEvent = Extract<RateLimitEvent, { type: 'decision' }>;

function isSameRule({ rules, keys }: DecisionEvent, a: number, b: number): boolean {
  return rules[a] === rules[b] && keys[a] === keys[b];
}

/**
 * Tells what the rule of `decision.limits[index]` said. A rule with several `limits` counts once:
 * its first limit gives the strictest outcome of them all, and the others give undefined.
 */
export function ruleOutcomeAt(event: DecisionEvent, index: number): Outcome | undefined {
  if (index > 0 && isSameRule(event, index - 1, index)) return undefined;
  const { limits } = event.decision;
  let outcome = outcomeOf(limits[index]!);
  for (let next = index + 1; next < limits.length && isSameRule(event, index, next); next++) {
    if (outcome !== 'refused' && !limits[next]!.allowed) outcome = outcomeOf(limits[next]!);
  }
  return outcome;
}
