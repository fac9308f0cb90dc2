// A workload runs its contenders side by side, and compares each of ours with the best rival.

const [THROTTLER, FLEXIBLE] = ['@nestjs/throttler', 'rate-limiter-flexible'];
/** A `max` below 1,000 is never prefetched, so by default every key is quiet. */
const DEFAULTS = {
  program: 'caller.js',
  store: 'redis',
  keys: 20_000,
  inFlight: 64,
  max: 999,
  windowMs: 60_000,
  rounds: 15,
  roundMs: 130,
};

/** Each peer with and without auto-pipelining. */
function peers(...names) {
  return Object.fromEntries(
    names.flatMap((peer) => [
      [peer, { peer }],
      [`${peer}, pipelined`, { peer, pipelined: true }],
    ]),
  );
}

const NEST_PEERS = peers(THROTTLER, FLEXIBLE);
const ALL = { ...NEST_PEERS, ...peers('rate-limit-redis') };
const IN_MEMORY = { [FLEXIBLE]: { peer: FLEXIBLE } };
const ALGORITHMS = Object.fromEntries(
  ['sliding-window', 'token-bucket', 'fixed-window'].map((algorithm) => [algorithm, { algorithm }]),
);
const OURS = { ours: {} };
const UNREACHED = 1e9;
/** Prefetch follows the demand of the last seconds, so its rounds must be long. */
const SUSTAINED = { max: UNREACHED, rounds: 3, roundMs: 1500 };
const TENANTS = { ...SUSTAINED, store: 'delayed', keys: 10_000, zipf: 1.1 };
const FLOOD = { keys: 100, max: 10, flood: true, windowMs: 600_000 };

/**
 * `metric` is one of those in report.js. `must` and `aim` are its targets, which a contender of
 * ours can replace with its own. `also` names contenders that are shown but are no rivals.
 */
function workload(name, settings, ours, rivals, { metric = 'rate', must, aim, also = {} } = {}) {
  return { name, settings: { ...DEFAULTS, ...settings }, ours, rivals, metric, must, aim, also };
}

const server = (settings) => ({ program: 'server.js', rounds: 7, ...settings });
const paths = (...names) => Object.fromEntries(names.map((path) => [path, { path }]));
const requestKey = { 'request key': { key: '$params.key' } };
const argumentKey = { 'argument key': { key: '#key' } };
/** A server without a limit answers each request alone, which is slower than a turn later. */
const ADDED_CPU = { metric: 'addedCpu', also: { baseline: { bare: true, yields: true } } };

