// Processes that hold prefetched units are frozen, skewed and killed, in waves of load that each
// begin with the limit free and end with it spent.
import { setTimeout as sleep } from 'node:timers/promises';
import { until } from '../../scripts/redis-process.js';
import { findUnderAdmissions, findViolations } from './checker.js';
import { Fleet } from './fleet.js';

const LIMIT = { max: 4000, windowMs: 2000 };
const WORKERS = 4;
/** Each process may hold 2%. A unit leaves up to a cell late, and a refusal is repeated for 200 ms. */
const ALLOWANCE = { heldUnits: WORKERS * 0.02 * LIMIT.max, lateMs: LIMIT.windowMs / 100 + 5 };
/** A fault comes this long into its wave, while every process is fetching. */
const FAULT_AFTER_MS = 100;

async function freeze({ child }, ms) {
  child.kill('SIGSTOP');
  await sleep(ms);
  child.kill('SIGCONT');
}

const FAULTS = {
  none: () => {},
  'frozen for a moment': ([first]) => freeze(first, 60),
  'frozen for a window': ([first]) => freeze(first, LIMIT.windowMs + 50),
  'clock set back': ([, second]) => second.child.send({ skewMs: -3_600_000 }),
  'clock set ahead': ([, , third]) => third.child.send({ skewMs: 3_600_000 }),
  'frozen and set back': ([first]) => (first.child.send({ skewMs: -500 }), freeze(first, 500)),
  killed: (workers) => workers.at(-1).child.kill('SIGKILL'),
};

/** Resolves to what went wrong. */
export async function soakPrefetch(server) {
  const fleet = new Fleet();
  try {
    const setup = { url: server.url, client: 'owned', load: 'busy', ...LIMIT };
    await Promise.all(Array.from({ length: WORKERS }, () => fleet.add(setup)));
    for (const cause of Object.values(FAULTS)) {
      fleet.tell({ paused: true });
      await sleep(LIMIT.windowMs + 100);
      const seen = fleet.calls.length;
      fleet.tell({ paused: false });
      await sleep(FAULT_AFTER_MS);
      // A wave outlasts the window, so that units that were spent late would meet their successors.
      await Promise.all([cause(fleet.workers), sleep(1.5 * LIMIT.windowMs)]);
      await until(() => fleet.calls.slice(seen).some(({ allowed }) => !allowed));
    }
    await fleet.stop();
  } finally {
    fleet.kill();
  }

  const admitted = fleet.calls.filter(({ allowed, degraded }) => allowed && !degraded);
  const prefetched = admitted.filter(({ atOnce }) => atOnce).length;
  const { violations, fullSpans } = findViolations(admitted, LIMIT);
  const { unexplained, checked } = findUnderAdmissions(fleet.calls, { ...LIMIT, ...ALLOWANCE });
  console.log(
    `${admitted.length} admitted, ${prefetched} of them without a round trip; ${fullSpans} spans at ` +
      `the limit and ${violations.length} above it; ${unexplained.length} of ${checked} refusals unexplained`,
  );
  return [
    ...violations.slice(0, 10).map((span) => `above the limit: ${JSON.stringify(span)}`),
    ...unexplained.slice(0, 10).map((call) => `refused with room: ${JSON.stringify(call)}`),
    ...(prefetched > 0 && checked > 0
      ? []
      : ['the load did not both prefetch and reach the limit']),
  ];
}
