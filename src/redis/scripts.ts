import { hash } from 'node:crypto';

export interface Script {
  readonly source: string;
  readonly sha: string;
  /** Its reply is a Buffer instead of text, except on ioredis-mock. */
  readonly repliesInBytes?: boolean;
}

export function scriptOf(source: string): Script {
  return { source, sha: hash('sha1', source) };
}
