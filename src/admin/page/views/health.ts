import type { OutageCause, StoreHealth } from '../../api.js';
import type { RequestError } from '../client.js';
import type { Tone } from './elements.js';
import { formatInstant } from './format.js';

export interface Health {
  readonly tone: Tone;
  readonly label: string;
  readonly explanation?: string;
  /** The page's figures are no longer being updated. */
  readonly stale?: boolean;
}

const CAUSES: Record<OutageCause, { label: string; problem: string; remedy?: string }> = {
  silent: { label: 'Redis is down', problem: 'is not answering' },
  full: {
    label: 'Redis is full',
    problem: 'is out of memory and refuses writes',
    remedy: 'Free some memory, or raise maxmemory.',
  },
  'read-only': {
    label: 'Redis is read-only',
    problem: 'accepts no writes',
    remedy: 'Check for a failover, and that the app connects to the primary.',
  },
  rejected: {
    label: 'Redis refuses commands',
    problem: 'answers with an error',
    remedy: "The app's log has the error.",
  },
};

const FALLBACKS: Record<StoreHealth['whenRedisFails'], string> = {
  memory: 'Each instance counts on its own',
  allow: 'Calls are admitted without a limit',
  deny: 'Calls are answered with 503',
};

export function describeStore(store: StoreHealth): Health {
  const { kind, enabled, cause, shardsDown, whenRedisFails } = store;
  if (!enabled) {
    const explanation = 'The app sets enabled: false, so no call is limited.';
    return { tone: 'warning', label: 'Switched off', explanation };
  }
  if (cause === null) {
    return { tone: 'good', label: kind === 'redis' ? 'Redis is healthy' : 'In memory' };
  }
  const { label, problem, remedy } = CAUSES[cause];
  const where = shardsDown.length > 0 ? ` (${shardsDown.join(', ')})` : '';
  const sentences = [
    `Redis ${problem}${where}.`,
    remedy,
    `${FALLBACKS[whenRedisFails]} for the keys stored there, unless a rule says otherwise.`,
    'The last known overrides and blocks hold, and changes may fail until it is back.',
  ];
  return { tone: 'bad', label, explanation: sentences.filter(Boolean).join(' ') };
}

/** `updatedAt` is the time of the last refresh that worked, if one has. */
export function describeFailure(error: RequestError, updatedAt: number | undefined): Health {
  const age = updatedAt === undefined ? '' : `This page shows ${formatInstant(updatedAt)}. `;
  const label = error.failure === 'signed-out' ? 'Signed out' : 'Not updating';
  return { tone: 'bad', label, explanation: age + error.message, stale: true };
}
