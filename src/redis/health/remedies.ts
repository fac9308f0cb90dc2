import type { RedisParts } from '../redis-parts.js';
import { NO_HASH_TAGS } from './server-probes.js';

const BAD_LOGIN = /WRONGPASS|NOAUTH|invalid (username-)?password|ERR AUTH|Client sent AUTH/i;
const BAD_PERMISSION = /NOPERM|\bACL\b|user executing the script|unknown command|^DENIED/i;
const COMMANDS = '+@scripting +@read +@write +@connection -@dangerous +select +time +info';
const CLUSTER_COMMANDS = '+cluster|slots +cluster|info +asking';

/** Says what is wrong and what to do about it. It gives undefined if the error may pass by itself. */
export function adviceFor(reason: string, parts: RedisParts): string | undefined {
  if (reason === NO_HASH_TAGS) {
    return (
      `The limits cannot be exact, because ${NO_HASH_TAGS}. For twemproxy, set hash_tag: "{}" on ` +
      'the pool. For Envoy, set enable_hashtagging: true.'
    );
  }
  const remedy = remedyFor(reason, parts);
  return remedy && `Redis answered "${reason}". ${remedy}`;
}

function remedyFor(reason: string, { connection, layout }: RedisParts): string | undefined {
  const { isCluster } = connection.source;
  if (BAD_LOGIN.test(reason)) return 'Check the user name and password in the redis option.';
  if (BAD_PERMISSION.test(reason)) {
    const commands = isCluster ? `${COMMANDS} ${CLUSTER_COMMANDS}` : COMMANDS;
    return `Give this Redis user the permissions "~${layout.prefix}:* ${commands}".`;
  }
  if (/DB index|SELECT is not allowed/.test(reason)) {
    return 'Check the database number in the redis option.';
  }
  if (reason.includes('unsupported struct')) {
    return "This server's Lua packs numbers differently from Redis's. Use Redis or Valkey.";
  }
  if (!isCluster && reason.startsWith('MOVED')) {
    return 'This server is part of a Cluster. Pass an ioredis Cluster as the redis option.';
  }
  return undefined;
}
