import type { Claim } from '../../core/model/claim.js';
import { NoAnswer, type RemoteStore } from '../../core/model/remote-store.js';
import type { Change } from '../../core/model/store.js';
import { readHash } from '../catalog/hashes.js';
import { Batch } from '../counters/batch.js';
import { files } from '../lua.generated.js';
import type { RedisContext } from '../redis-context.js';
import { scriptOf } from '../scripts.js';
import { chargesOf, type OldCounter, type OldState, parseOldState } from './old-counter.js';

const TAKE_COUNTER = scriptOf(files['catalog/take-old-counter.lua']);
/** This keeps the one script call for a key short. */
const SPELLINGS_AT_ONCE = 8;

interface Taken {
  readonly old: OldCounter;
  readonly state: OldState;
}

/**
 * Adds the units of several spellings to their one new counter, which gets the longest block.
 * Repeating this changes nothing, so it may be cut off at any point.
 */
export async function carryCounters(
  context: RedisContext,
  store: RemoteStore,
  spellings: readonly OldCounter[],
): Promise<void> {
  const { rule, newKey } = spellings[0]!;
  const record = `${context.layout.counter({ key: newKey, quota: rule.quota(1, 0) })}:carried`;
  for (let due = spellings; due.length > 0;) {
    const carried = await readHash(context, record);
    due = due.filter(({ oldKey }) => !carried.has(oldKey));
    const taken = await take(context, due.slice(0, SPELLINGS_AT_ONCE));
    const changes = taken.length > 0 ? await changesFor(store, taken) : [];
    const isDone =
      changes.length === 0 || (await applyOnce(context, changes, taken, record, carried.size));
    if (isDone) due = due.slice(SPELLINGS_AT_ONCE);
  }
}

async function take(context: RedisContext, counters: readonly OldCounter[]): Promise<Taken[]> {
  const taken = counters.map(async (old) => {
    const keys = [old.redisKey, `${old.redisKey}:migrated`];
    const reply = await context.run(TAKE_COUNTER, keys, [old.rule.budget.kind]);
    const state = parseOldState(reply as string[]);
    return state ? [{ old, state }] : [];
  });
  return (await Promise.all(taken)).flat();
}

async function changesFor(
  store: RemoteStore,
  taken: readonly Taken[],
): Promise<{ claim: Claim; change: Change }[]> {
  const [{ old, state }] = taken as [Taken];
  const target = { key: old.newKey, quota: old.rule.quota(state.max, 0) };
  const answer = await store.apply(target, { verb: 'peek' });
  if (answer instanceof NoAnswer) throw new Error('Redis is not answering.');
  const { storeTime, blockedMs } = answer[0]!;
  const charges = taken
    .flatMap((each) => chargesOf(each.old, each.state, storeTime))
    .sort((a, b) => b.change.ageMs - a.change.ageMs);
  const ms = Math.max(...taken.map((each) => each.state.blockedUntil)) - storeTime;
  return ms > blockedMs ? [...charges, { claim: target, change: { verb: 'block', ms } }] : charges;
}

/** Gives false if another process has added to the `record` since it had `recordSize` fields. */
async function applyOnce(
  context: RedisContext,
  changes: readonly { claim: Claim; change: Change }[],
  taken: readonly Taken[],
  record: string,
  recordSize: number,
): Promise<boolean> {
  const batch = new Batch(0);
  for (const { claim, change } of changes)
    batch.add({ claims: [claim], change, callers: [() => {}], batch });
  const { script, keys, args } = batch.request(context.layout, context.clock);
  const lifeMs = Math.max(...taken.map(({ state }) => state.lifeMs));
  const spellings = taken.map(({ old }) => old.oldKey);
  const reply = await context.run(
    scriptOf(files['catalog/carry-once.lua'] + script.source),
    [record, ...keys],
    [...[recordSize, lifeMs, spellings.length].map(String), ...spellings, ...args],
  );
  return reply !== 0;
}
