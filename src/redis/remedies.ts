import type { RedisContext } from './link.js';

const BAD_LOGIN = /WRONGPASS|NOAUTH|invalid (username-)?password|ERR AUTH|Client sent AUTH/i;
const BAD_PERMISSION = /NOPERM|\bACL\b|user executing the script|unknown command|^DENIED/i;
const COMMANDS = '+@scripting +@read +@write +@connection -@dangerous +select +time +info';
const CLUSTER_COMMANDS = '+cluster|slots +cluster|info +asking';

/** What to do about an error of Redis. Undefined if it may pass by itself. */
export function remedyFor(
  reason: string,
  { connection, options }: RedisContext,
): string | undefined {
  if (BAD_LOGIN.test(reason)) return 'Check the user name and password in the redis option.';
  if (BAD_PERMISSION.test(reason)) {
    const commands = connection.cluster ? `${COMMANDS} ${CLUSTER_COMMANDS}` : COMMANDS;
    const keys = `~${connection.keyPrefix}${options.prefix}:*`;
    return `Give this Redis user the permissions "${keys} ${commands}".`;
  }
  if (reason.includes('DB index')) return 'Check the database number in the redis option.';
  if (!connection.cluster && reason.startsWith('MOVED')) {
    return 'This server is part of a Cluster. Pass an ioredis Cluster as the redis option.';
  }
  return undefined;
}
