// Usage: node test/soak/run.js [outages | prefetch]. It exits with 1 if a promise was broken.
import { RedisProcess } from '../../scripts/redis-process.js';
import { findRedisServer } from '../../scripts/redis-servers.js';
import { soakOutages } from './outages.js';
import { soakPrefetch } from './prefetch.js';

const program = findRedisServer();
if (!program) throw new Error('The soak run needs Redis: install redis-server or micromamba.');

const problems = [];
for (const [name, soak] of Object.entries({ outages: soakOutages, prefetch: soakPrefetch })) {
  if ((process.argv[2] ?? name) !== name) continue;
  console.log(`\n${name}`);
  const server = await RedisProcess.start(program);
  problems.push(...(await soak(server).finally(() => server.stop())));
}
console.log(problems.join('\n') || 'Passed.');
process.exitCode = problems.length > 0 ? 1 : 0;
