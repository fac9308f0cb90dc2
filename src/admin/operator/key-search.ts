import { NotFoundException } from '@nestjs/common';
import type { Runtime } from '../../nest/runtime.js';
import type { KeyState, Lookup } from '../api.js';
import { type Caller, haveSameSource, type KeyForm, keyFormsOf } from './key-forms.js';
import type { KeyStates } from './key-states.js';
import type { KnownRule } from './rule-views.js';
import type { ShownKeys } from './shown-keys.js';

/** This bounds the work of one look-up, in an app with thousands of rules. */
const MAX_RULES_SEARCHED = 200;
const MAX_RECORDED_SHOWN = 40;
/** Rules that have not seen the key are shown so that it can be blocked there, but they add noise. */
const MAX_UNRECORDED_SHOWN = 6;

/** How close a rule is to another: it runs on the same calls, reads the same key, or neither. */
const Distance = { sameCalls: 0, sameSource: 1, unrelated: 2 };

interface Finding extends KeyForm {
  readonly state: KeyState;
}

function distanceFrom(origin: KnownRule): (rule: KnownRule) => number {
  const sites = new Set(origin.uses.map(({ site }) => site));
  return (rule) => {
    if (!haveSameSource(origin, rule)) return Distance.unrelated;
    return rule.uses.some(({ site }) => sites.has(site)) ? Distance.sameCalls : Distance.sameSource;
  };
}

function closestFirst<T>(items: readonly T[], distanceOf: (item: T) => number): T[] {
  const measured = items.map((item) => ({ item, distance: distanceOf(item) }));
  return measured.sort((a, b) => a.distance - b.distance).map(({ item }) => item);
}

function refuses({ allowed, shadow }: KeyState): boolean {
  return !allowed && !shadow;
}

/** When the operator names no rule, the first row that passes one of these tests is selected. */
const PREFERENCES: readonly ((state: KeyState) => boolean)[] = [
  (state) => state.recorded && refuses(state),
  ({ recorded, shadow }) => recorded && !shadow,
  ({ recorded }) => recorded,
  // Only an address fits a rule that counts by address, while any text fits the other rules.
  ({ source }) => source === 'ip',
  ({ shadow }) => !shadow,
  () => true,
];

function mostTelling(findings: readonly Finding[]): Finding | undefined {
  const likely = findings.filter(({ guessed, state }) => state.recorded || !guessed);
  return closestFirst(likely, ({ state }) => PREFERENCES.findIndex((holds) => holds(state)))[0];
}

/** Tells whether a rule with a key of several parts may count this caller. */
function mayHaveCaller({ keyParts }: KnownRule, { origin }: Caller): boolean {
  const parts = keyParts?.filter(({ kind }) => kind !== 'fixed') ?? [];
  const labels = origin?.rule.keyParts?.map(({ label }) => label);
  return parts.length > 1 && (!labels || parts.some(({ label }) => labels.includes(label)));
}

/** Picks the rules that would count the caller's next call, though they hold nothing on it now. */
function unrecorded(first: Finding, findings: readonly Finding[], anySource: boolean): Finding[] {
  const distanceOf = distanceFrom(first.rule);
  const candidates = findings.filter(
    ({ rule, guessed, state }) =>
      rule !== first.rule &&
      !guessed &&
      !state.recorded &&
      (anySource || distanceOf(rule) < Distance.unrelated),
  );
  return closestFirst(candidates, ({ rule }) => distanceOf(rule)).slice(0, MAX_UNRECORDED_SHOWN);
}

/** Finds one caller's state under every rule that has its key. */
export class KeySearch {
  constructor(
    private readonly runtime: Runtime,
    private readonly states: KeyStates,
    private readonly shownKeys: ShownKeys,
  ) {}

  /** The rows whose ids are in `keep` are in the answer even if nothing is recorded for them. */
  async lookUp(rules: KnownRule[], caller: Caller, keep: ReadonlySet<unknown>): Promise<Lookup> {
    const { ruleKeys, unsearched } = this.keysToRead(rules, caller);
    const states = await this.states.read(ruleKeys);
    const findings = ruleKeys.map((ruleKey, i) => ({ ...ruleKey, state: states[i]! }));
    const first = caller.origin ? findings[0] : mostTelling(findings);
    if (!first) {
      throw new NotFoundException('No rule has a key of this form. Choose the rule to look under.');
    }
    const rest = findings.filter((finding) => finding !== first);
    const recorded = rest.filter(({ state }) => state.recorded || keep.has(state.id));
    const refusingFirst = closestFirst(recorded, ({ state }) => (refuses(state) ? 0 : 1));
    const shown = refusingFirst.slice(0, MAX_RECORDED_SHOWN);
    const foundNothing = !caller.origin && !first.state.recorded;
    const all = new Set([...shown, ...unrecorded(first, rest, foundNothing)]);
    const others = [...all].map(({ state }) => state);
    await this.shownKeys.share([first.state, ...others]);
    return { ...first.state, others, unsearched: unsearched + recorded.length - shown.length };
  }

  private keysToRead(
    rules: readonly KnownRule[],
    caller: Caller,
  ): { ruleKeys: KeyForm[]; unsearched: number } {
    const { origin } = caller;
    const ordered = origin ? closestFirst(rules, distanceFrom(origin.rule)) : rules;
    const ruleKeys: KeyForm[] = origin ? [{ ...origin, guessed: false }] : [];
    let unsearched = Math.max(0, rules.length - MAX_RULES_SEARCHED);
    for (const rule of ordered.slice(0, MAX_RULES_SEARCHED)) {
      if (rule === origin?.rule) continue;
      const forms = keyFormsOf(this.runtime, rule, caller);
      ruleKeys.push(...forms);
      if (forms.length === 0 && mayHaveCaller(rule, caller)) unsearched++;
    }
    return { ruleKeys, unsearched };
  }
}