export const WORKLOADS = [
  workload('one busy key', { ...SUSTAINED, keys: 1, roundMs: 400, rounds: 7 }, OURS, ALL, {
    must: 8,
    aim: 15,
  }),
  workload('skewed tenants', TENANTS, OURS, ALL, { must: 4, aim: 10 }),
  workload(
    'steady tenants',
    { ...TENANTS, perSecond: 2000, rounds: 1, roundMs: 5000, warmUpMs: 1000 },
    OURS,
    { [THROTTLER]: { peer: THROTTLER } },
    { metric: 'unwaited', must: 0.5, aim: 0.67 },
  ),
  workload(
    'quiet keys, 64 in flight',
    {},
    { ...ALGORITHMS, 'max 1,000': { max: 1000 } },
    NEST_PEERS,
    { must: 2, aim: 3, also: peers('rate-limit-redis', 'async-ratelimiter') },
  ),
  workload('quiet keys, 8 in flight', { inFlight: 8 }, OURS, ALL, { must: 0.9, aim: 1.2 }),
  workload('quiet keys, 1 in flight', { inFlight: 1 }, OURS, ALL, { must: 0.85, aim: 1 }),
  workload(
    'lone script call',
    { inFlight: 1, keys: 2000 },
    {
      ...ALGORITHMS,
      'max 100': { max: 100 },
      'max 1,000,000': { max: 1e6, options: { prefetch: false } },
      period: { path: 'period' },
    },
    { [THROTTLER]: { peer: THROTTLER } },
    { metric: 'scriptTime', must: 1.5, aim: 1.1 },
  ),
  workload(
    'full windows',
    { keys: 200, max: UNREACHED },
    {
      'max 10': { max: 10, callsPerWindow: 8 },
      'max 1,000': { max: 1000, callsPerWindow: 960 },
      'max 1,000,000': { max: 1e6, callsPerWindow: 1000 },
      'max 10,000,000 a day': { max: 1e7, windowMs: 86_400_000, callsPerWindow: 1000 },
    },
    ALL,
    { must: 1, aim: 2 },
  ),
  workload('Cluster', { store: 'cluster' }, OURS, ALL, { must: 1, aim: 2 }),
  workload('refused flood', FLOOD, OURS, ALL, { must: 2, aim: 5 }),
  workload('memory', { store: 'memory', max: 100_000 }, ALGORITHMS, IN_MEMORY, {
    must: 1,
    aim: 1.5,
    also: { 'express-rate-limit': { peer: 'express-rate-limit' } },
  }),
  workload(
    'Fastify',
    server(),
    {
      'request key': { key: '$params.key', must: 0.33, aim: 0.15 },
      'argument key': { key: '#key', must: 0.5, aim: 0.3 },
      'no rule': { yields: true },
      'global rule with match': { match: true },
      'failures only': { key: '$params.key', rule: { count: 'failures' } },
    },
    peers(THROTTLER),
    ADDED_CPU,
  ),
  workload('Fastify 429', server({ ...FLOOD, max: 1 }), requestKey, peers(THROTTLER), {
    metric: 'serverCpu',
    must: 0.8,
    aim: 0.5,
  }),
  workload('limits at hand', {}, paths('limits'), paths('declared'), {
    metric: 'timeOfCall',
    must: 1.15,
  }),
  workload(
    'limits at hand, in memory',
    { store: 'memory', max: 100_000 },
    paths('limits'),
    paths('declared'),
    { metric: 'timeOfCall', must: 1.15 },
  ),

  workload(
    'Express',
    server({ express: true }),
    { ...requestKey, ...argumentKey },
    peers(THROTTLER),
    ADDED_CPU,
  ),
  workload('GraphQL', server({ transport: 'graphql' }), argumentKey, peers(FLEXIBLE), ADDED_CPU),
  workload('gateway', server({ transport: 'ws' }), argumentKey, peers(FLEXIBLE), ADDED_CPU),
  workload(
    'other paths',
    {},
    {
      ...paths('plain', 'provider', 'wait', 'shadow', 'period'),
      'email keys': { keyForm: 'Ánn.%@Example.com' },
      'phone keys': { keyForm: '+1 (202) 555-1%' },
      'keys of 2 kB': { keyForm: `%${'x'.repeat(2000)}` },
      'statistics listener': { statistics: true },
      '10,000 overrides': { overrides: 10_000 },
    },
    NEST_PEERS,
  ),
  workload('three rules', { rules: 3 }, OURS, NEST_PEERS),
  workload(
    'two-step calls',
    { path: 'settle' },
    paths('settle', 'failures', 'slot'),
    peers(FLEXIBLE),
  ),
  workload(
    '64 callers for 16 slots',
    { keys: 1, max: UNREACHED, path: 'slot' },
    paths('queue'),
    peers(FLEXIBLE),
  ),
  workload(
    'one address with shards',
    { store: 'one-node cluster' },
    OURS,
    peers(THROTTLER, FLEXIBLE),
  ),
  workload('a million keys', { keys: 1e6, windowMs: 600_000 }, OURS, {
    [`${THROTTLER}, pipelined`]: ALL[`${THROTTLER}, pipelined`],
  }),
  workload(
    'a million keys in memory',
    { store: 'memory', keys: 1e6, windowMs: 600_000 },
    OURS,
    IN_MEMORY,
  ),
  workload(
    'boot, 2,000 routes',
    { program: 'boot.js', store: 'memory', routes: 2000, rounds: 7 },
    OURS,
    { 'no limit': { bare: true } },
  ),
];
