import { hash } from 'node:crypto';
import type { CounterKind } from '../core/model/budget.js';
import { files } from './lua.generated.js';

export interface Script {
  readonly source: string;
  readonly sha: string;
  /** Its reply is a Buffer instead of text, except on ioredis-mock. */
  readonly repliesInBytes?: boolean;
}

export function scriptOf(source: string): Script {
  return { source, sha: hash('sha1', source) };
}

export const SELF_TEST = scriptOf(files['self-test.lua']);
/** Also tries the scan that loads overrides. Redis cannot know the digest, so EVAL is tried too. */
export const BOOT_TEST: Script = {
  source: `redis.call('HSCAN', KEYS[1], '0')\n${SELF_TEST.source}`,
  sha: '0'.repeat(SELF_TEST.sha.length),
};
/** As a script, TIME goes to the shard of a key instead of to any. */
export const READ_TIME = scriptOf("return redis.call('TIME')");
export const WRITE_OVERRIDE = scriptOf(files['overrides.lua']);

/** A bit for each algorithm, to tell which ones a batch uses. */
export const KIND_BITS: Record<CounterKind, number> = { s: 1, t: 2, f: 4 };

/** By the sum of their `KIND_BITS`. Redis rebuilds a script's functions on every call. */
export const DRIVERS = Array.from({ length: 2 ** Object.keys(KIND_BITS).length }, (_, kinds) => {
  const only = (kind: CounterKind, source: string): string =>
    kinds & KIND_BITS[kind] ? source : '';
  const source = [
    files['prelude.lua'],
    only('s', files['sliding-shortcut.lua']),
    files['step.lua'],
    only('s', files['sliding-window.lua']),
    only('t', files['token-bucket.lua']),
    only('f', files['fixed-window.lua']),
    files['judges.lua'],
    files['driver.lua'],
  ].join('\n');
  return { ...scriptOf(source), repliesInBytes: true };
});
