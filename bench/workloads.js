// A workload runs its contenders side by side. Each row compares one with the best of some others.

const [THROTTLER, FLEXIBLE] = ['@nestjs/throttler', 'rate-limiter-flexible'];
const DEFAULTS = {
  program: 'caller.js',
  store: 'redis',
  keys: 20_000,
  inFlight: 64,
  max: 1000,
  windowMs: 60_000,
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

const ALL = peers(THROTTLER, FLEXIBLE, 'rate-limit-redis', 'async-ratelimiter');
const COUNTERS = peers(THROTTLER, FLEXIBLE, 'rate-limit-redis');
const IN_MEMORY = { [FLEXIBLE]: { peer: FLEXIBLE } };
const NO_LIMIT = { 'no limit': { bare: true } };
const ALGORITHMS = Object.fromEntries(
  ['sliding-window', 'token-bucket', 'fixed-window'].map((algorithm) => [algorithm, { algorithm }]),
);
const OURS = { ours: {} };
const UNREACHED = 1e9;

/** `must` is the ratio to reach. `also` names more contenders to compare the first of ours with. */
function workload(name, settings, ours, rivals, { must, also = {}, cpu } = {}) {
  return { name, settings: { ...DEFAULTS, ...settings }, ours, rivals, must, also, cpu };
}

const server = (settings) => ({ program: 'server.js', ...settings });
const path = (name) => ({ [name]: { path: name } });
const requestKey = { 'request key': { key: '$params.key' } };
const argumentKey = { 'argument key': { key: '#key' } };
const guards = peers(THROTTLER, FLEXIBLE);

export const WORKLOADS = [
  workload('20,000 keys', {}, ALGORITHMS, ALL, { must: 2, cpu: THROTTLER }),
  workload('Nest peers', {}, OURS, guards, { must: 2 }),
  workload('three rules', { rules: 3 }, OURS, ALL, { must: 3 }),
  workload('hot key', { keys: 1, max: UNREACHED }, OURS, ALL, { must: 4 }),
  workload('refused flood', { keys: 100, max: 10, flood: true, windowMs: 600_000 }, OURS, ALL, {
    must: 2,
  }),
  workload('one in flight', { inFlight: 1 }, OURS, ALL, { must: 0.9 }),
  workload('Cluster', { store: 'cluster' }, OURS, ALL, { must: 1 }),
  workload('memory', { store: 'memory', max: 100_000 }, ALGORITHMS, IN_MEMORY, {
    must: 2,
    also: { 'express-rate-limit': { peer: 'express-rate-limit' } },
  }),
  workload(
    'Fastify',
    server(),
    {
      'request key': { key: '$params.key', must: 0.85 },
      'argument key': { key: '#key', must: 0.75 },
      'no rule': { must: 0.97 },
      'request key, failures only': { key: '$params.key', rule: { count: 'failures' } },
    },
    NO_LIMIT,
    { also: guards },
  ),
  workload(
    'Fastify flood',
    server({ keys: 100, max: 1, flood: true, windowMs: 600_000 }),
    requestKey,
    peers(THROTTLER),
    {
      must: 2,
      also: { ...NO_LIMIT, ...peers(FLEXIBLE) },
    },
  ),

  workload('Express', server({ express: true }), { ...requestKey, ...argumentKey }, NO_LIMIT, {
    also: guards,
  }),
  workload('GraphQL', server({ transport: 'graphql' }), argumentKey, NO_LIMIT, {
    also: peers(FLEXIBLE),
  }),
  workload('gateway', server({ transport: 'ws' }), argumentKey, NO_LIMIT, {
    also: peers(FLEXIBLE),
  }),
  workload(
    'other paths',
    {},
    {
      ...path('provider'),
      ...path('wait'),
      ...path('shadow'),
      '10,000 overrides': { overrides: 10_000 },
    },
    COUNTERS,
  ),
  workload(
    'two-step calls',
    { path: 'settle' },
    { ...path('settle'), ...path('failures'), ...path('slot') },
    peers(FLEXIBLE),
  ),
  workload(
    '64 callers for 16 slots',
    { keys: 1, max: UNREACHED, path: 'slot' },
    path('queue'),
    peers(FLEXIBLE),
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
    COUNTERS,
  ),
  workload('1,000 keys', { keys: 1000, max: 1e6 }, OURS, COUNTERS),
  workload('a million keys', { keys: 1e6, windowMs: 600_000 }, OURS, {
    'rate-limit-redis, pipelined': ALL['rate-limit-redis, pipelined'],
    [`${FLEXIBLE}, pipelined`]: ALL[`${FLEXIBLE}, pipelined`],
  }),
  workload(
    'a million keys in memory',
    { store: 'memory', keys: 1e6, windowMs: 600_000 },
    OURS,
    IN_MEMORY,
  ),
  workload('8 in flight', { inFlight: 8 }, OURS, COUNTERS),
  workload('1,000 in flight', { inFlight: 1000 }, OURS, COUNTERS),
  workload('1 ms of delay', { store: 'delayed' }, OURS, COUNTERS),
  workload(
    'boot, 2,000 routes',
    { program: 'boot.js', store: 'memory', routes: 2000 },
    OURS,
    NO_LIMIT,
  ),
];
